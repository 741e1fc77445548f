"""Which job was last given each task of a folder, and on which cluster."""

import hashlib
import uuid
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from flowdro import storage
from flowdro.base.errors import InputError
from flowdro.launch.clusters import environment_of
from flowdro.slurm.cluster import Slurm
from flowdro.slurm.config import ClusterConfig
from flowdro.slurm.local import Local
from flowdro.slurm.scheduler import Scheduler


@dataclass
class ManifestEntry:
    """A task's run folder, from the manifest's own, and the id of its latest job."""

    folder: str
    job: str | None = None


@dataclass
class JobManifest:
    """The `jobs.json` of a folder."""

    path: Path
    cluster: ClusterConfig
    tasks: dict[str, ManifestEntry] = field(default_factory=dict)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """The manifest in a folder, if anything was ever submitted from it."""
        file = path / "jobs.json"
        if not file.exists():
            return None
        stored = storage.MANIFEST.read_json(file)
        with storage.MANIFEST.reading(file):
            tasks = {name: ManifestEntry(**entry) for name, entry in stored["tasks"].items()}
            return cls(path, ClusterConfig(**stored["cluster"]), tasks, stored["token"])

    def save(self) -> None:
        tasks = {name: vars(entry) for name, entry in self.tasks.items()}
        stored = {"token": self.token, "cluster": asdict(self.cluster), "tasks": tasks}
        storage.MANIFEST.write_json(self.path / "jobs.json", stored)

    def scheduler(self) -> Scheduler:
        """What runs this folder's jobs. A copy of the folder has no hold on them."""
        path = self.path.resolve()
        tag = "flowdro-" + hashlib.sha256(f"{self.token}{path}".encode()).hexdigest()[:10]
        kind = Slurm if self.cluster.scheduler == "slurm" else Local
        return kind(self.cluster, path / "logs", tag, environment_of(self.cluster))


def manifest_for(path: Path, cluster: ClusterConfig) -> JobManifest:
    """The folder's manifest, or a new one, for a submission to `cluster`."""
    earlier = JobManifest.find(path) or JobManifest(path, cluster)
    if cluster.scheduler == earlier.cluster.scheduler:
        return replace(earlier, cluster=cluster)
    try:
        busy = earlier.scheduler().queue()
    except InputError:  # With no SLURM here, the folder has left its cluster.
        busy = {}
    if busy:
        raise InputError(
            f"{path} still has jobs with the {earlier.cluster.scheduler} scheduler. "
            "Wait for them, or end them with flowdro cancel."
        )
    tasks = {name: ManifestEntry(entry.folder) for name, entry in earlier.tasks.items()}
    return JobManifest(path, cluster, tasks)
