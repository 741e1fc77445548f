"""Where an array's channels lie, as far as its shape shows. Nothing here imports torch."""

from flowdro.base.errors import InputError

_CHANNEL_COUNTS = (1, 3, 4)


def layout_of_shape(row: tuple[int, ...], samples: str) -> str:
    """The layout of samples of shape `row`, which an error calls `samples`."""
    if len(row) != 3:
        return "plain"
    first, last = row[0] in _CHANNEL_COUNTS, row[2] in _CHANNEL_COUNTS
    if first == last:
        raise InputError(
            f"{samples} have shape {row}, which does not show where the channels are. "
            "Set --loader.layout to channels_first, channels_last or plain."
        )
    return "channels_first" if first else "channels_last"
