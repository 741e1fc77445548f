"""A command's settings against those of a stored run, which outlive changed defaults and presets.

A setting that differs is kept from the run if the user chose it neither then nor now. Further
values of an `EXTENDABLE` list extend the run. Any other difference makes it another run.
"""

import functools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, Self, TypeVar

import yaml

from flowdro.base.errors import InputError
from flowdro.base.files import short_hash
from flowdro.base.yaml_files import read_yaml
from flowdro.runs.folder import RunFolder, another_run
from flowdro.settings.job_config import CONTENTS, JobConfig, RunConfig
from flowdro.settings.parsing import (
    Origin,
    as_flag,
    defaults_of,
    flattened,
    keys_of,
    parsed,
    replaced,
    values_of,
)

AnyRun = TypeVar("AnyRun", bound=RunConfig)
AnyJob = TypeVar("AnyJob", bound=JobConfig)


@dataclass
class Reconciliation:
    """How a command differs from a stored run, by dotted key.

    Attributes:
        kept: The run's values that stand in for changed defaults or a changed preset.
        lists: Each extendable list that differs: the run's values, and then any further ones.
        extended: The lists that have further values.
        conflicts: The differences that make it another run, in words.
    """

    kept: dict[str, Any] = field(default_factory=dict)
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
        return replaced(
            kind(origin=Origin(None, [], [])), parsed(kind, kind.former() | {**self.values})
        )

    def reconcile(self, job: str, config: RunConfig, here: Mapping[str, Any]) -> Reconciliation:
        """Compare `config`, whose identity is `here`, with the run."""
        found = Reconciliation()
        if self.record["job"] != job:
            found.conflicts["job"] = f"job is {self.record['job']} there and {job} here"
            return found
        values = defaults_of(type(config)) | config.former() | _release_1(job)["defaults"]
        values |= {**self.record["identity"], **self.values}
        there = values | {k: v for k, v in self.record["identity"].items() if CONTENTS in str(v)}
        chosen = self._chosen(config.chosen(), there)
        for key in (key for key in here if there[key] != here[key]):
            then, now = there[key], here[key]
            extendable = key in config.EXTENDABLE and None not in (then, now)
            further = [item for item in now if item not in then] if extendable else []
            if key not in chosen and (further or not extendable):
                found.kept[key] = values[key]
            elif extendable and not _functions(further) & _functions(then):
                # An item that is given again may name a file that has moved.
                given = dict(zip(now, values_of(config)[key], strict=True))
                found.lists[key] = [*(dict(zip(then, values[key], strict=False)) | given).values()]
                found.extended += [key] if further else []
            else:
                found.conflicts[key] = f"{key} is {then} there and {now} here"
        return found

    def _chosen(self, now: Origin, there: Mapping[str, Any]) -> set[str]:
        """The keys that the user chose, for the run or now."""
        if "origin" in self.record:
            then = Origin(**self.record["origin"])
            presets = [] if then.preset == now.preset else then.preset_keys + now.preset_keys
            return {*then.given, *now.given, *presets}
        # Release 1 recorded no origin, and its identities held just the keys off their defaults.
        preset = _release_1(self.record["job"])["presets"].get(now.preset)
        if preset is None:
            return {*self.record["identity"], *now.given, *now.preset_keys}
        edited = {key for key in preset if there[key] != preset[key]}
        return edited | (self.record["identity"].keys() - preset.keys()) | {*now.given}


def adopt(run: RunFolder, job: str, config: AnyJob) -> tuple[AnyJob, list[str]]:
    """The settings with which `config` goes on with `run`, and a note on any that the run keeps."""
    if "identity" not in run.record:
        run.record |= {"identity": config.identity(), "origin": asdict(config.chosen())}
        return config, []
    stored = StoredSettings.of(run, type(config))
    found = stored.reconcile(job, config, config.identity())
    if found.conflicts:
        raise another_run(run.path, found.conflict)
    config = found.applied(config)
    if found.lists and (found.extended or not run.whole):
        identity = config.identity()
        if conflict := stored.reconcile(job, config, identity).conflict:
            raise another_run(run.path, conflict)
        run.extension = {key: identity[key] for key in found.extended}
    return config, kept_notes(found.kept)


def kept_notes(kept: Mapping[str, Any]) -> list[str]:
    settings = ", ".join(f"{key} {as_flag(value)}" for key, value in kept.items())
    note = f"This run keeps its own settings where the defaults or its preset differ: {settings}."
    return [note] if kept else []


def check_files(config: JobConfig, identity: Mapping[str, Any], since: str, remedy: str) -> None:
    """Refuse a file whose contents are not those in `identity`."""
    for key, contents in config.contents().items():
        if identity.get(key) != contents:
            raise InputError(f"the file given as {key} has changed since {since}. {remedy}")


def naming_settings(job: str, config: RunConfig) -> dict[str, Any]:
    """What names the default folder: the identity that release 1 would give the same command."""
    first, origin, identity = _release_1(job), config.chosen(), config.identity()
    given = {key: identity[key] for key in origin.given if key in identity}
    own = {key: identity[key] for key in origin.preset_keys if key in identity}
    preset = first["presets"].get(origin.preset, own)
    for pair in config.ALTERNATIVES:
        if any(given.get(key) is not None for key in pair):
            preset = {key: value for key, value in preset.items() if key not in pair}
    defaults = defaults_of(type(config)) | first["defaults"]
    return {k: v for k, v in (preset | given).items() if k in identity and v != defaults[k]}


def default_folder(job: str, label: str, settings: Mapping[str, Any]) -> Path:
    """A folder under runs/ that the same command always gets."""
    plain = "".join(letter if letter.isalnum() else "-" for letter in label)[:40]
    return Path("runs") / f"{job}-{plain}-{short_hash(settings)}"


def folder_for(job: str, config: JobConfig) -> Path:
    """The run's `out`, or else the folder that is named after its data and settings."""
    if config.out is not None:
        return Path(config.out).expanduser()
    settings = naming_settings(job, config)
    values = values_of(config) | _release_1(job)["defaults"] | settings
    label = config.data if "data" in config.files() else values["data"]
    label = label or values.get("algorithm", job)
    return default_folder(job, Path(label).name.split(".")[0], settings)


def _functions(items: list[Any]) -> set[str]:
    """The names of the user's functions in a list of an identity. Results are stored by name."""
    return {item.rpartition(":")[2] for item in map(str, items) if item.startswith(CONTENTS)}


@functools.cache
def _release_1(job: str) -> dict[str, Any]:
    text = (resources.files("flowdro.configs") / "release-1.yaml").read_bytes()
    return yaml.safe_load(text).get(job, {"defaults": {}, "presets": {}})
