"""Moved: import `UnreadableError` from `flowdro.base.errors`."""

from flowdro.base.errors import UnreadableError

__all__ = ["UnreadableError"]
