"""The progress of an unfinished `tune`. It lies in the user's cache, away from the release."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from torch import nn

from flowdro import storage
from flowdro.base import stopping
from flowdro.base.errors import InputError, RunError
from flowdro.base.files import short_hash
from flowdro.base.locks import LockedError, lock
from flowdro.base.places import cache_dir
from flowdro.jobs.pareto.algorithms.dpsgd_checkpoint import DPSGDCheckpoint
from flowdro.jobs.pareto.checkpoint import TrialCheckpoint
from flowdro.jobs.tune.config import TuneConfig
from flowdro.privacy.tuning.store import Store


class FolderStore(Store):
    """Keeps which units are held out, the finished candidates, and the training under way.

    A damaged file is refused and not made again, since later files were made from it.
    """

    def __init__(self, folder: Path, features: Path) -> None:
        self.folder, self.features = folder, features

    def once(self, name: str, work: Callable[[], storage.Tensors]) -> storage.Tensors:
        path = self.folder / f"{name}.safetensors"
        if not path.exists():
            storage.TUNING.write_tensors(path, work(), {})
        return storage.TUNING.read_tensors(path)[0]

    @contextmanager
    def training(self, name: str, network: nn.Module) -> Iterator[DPSGDCheckpoint]:
        with TrialCheckpoint(self.folder / name, secret=True) as trial, stopping.deferred():
            yield DPSGDCheckpoint(trial, self.folder / name, [network])


@contextmanager
def progress_of(config: TuneConfig) -> Iterator[FolderStore]:
    """The store of this very command. Only an interruption leaves anything in it."""
    home = cache_dir() / "tune" / short_hash(str(config.destination.resolve()))
    # Progress that another version made may belong to another plan.
    folder = home / short_hash([config.identity(), storage.TUNING.version])
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock(home / "lock", wait=False))
        except LockedError:
            raise InputError(f"another process is training {config.destination}.") from None
        for earlier in home.iterdir():
            if earlier.is_dir() and earlier != folder:
                shutil.rmtree(earlier)
        is_public = config.source.is_built_in
        try:
            yield FolderStore(folder, (cache_dir() if is_public else folder) / "features")
        except (InputError, RunError):
            shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)
