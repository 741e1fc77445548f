"""A command's settings against those of a stored run, which outlive changed defaults and presets.

A setting that differs is kept from the run if the user chose it neither then nor now. Further
values of an `EXTENDABLE` list extend the run. Any other difference makes it another run.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

from flowdro.base.errors import InputError
from flowdro.base.files import short_hash
from flowdro.base.yaml_files import read_yaml
from flowdro.runs.folder import RunFolder, another_run, holds_run
from flowdro.settings.job_config import CONTENTS, JobConfig, RunConfig
from flowdro.settings.parsing import (
    Origin,
    as_flag,
    defaults_of,
    flattened,
    keys_of,
    parsed,
    read_config,
    replaced,
    values_of,
)
from flowdro.storage.migrations import UNKNOWN_PRESET, stored_settings

AnyRun = TypeVar("AnyRun", bound=RunConfig)
AnyJob = TypeVar("AnyJob", bound=JobConfig)


@dataclass
class Reconciliation:
    """How a command differs from a stored run, by dotted key.

    Attributes:
        kept: The run's values that stand in for those that the user did not choose.
        outdated: Those of them whose default or preset has changed since.
        lists: Each extendable list that differs: the run's values, and then any further ones.
        extended: The lists that have further values.
        conflicts: The differences that make it another run, in words.
    """

    kept: dict[str, Any] = field(default_factory=dict)
    outdated: dict[str, Any] = field(default_factory=dict)
    lists: dict[str, list[Any]] = field(default_factory=dict)
    extended: list[str] = field(default_factory=list)
    conflicts: dict[str, str] = field(default_factory=dict)

    @property
    def conflict(self) -> str:
        """The first few conflicts, or nothing."""
        return "; ".join(list(self.conflicts.values())[:3])

    def applied(self, config: AnyRun) -> AnyRun:
        """The settings with which the run goes on."""
        return replaced(config, parsed(type(config), self.kept | self.lists))


@dataclass(frozen=True)
class StoredSettings:
    """A run's `record`, with its job, identity and origin, and the `values` of its config.yaml."""

    record: Mapping[str, Any]
    values: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, run: RunFolder, kind: type[RunConfig]) -> Self:
        """What a run folder holds. While its run is new, a config.yaml is an overwritten run's."""
        file = run.path / "config.yaml"
        if run.record["status"] == "new" or not file.exists() or run.damaged(file.name):
            return cls(run.record)
        keys = keys_of(kind)
        values = flattened(read_yaml(file), keys)
        return cls(run.record, {key: values[key] for key in values if key in keys})

    def config(self, kind: type[AnyRun]) -> AnyRun:
        if not self.values:
            raise InputError("the run's config.yaml is missing or damaged. Run its command again.")
        values = stored_settings(self.record["job"], self.values)
        known = {key: value for key, value in values.items() if key in keys_of(kind)}
        return replaced(kind(origin=Origin(None, [], [])), parsed(kind, known))

    def reconcile(self, job: str, config: RunConfig, here: Mapping[str, Any]) -> Reconciliation:
        """Compare `config`, whose identity is `here`, with the run."""
        change = Reconciliation()
        if self.record["job"] != job:
            change.conflicts["job"] = f"job is {self.record['job']} there and {job} here"
            return change
        identity = stored_settings(job, self.record.get("identity", {}))
        values = defaults_of(type(config)) | identity | dict(self.values)
        # A file counts by its contents, and config.yaml has only its path.
        there = values | {key: each for key, each in identity.items() if CONTENTS in str(each)}
        chosen = self._chosen(config.chosen())
        for key, now in here.items():
            then = there[key]
            if then == now:
                continue
            extendable = key in config.EXTENDABLE and None not in (then, now)
            further = [item for item in now if item not in then] if extendable else []
            if key not in chosen:
                change.kept[key] = values[key]
                # The run may also have settled a value itself, or have been extended.
                is_same_default = identity.get(key, then) == now or (extendable and not further)
                if not is_same_default:
                    change.outdated[key] = values[key]
            elif extendable and not _functions(further) & _functions(then):
                # An item that is given again may name a file that has moved.
                items = dict(zip(then, values[key], strict=False))
                items.update(zip(now, values_of(config)[key], strict=True))
                change.lists[key] = list(items.values())
                if further:
                    change.extended.append(key)
            else:
                change.conflicts[key] = f"{key} is {then} there and {now} here"
        return change

    def _chosen(self, now: Origin) -> set[str]:
        """The keys that the user chose, for the run or now. To change the preset is to choose."""
        then = Origin(**self.record["origin"])
        if then.preset in (now.preset, UNKNOWN_PRESET):
            return {*then.given, *now.given}
        return {*then.given, *now.given, *then.preset_keys, *now.preset_keys}


def read_settings(job: str, kind: type, name: str) -> dict[str, Any]:
    """The settings that `--config` names. Of a run's own file, unknown keys are dropped."""
    file = Path(name).expanduser()
    if file.name == "config.yaml" and holds_run(file.parent):
        run = RunFolder.open(file.parent)
        values = StoredSettings.of(run, kind).values
        if run.record["job"] == job and values:
            return dict(values)
    return read_config(job, name)


def adopt(run: RunFolder, job: str, config: AnyJob) -> tuple[AnyJob, list[str]]:
    """The settings with which `config` goes on with `run`, and a note on any that the run keeps."""
    if "identity" not in run.record:
        run.record |= {"identity": config.identity(), "origin": asdict(config.chosen())}
        return config, []
    stored = StoredSettings.of(run, type(config))
    change = stored.reconcile(job, config, config.identity())
    if change.conflicts:
        raise another_run(run.path, change.conflict)
    config = change.applied(config)
    if change.lists and (change.extended or not run.whole):
        identity = config.identity()
        if conflict := stored.reconcile(job, config, identity).conflict:
            raise another_run(run.path, conflict)
        run.extension = {key: identity[key] for key in change.extended}
    return config, kept_notes(change.outdated)


def kept_notes(kept: Mapping[str, Any]) -> list[str]:
    settings = ", ".join(f"{key} {as_flag(value)}" for key, value in kept.items())
    note = f"This run keeps its own settings where the defaults or its preset differ: {settings}."
    return [note] if kept else []


def check_files(config: JobConfig, identity: Mapping[str, Any], since: str, remedy: str) -> None:
    """Refuse a file whose contents are not those in `identity`."""
    for key, contents in config.contents().items():
        if identity.get(key, contents) != contents:
            raise InputError(f"the file given as {key} has changed since {since}. {remedy}")


def folder_for(job: str, config: JobConfig) -> Path:
    """The run's `out`, or else its default folder, which is named after its data."""
    if config.out is not None:
        return Path(config.out).expanduser()
    label = config.data or str(getattr(config, "algorithm", job))
    return default_folder(job, Path(label).name.split(".")[0], config)


def default_folder(job: str, label: str, config: RunConfig) -> Path:
    """The folder under runs/ that the same command always gets, even if defaults have changed."""
    identity = config.identity()
    plain = "".join(letter if letter.isalnum() else "-" for letter in label)[:40]
    named = Path("runs") / f"{job}-{plain}-{short_hash(identity)}"
    if named.exists():
        return named
    for path in sorted(named.parent.glob(f"{job}-{plain}-{'[0-9a-f]' * 8}")):
        with suppress(InputError, KeyError):
            stored = StoredSettings.of(RunFolder.open(path), type(config))
            difference = stored.reconcile(job, config, identity)
            if not difference.conflicts and not difference.lists:
                return path
    return named


def _functions(items: list[Any]) -> set[str]:
    """The names of the user's functions in a list of an identity. Results are stored by name."""
    return {item.rpartition(":")[2] for item in map(str, items) if item.startswith(CONTENTS)}
