"""The run folder: who may write to it, what it is a run of, and how far it has come."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import yaml

from flowdro import storage
from flowdro.base.errors import InputError
from flowdro.base.files import PARTIAL_PREFIX, atomic_path, make_writable, write_text
from flowdro.base.locks import LockedError, lock
from flowdro.runs import inventory

SUGGESTED_RULES = "suggested_rules.yaml"

# All that a run may put in its folder. Overwriting a run removes these and nothing else.
MEMBERS = (
    "checkpoints",
    "moved_columns.csv",
    "curves.csv",
    "figures",
    "flows",
    "groups.csv",
    "influence.csv",
    "mechanisms",
    "outcomes",
    "radius_curve.csv",
    "report.html",
    "results.csv",
    "shifts.csv",
    "tables",
    "tasks",
    "weights",
    "worst_rows.csv",
    "worst_rows.parquet",
    SUGGESTED_RULES,
    "config.yaml",
)

# The record, and a copy that stands in for it if it is damaged.
_RECORDS = ("run.json", "run.backup.json")
_PACKAGES = ("flowdro", "torch", "lightning", "torchdiffeq", "numpy")


class RunFolder:
    """A folder and the `record` that its `run.json` holds.

    Attributes:
        extension: The lists of its identity to which the present command adds values.
    """

    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path, self.record = path, record
        self.extension: dict[str, Any] = {}
        self._from_backup = False

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """An existing run, for reading."""
        path, damage = Path(path).expanduser(), None
        for name in _RECORDS:
            try:
                run = cls(path, storage.RUN.read_json(path / name, "job", "status"))
            except storage.DamagedError as error:
                damage = damage or error
            except (FileNotFoundError, NotADirectoryError):
                continue
            else:
                run._from_backup = name != _RECORDS[0]
                return run
        raise damage or InputError(f"{path} is not a run folder: it has no run.json.")

    @classmethod
    def finished(cls, path: str | Path, *needed: str) -> Self:
        """An existing run that has its results, and whose files that match `needed` are whole."""
        run = cls.open(path)
        if not run.done:
            raise InputError(f"the run in {path} has not finished. Run its command again first.")
        lost = run.damaged(*needed) if needed else []
        if lost:
            raise InputError(
                f"{run.path / lost[0]} is missing or damaged. Run the command that made {path} "
                "again, which rebuilds it."
            )
        return run

    @property
    def done(self) -> bool:
        """Whether the results and the report are complete."""
        return self.record.get("status") == "done"

    @property
    def whole(self) -> bool:
        """Whether it is done, and has lost none of its results since."""
        return self.done and not self.damaged(but=inventory.INTERMEDIATE)

    def damaged(self, *patterns: str, but: Sequence[str] = ()) -> list[str]:
        """The files that are not as they were when the run was done: all, or those that match."""
        files = self.record.get("files", {})

        def is_meant(name: str) -> bool:
            return inventory.matches(name, patterns or ["*"]) and not inventory.matches(name, but)

        meant = filter(is_meant, files)
        lost = [name for name in meant if not inventory.is_whole(self.path / name, files[name])]
        if self._from_backup and is_meant("run.json"):
            lost.append("run.json")
        return lost

    def require(self, *patterns: str) -> None:
        """Refuse to go on without one of these files, which cannot be made again."""
        lost = self.damaged(*patterns) if patterns else []
        if lost:
            raise InputError(
                f"{self.path / lost[0]} is missing or damaged, and cannot be made again on its "
                "own. Restore it from a copy, or run the command that made it with --overwrite."
            )

    def update(self, **facts: Any) -> None:
        """Add to the record, and write it. With the status `done`, it takes stock of the files."""
        self.record |= facts
        if facts.get("status") == "done":
            # A sweep's tasks are runs of their own.
            self.record["files"] = inventory.take(self.path, set(MEMBERS) - {"tasks"})
        for name in _RECORDS:
            storage.RUN.write_json(self.path / name, self.record)
        self._from_backup = False

    def begin(self, config: Mapping[str, Any], status: str) -> None:
        """Write the settings, and give the run this status.

        Only now is an overwritten run removed, so that bad input, found earlier, loses nothing.
        """
        if self.record["status"] == "new":
            # The old record goes first: a crash from here on must not leave it calling itself done.
            self.update()
            for member in MEMBERS:
                _remove(self.path / member)
        self._discard_damaged()
        if not self.extension:
            self._write_config(config)
        self.update(status=status, error=None, versions=_versions())

    @contextmanager
    def working(self, config: Mapping[str, Any]) -> Iterator[None]:
        """Mark the run as under way, and afterwards as done, interrupted or failed.

        An extension counts only once it is done. Until then the stored settings are the earlier
        ones, and if it fails, a finished run is as it was.
        """
        finished = self._finished_files() if self.extension and self.whole else {}
        if self.extension:
            self._drop_other_extension()
        before = dict(self.record)
        self.begin(config, "running")
        for partial in list(self.path.rglob(f"{PARTIAL_PREFIX}*")):
            _remove(partial)
        try:
            yield
        except BaseException as error:
            status = "failed" if isinstance(error, Exception) else "interrupted"
            # A full disk may be the very cause, and must not hide it.
            with suppress(OSError):
                self.update(status=status, error=str(error) or None)
                for path, content in finished.items():
                    with atomic_path(path) as partial:
                        partial.write_bytes(content)
                if finished:
                    self.record = before
                    self.update(status="done")
            raise
        if self.extension:
            self._write_config(config)
            self.record["identity"] = self.record["identity"] | self.extension
            del self.record["extension"]
        self.update(status="done")

    def _discard_damaged(self) -> None:
        """Remove what is damaged and would be read, so that the work to come makes it again."""
        lost = self.damaged(*inventory.INTERMEDIATE, "config.yaml")
        # What is trained again may differ in its rounding, so it must be measured again.
        is_retrained = any(name.startswith("checkpoints/") for name in lost)
        if self.record.pop("stale_outcomes", False) or is_retrained:
            lost.append("outcomes")
        for name in lost:
            _remove(self.path / name)
        self.record.pop("files", None)

    def _write_config(self, config: Mapping[str, Any]) -> None:
        text = yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True)
        write_text(self.path / "config.yaml", text)

    def _finished_files(self) -> dict[Path, bytes]:
        names = (name for name in MEMBERS if not inventory.matches(name, inventory.INTERMEDIATE))
        paths = [*map(self.path.joinpath, names), *self.path.glob("figures/*")]
        return {path: path.read_bytes() for path in paths if path.is_file()}

    def _drop_other_extension(self) -> None:
        """Remove the outcomes of an unfinished extension, as its code may have been edited."""
        present = {str(p.relative_to(self.path)) for p in self.path.glob("outcomes/*/*")}
        earlier = self.record.get("extension", {"lists": None, "outcomes": sorted(present)})
        if earlier["lists"] != self.extension:
            for name in present - {*earlier["outcomes"]}:
                _remove(self.path / name)
        self.record["extension"] = earlier | {"lists": self.extension}


@contextmanager
def claim(path: Path, job: str, *, overwrite: bool, wait: bool = False) -> Iterator[RunFolder]:
    """Hold the folder for one run of `job`: a new one, or the one that is there.

    Args:
        wait: Wait for another process that is working there, rather than refuse.
    """
    existed = path.exists()
    make_writable(path, "Choose another --out.")
    with ExitStack() as stack:
        try:
            stack.enter_context(lock(path / ".lock", wait=wait))
        except LockedError:
            raise InputError(
                f"another process is working in {path}. Wait for it, or choose another --out."
            ) from None
        try:
            earlier = _earlier_run(path, job, overwrite)
            yield earlier or RunFolder(path, {"job": job, "status": "new"})
        finally:
            if not holds_run(path):
                (path / ".lock").unlink(missing_ok=True)
                if not existed:
                    with suppress(OSError):
                        path.rmdir()


def holds_run(path: Path) -> bool:
    return any((path / name).exists() for name in _RECORDS)


def another_run(path: Path, difference: str) -> InputError:
    return InputError(
        f"{path} holds another run: {difference}. Choose another --out, or pass --overwrite to "
        "replace it."
    )


def _earlier_run(path: Path, job: str, overwrite: bool) -> RunFolder | None:
    if not holds_run(path):
        if taken := [member for member in MEMBERS if (path / member).exists()]:
            raise InputError(
                f"{path} is not a run folder, and a run would replace its {taken[0]}. "
                "Choose another --out."
            )
        return None
    try:
        run = RunFolder.open(path)
    except storage.DamagedError:
        if overwrite:
            return None
        raise
    if run.record["job"] != job and not overwrite:
        raise another_run(path, f"job is {run.record['job']} there and {job} here")
    return None if overwrite else run


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _versions() -> dict[str, str]:
    versions = {}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
