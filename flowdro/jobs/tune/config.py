"""The settings of `flowdro tune`, and all that can be checked before torch is imported."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from flowdro.base.checks import check_positive
from flowdro.base.errors import InputError
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.pareto.training_config import PrivateTrainingConfig
from flowdro.runs.folder import RunFolder
from flowdro.settings.stored import StoredSettings

MOST_CANDIDATES = 1000


@dataclass
class DeltaConfig:
    """The other half of the guarantee.

    Attributes:
        delta: The δ at which ε is stated. By default 0.1/n, and at most 1e-5.
    """

    delta: float | None = None


@dataclass
class TuneConfig(PrivateTrainingConfig):
    """Train a model whose total ε, with its tuning and its estimated error, is within a budget.

    Attributes:
        epsilon: The whole budget.
        out: A new or an empty folder for the model.
        overwrite: Replace the release that is there.
        schema: A YAML file with what is public: the classes or the label's range, and a table's
            ranges and categories.
        person: The column or the array that names each row's person. ε then protects a person,
            with all of their rows.
        metric: What is tuned for and estimated. By default accuracy, or for regression mae.
        dataset: The name under which the ledger counts what is spent. By default, that of `data`.
        dry_run: Show how the budget would be spent. Rows are counted, and none is read.
        val_data: Public rows on which candidates are scored. Without them, the score is noised.
        test_data: Not used, since an exact error would lie outside ε.
        max_samples: Caps a built-in data set by a seeded draw.
        front: The folder of a search on public data, from whose front candidates are taken.
        candidates: How many settings are tried; 1 is one run and no tuning. By default 1 for the
            linear model, and 8 for a network if there are rows enough.
        cluster: Where the job runs: local, slurm, slurm-gpu or a cluster's YAML file.
        workers: Not used: the candidates are short, and train one after another.
        seed: Decides the public list of candidates. All that is private has no seed.
    """

    INCIDENTAL: ClassVar = (
        *PrivateTrainingConfig.INCIDENTAL,
        *("trainer", "cluster", "workers", "wait", "dataset", "dry_run"),
    )
    CODE: ClassVar = ("model", "loss")

    epsilon: float | None = None
    person: str | None = None
    metric: Literal["accuracy", "balanced_accuracy", "auc", "mae"] | None = None
    dataset: str | None = None
    dry_run: bool = False
    val_data: str | None = None
    front: str | None = None
    candidates: int | None = None
    privacy: DeltaConfig = field(default_factory=DeltaConfig)

    @property
    def destination(self) -> Path:
        return Path(self.out or "").expanduser()

    def check(self) -> None:
        """Refuse whatever can be found wrong without reading data or importing torch."""
        super().check()
        if self.epsilon is None or (self.out is None and not self.dry_run):
            raise InputError("give the budget and a folder: tune --epsilon 3 --out private.")
        check_positive(epsilon=self.epsilon)
        if self.privacy.delta is not None and not 0 < self.privacy.delta < 1:
            raise InputError(f"privacy.delta is {self.privacy.delta}; give a number in (0, 1).")
        if self.candidates is not None and not 1 <= self.candidates <= MOST_CANDIDATES:
            raise InputError(f"candidates is {self.candidates}; give 1 to {MOST_CANDIDATES:,}.")
        if self.test_data is not None:
            raise InputError(
                "an error on --test_data would lie outside ε. The release has an estimate that "
                "lies inside. If those rows are public, --val_data scores the candidates on them."
            )
        for key in {"noise_multiplier", "noise", "bound", "radius"} & {*self.space.given()}:
            raise InputError(
                f"--space.{key} has no meaning here, as ε sets the noise. Leave it out."
            )
        self.check_training()
        if self.val_data is not None and self._is_private(self.val_data):
            raise InputError("--val_data is the private data or overlaps it. Give public rows.")
        if self.max_samples is not None and not self.source.is_built_in:
            raise InputError(
                "one added row would change most of the rows that --max_samples draws, which ε "
                "does not cover. Leave it out, or give a smaller file."
            )
        if self.front is not None:
            self._check_front(RunFolder.finished(self.front, "results.csv", "checkpoints/trial-*"))

    def files(self) -> dict[str, Path]:
        """The user's data, weights and schema, by key."""
        public = {"val_data": Path(self.val_data).expanduser()} if self.val_data else {}
        return super().files() | public

    def _is_private(self, name: str) -> bool:
        """By the path alone. If contents were compared, one row would decide a refusal."""
        path, data = (Path(each or "").expanduser().resolve() for each in (name, self.data))
        overlaps = path.is_relative_to(data) or data.is_relative_to(path)
        return overlaps and not self.source.is_built_in

    def _check_front(self, search: RunFolder) -> None:
        if search.record["job"] != "pareto":
            raise InputError(
                f"{search.path} is no search. Give --front a folder of flowdro pareto."
            )
        searched = StoredSettings.of(search, ParetoConfig).config(ParetoConfig)
        if any(name and self._is_private(name) for name in (searched.data, searched.test_data)):
            raise InputError(
                f"the search in {search.path} read these same rows, so its front is not public. "
                "Search on public or made-up data of the same size, or leave out --front."
            )
