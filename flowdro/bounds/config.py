"""The settings of certification. Nothing here imports torch."""

from dataclasses import dataclass

from flowdro.base.checks import check_non_negative
from flowdro.base.errors import InputError


@dataclass
class CertificateConfig:
    """The bound from the other side: an accuracy below which no shift takes a classifier.

    Attributes:
        seconds: The work for it, for each model, in about the seconds of one thread. It is
            counted and not timed, so results repeat. Less loosens the bound, and 0 leaves it out.
        confidence: That of the bound for the population from which the test set was drawn.
    """

    seconds: float = 60.0
    confidence: float = 0.95

    def check(self) -> None:
        """Refuse settings that cannot work."""
        check_non_negative(**{"certificate.seconds": self.seconds})
        if not 0 < self.confidence < 1:
            raise InputError(f"certificate.confidence is {self.confidence}; give one such as 0.95.")
