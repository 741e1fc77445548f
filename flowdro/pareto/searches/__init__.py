"""The searches, by name. Each is imported when asked for, since most of them need botorch."""

import importlib
import warnings
from typing import TYPE_CHECKING

from flowdro.base.checks import check_choice

if TYPE_CHECKING:
    from flowdro.pareto.searches.base import Search

SEARCHES = {
    "exact": "ExactSearch",
    "grid": "GridSearch",
    "hvpoi": "HVPoISearch",
    "nehvi": "NEHVISearch",
    "random": "RandomSearch",
}


def search_class(name: str) -> type["Search"]:
    """The search of that name, which lives in the module of that name."""
    check_choice("search", name, SEARCHES)
    with warnings.catch_warnings():
        # Importing botorch sets off one of torch's deprecations, which no user can act on.
        warnings.filterwarnings("ignore", "`torch.jit.script`", FutureWarning)
        module = importlib.import_module(f"{__name__}.{name}")
    return getattr(module, SEARCHES[name])
