"""Versioned files: their `formats`, how `files` are read and written, and their `migrations`."""

from flowdro.storage.files import DamagedError as DamagedError
from flowdro.storage.files import StoredFormat as StoredFormat
from flowdro.storage.files import Tensors as Tensors
from flowdro.storage.formats import *  # noqa: F403
