"""What the two objectives of a search are called. Only a formal bound is ever called ε."""

from collections.abc import Container
from dataclasses import dataclass


@dataclass(frozen=True)
class Terms:
    """The names in a search's tables and records.

    Attributes:
        cost: The objective that is known before a trial.
        symbol: The same, as people write it.
        error: The objective that a trial measures.
    """

    cost: str
    symbol: str
    error: str

    @property
    def fresh(self) -> str:
        """The error when it is measured again."""
        return f"fresh_{self.error}"


FORMAL = Terms("epsilon", "ε", "error")
EMPIRICAL = Terms("distortion", "distortion", "panel_success")


def terms_in(columns: Container[str]) -> Terms:
    """The terms of a search whose results have these columns."""
    return FORMAL if FORMAL.cost in columns else EMPIRICAL
