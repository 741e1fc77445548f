"""Whether an object is one whose code has been read: its class, its version and its methods."""

import sys

from packaging.version import Version

from flowdro.base.errors import UnreadableError

# By module: the library's name, and its first and last releases on which the readers were tested.
# The readers use private attributes, and a later release may store a model in a new way.
LIBRARIES = {
    "sklearn": ("scikit-learn", "1.5", "1.10"),
    "xgboost": ("XGBoost", "3.0", "3.4"),
    "lightgbm": ("LightGBM", "4.5", "4.7"),
}


def known_class(model: object) -> str | None:
    """The name of its class, if one of the `LIBRARIES` defines that very class.

    Raises:
        UnreadableError: If the library's version is unknown, or a method has been replaced.

    Example:
        >>> from sklearn.svm import LinearSVC
        >>> known_class(LinearSVC()), known_class(type("LinearSVC", (LinearSVC,), {})())
        ('LinearSVC', None)
    """
    kind = type(model)
    module = kind.__module__.partition(".")[0]
    if module not in LIBRARIES:
        return None
    if getattr(sys.modules[kind.__module__], kind.__name__, None) is not kind:
        return None
    library, first, last = LIBRARIES[module]
    version = sys.modules[module].__version__
    if not Version(first).release <= Version(version).release[:2] <= Version(last).release:
        raise UnreadableError(
            f"{library} is at version {version}, and only {first} to {last} can be read"
        )
    check_methods(model)
    return kind.__name__


def check_methods(model: object) -> None:
    """Refuse an object on which a method of its class has been replaced."""
    for name in vars(model):
        if callable(getattr(type(model), name, None)):
            raise UnreadableError(f"the {name} of its {type(model).__name__} has been replaced")
