"""The default sizes of the sets that have no radius. Nothing here imports torch."""

from flowdro.base.checks import as_number
from flowdro.base.errors import InputError

SHARE, CONFIDENCE = 0.2, 0.9


def check_sizes(share: float, confidence: float) -> None:
    """Refuse a subgroup's share, or a forecast's confidence, that means nothing."""
    if not 0 < as_number("share", share) < 1:
        raise InputError(f"share is {share}; give a number between 0 and 1, such as {SHARE}.")
    if not 0.5 <= as_number("confidence", confidence) < 1:
        raise InputError(
            f"confidence is {confidence}; give a number from 0.5 to below 1, such as {CONFIDENCE}."
        )
