"""The settings of an evaluation. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from flowdro.attacks.registry import ATTACKS, CERTIFIED, COMBINED, EXACT, FLOWS
from flowdro.base.checks import check_fields, check_positive
from flowdro.base.errors import InputError
from flowdro.base.imports import is_spec


@dataclass
class EvaluationConfig:
    """The attacks on the test data, beside the flows.

    Attributes:
        methods: Built-in attacks by name, or your own as file.py:name. The default ones are joined
            by black-box on a table, and for a model without useful gradients.
        samples: Attack only this many test samples, a fixed random draw. By default, all.
        steps: Gradient steps for each sample in PGD and WRM. Refinement scales with it.
        batch_size: Samples attacked at once. It changes speed and memory, and no results
            but those of a black box's random search.
    """

    methods: list[str] = field(default_factory=ATTACKS.defaults)
    samples: int | None = None
    steps: int = 40
    batch_size: int = 250

    @property
    def chosen_methods(self) -> list[str] | None:
        """`methods`, or None if they are the default ones, which are then suited to the model."""
        return None if self.methods == ATTACKS.defaults() else self.methods

    def check(self) -> None:
        """Refuse settings that cannot work."""
        for method in self.methods:
            if method.endswith(".py"):
                raise InputError(f"name the function in {method}, as in {method}:attack.")
            if not is_spec(method):
                ATTACKS.check(method)
        check_own_names([each.rpartition(":")[2] for each in {*self.methods} if is_spec(each)])
        check_fields(check_positive, self, "evaluation", ["samples", "steps", "batch_size"])


def check_own_names(names: Sequence[str]) -> None:
    """Refuse attacks of the user's whose rows could be taken for other rows."""
    taken = {"clean", COMBINED, EXACT, CERTIFIED, *FLOWS, *ATTACKS}
    for name in names:
        if name in taken or names.count(name) > 1:
            raise InputError(f"two rows of the table would be called {name!r}. Rename your attack.")
