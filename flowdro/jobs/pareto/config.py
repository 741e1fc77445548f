"""The settings of a Pareto search, and all that can be checked before torch is imported."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from flowdro.base.checks import check_choice, check_choices, check_fields, check_positive
from flowdro.base.errors import InputError
from flowdro.base.imports import is_spec
from flowdro.jobs.pareto.training_config import PrivateTrainingConfig
from flowdro.privacy.audit.config import PanelConfig
from flowdro.privacy.pareto.oracles import check_summary
from flowdro.privacy.pareto.searches.registry import SEARCHES
from flowdro.settings.job_config import JobConfig
from flowdro.settings.parsing import changed
from flowdro.storage.migrations import FORMER_SETTINGS

NO_GUARANTEE = (
    "There is no end-to-end guarantee for a model that is chosen by `flowdro pareto`: the search "
    "is adaptive, and reads exact errors on these rows. For a model whose ε covers its tuning, use "
    "`flowdro tune`."
)

# The keys that only some algorithms use. The others refuse them, so that none seems to take effect.
_DATA = ("data", "label", "test_data", "max_samples", "loader")
_FORMAL = ("privacy.max_epsilon", "privacy.secret_noise")
_USED_BY = {
    "dpsgd": (
        *_DATA,
        *_FORMAL,
        *("schema", "features", "model", "model_args", "every_epoch"),
        *("weights", "loss", "privacy.sampling", "privacy.delta", "privacy.order"),
        *("error.metric", "space.epochs", "space.lot_size", "space.learning_rate", "space.clip"),
        *("space.noise_multiplier", "space.optimizer", "space.hidden", "space.custom"),
    ),
    "svt": (*_FORMAL, "space.noise", "space.bound", "error.inputs", "error.over_inputs"),
    "own": (*_FORMAL, "privacy.oracle", "error.oracle", "space.custom"),
    "minmax": (*_DATA, "panel", "space.radius", "space.custom"),
}


@dataclass
class PrivacyConfig:
    """What ε means, and which ε are of interest.

    Attributes:
        sampling: How lots are drawn. By default fixed on built-in data, and poisson on your own.
        delta: The δ at which ε is stated. By default 1e-5, and on your own data at most 0.1/n.
        order: State ε as Rényi differential privacy of this order instead.
        max_epsilon: The largest ε of interest, which bounds the hypervolume.
        levels: The ε, or with algorithm `minmax` the distortions, at which the report gives the
            best settings.
        secret_noise: Draw the trials' noise from a cryptographic generator and not from the seed.
            The search cannot then be repeated, but only then does the bound on its own cost hold.
            By default it is secret on your own data.
        oracle: With algorithm `own`: a function from settings to ε, as file.py:name.
    """

    sampling: Literal["fixed", "poisson"] | None = None
    delta: float | None = None
    order: float | None = None
    max_epsilon: float = 10.0
    levels: list[float] = field(default_factory=lambda: [0.1, 0.3, 1.0, 3.0, 10.0])
    secret_noise: bool | None = None
    oracle: str | None = None

    def check(self) -> None:
        """Refuse settings that cannot work."""
        check_fields(check_positive, self, "privacy", ["max_epsilon", "order"])
        if self.delta is not None and not 0 < self.delta < 1:
            raise InputError(f"privacy.delta is {self.delta}; give a probability between 0 and 1.")
        for level in self.levels or [math.nan]:
            check_positive(**{"privacy.levels": level})


@dataclass
class ErrorConfig:
    """How the error of some settings is measured.

    Attributes:
        metric: The error rate, the balanced error, or 1 − AUC.
        replications: The runs in a trial.
        fresh_replications: The runs with which each setting on the front is measured again.
        over_runs: What counts of those runs: mean, worst, or a quantile such as 0.9.
        inputs: For the sparse vector technique, the number of sets of queries.
        over_inputs: What counts of those sets: mean, worst, or a quantile.
        oracle: With algorithm `own`: a function from settings to one run's error, in [0, 1].
    """

    metric: Literal["error", "balanced", "auc"] = "error"
    replications: int = 3
    fresh_replications: int = 10
    over_runs: float | str = "mean"
    inputs: int = 1
    over_inputs: float | str = "mean"
    oracle: str | None = None

    def check(self) -> None:
        """Refuse settings that cannot work."""
        check_choices(self, "error")
        check_fields(check_positive, self, "error", ["replications", "inputs"])
        if self.fresh_replications < 2:
            raise InputError("error.fresh_replications must be 2 or more, to show a spread.")
        check_summary(self.over_runs)
        check_summary(self.over_inputs)


@dataclass
class ParetoConfig(PrivateTrainingConfig):
    """Find the hyperparameters with the least error at each level of privacy.

    Attributes:
        algorithm: DP-SGD (or DP-Adam), the sparse vector technique, your own two oracles, or the
            mechanism dpm-minmax.
        search: exact, hvpoi, nehvi, random or grid.
        budget: The number of trials, which for DP-SGD are trainings. A larger
            one extends a finished search.
        workers: How many trials run at once. With more than one, the order in which they end
            shapes the proposals, so the seed no longer repeats the search.
        every_epoch: Let the search `exact` read every epoch of a training as a point of the front.
        max_seconds: Make a trial's running time a third objective, of interest up to this.
    """

    INCIDENTAL: ClassVar = (
        *JobConfig.INCIDENTAL,
        *("trainer", "cluster", "workers", "wait", "budget", "privacy.levels"),
    )
    # Later trials were proposed from each, and the total ε counts every run that was made.
    IRREPLACEABLE: ClassVar = ("checkpoints/trial-*", "outcomes/fresh-*", "outcomes/release-*")
    CODE: ClassVar = ("model", "loss", "privacy.oracle", "error.oracle")

    algorithm: Literal["dpsgd", "svt", "own", "minmax"] = "dpsgd"
    search: str = "exact"
    budget: int = 64
    every_epoch: bool = True
    max_seconds: float | None = None
    privacy: PrivacyConfig = field(default_factory=PrivacyConfig)
    error: ErrorConfig = field(default_factory=ErrorConfig)
    panel: PanelConfig = field(default_factory=PanelConfig)

    @property
    def has_secret_noise(self) -> bool:
        if self.privacy.secret_noise is not None:
            return self.privacy.secret_noise
        return self.algorithm == "dpsgd" and not self.source.is_built_in

    def check(self) -> None:
        """Refuse whatever can be found wrong without reading data or importing torch."""
        super().check()
        check_choice("search", self.search, SEARCHES)
        check_fields(check_positive, self, "", ["budget", "max_seconds"])
        self.privacy.check()
        self.error.check()
        self._check_use()
        if self.algorithm == "dpsgd":
            self.check_training()
            if self.schema is not None and not self.source.contents.is_table:
                raise InputError(f"--schema is for tables, and {self.data} is none. Leave it out.")
        if self.algorithm == "minmax":
            self.source.check()
            self.panel.check()
            if self.space.radius is None:
                raise InputError(
                    'give the distances to search: --space.radius "{low: 1, high: 2}".'
                )
        if self.algorithm == "own":
            for key, spec in (("privacy", self.privacy.oracle), ("error", self.error.oracle)):
                if not is_spec(spec or ""):
                    raise InputError(f"name your function in --{key}.oracle, as file.py:name.")

    def answered_by(self, record: Mapping[str, Any]) -> bool:
        """Whether a finished search went far enough, and reports the levels asked for."""
        levels = {level["limit"] for level in record["levels"]}
        return record["budget"] >= self.budget and levels == set(self.privacy.levels)

    def _check_use(self) -> None:
        chosen = self.chosen()
        for key, value in changed(self).items():
            # A stored config.yaml lists every key, some of them at a former default.
            is_former = (key, value) in FORMER_SETTINGS["pareto"].items()
            if is_former or key not in chosen.given + chosen.preset_keys:
                continue
            users = [name for name, keys in _USED_BY.items() if {key, key.split(".")[0]} & {*keys}]
            if users and self.algorithm not in users:
                raise InputError(
                    f"--{key} has no meaning for the algorithm {self.algorithm}. "
                    f"Leave it out, give a --config without it, or use --algorithm {users[0]}."
                )
