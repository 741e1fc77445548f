"""The settings of an attack, and all that can be checked before torch is imported."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from flowdro.attacks.config import EvaluationConfig
from flowdro.attacks.registry import FLOWS
from flowdro.base.errors import InputError
from flowdro.bounds.config import CertificateConfig
from flowdro.flows.config import FlowConfig, GuidedConfig
from flowdro.jobs.experiment.config import ExperimentConfig
from flowdro.problem.budget import Budget
from flowdro.runs.folder import RunFolder
from flowdro.training.config import EncoderConfig


@dataclass
class AttackConfig(ExperimentConfig):
    """Learn the worst distribution within a W2 radius, and set it beside point-wise attacks.

    Attributes:
        radius: The W2 distance, or a list of them: in pixel values from 0 to 1, in standard
            deviations for a table, and otherwise in the data's own units.
        penalty: Instead of a radius, the paper's h: one value, or one for each block.
        objective: `risk` maximises the mean loss, and `error` the share of wrong classes. A
            classifier that is no torch module gets `error` unless you choose.
        flows: The flows to train: flow, guided-flow, both, or '[]' for none.
        match: What distance the other attacks get: the `radius` itself, or that which the first
            `flow` moves the test data by. A run by penalty has only the second.
        reference: A second real sample, like the data. Its distance from the data is marked on the
            curve, and is the radius if you give none.
        groups: Columns of a table, by whose values the accuracy is broken down.
        fail_under: End with exit status 3 if the worst accuracy is below this, such as 0.7.
        fail_on: Which accuracy that judges: the lowest that was `attacked` to, or the `certified`.
    """

    ALTERNATIVES: ClassVar = (("radius", "penalty"), ("flow.steps", "flow.epochs"))
    EXTENDABLE: ClassVar = ("radius", "flows", "evaluation.methods", "groups")
    INCIDENTAL: ClassVar = (*ExperimentConfig.INCIDENTAL, "fail_under", "fail_on")

    radius: list[float] | None = None
    penalty: list[float] | None = None
    objective: Literal["risk", "error"] = "risk"
    flows: list[str] = field(default_factory=FLOWS.defaults)
    match: Literal["radius", "flow"] = "radius"
    reference: str | None = None
    groups: list[str] = field(default_factory=list)
    fail_under: float | None = None
    fail_on: Literal["attacked", "certified"] = "attacked"
    flow: FlowConfig = field(default_factory=FlowConfig)
    guided: GuidedConfig = field(default_factory=GuidedConfig)
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    certificate: CertificateConfig = field(default_factory=CertificateConfig)

    @property
    def budgets(self) -> list[Budget]:
        """Each distance to attack at, from the least radius to the greatest."""
        radii: list[float] | list[None] = sorted(set(self.radius)) if self.radius else [None]
        return [Budget(radius, tuple(self.penalty or ())) for radius in radii]

    def check(self) -> None:
        """Refuse whatever can be found wrong without reading data or importing torch."""
        super().check()
        for group in (self.flow, self.guided, self.encoder, self.evaluation, self.certificate):
            group.check()
        self.encoder.check_field(self.flow.field)
        for budget in self.budgets if self.radius or self.penalty or not self.reference else ():
            budget.check(self.flow.blocks)
        for name in self.flows:
            FLOWS.check(name)
        if not self.flows and self.penalty:
            raise InputError("a penalty shapes a flow, and flows is empty. Give a radius instead.")
        if self.objective == "error" and self.source.task == "regression":
            raise InputError(f"the loss {self.loss!r} has no classes to get wrong; use 'risk'.")
        if self.groups and not self.source.contents.is_table:
            raise InputError(f"--groups is for tables, and {self.data} is not one. Leave it out.")
        if self.fail_under is not None and not 0 <= self.fail_under <= 1:
            raise InputError(f"fail_under is {self.fail_under}; give an accuracy such as 0.7.")

    def files(self) -> dict[str, Path]:
        """The user's files, by key."""
        reference = {"reference": Path(self.reference).expanduser()} if self.reference else {}
        return super().files() | reference

    def verdict(self, run: RunFolder) -> tuple[bool, str] | None:
        """Whether the worst accuracy keeps to `fail_under`, and a sentence that says so."""
        if self.fail_under is None:
            return None
        accuracy = (run.record.get("accuracy") or _table_accuracy(run)).get(self.fail_on)
        if accuracy is None:
            return False, f"FAILED: there is no {self.fail_on} accuracy for --fail_under to judge."
        side = {
            "attacked": "the attacks found, and a stronger attack may exist",
            "certified": "is certified, which no shift within the radius can undercut",
        }
        passed = accuracy >= self.fail_under
        return passed, (
            f"{'Passed' if passed else 'FAILED'}: {accuracy:.2%} is {'not ' * passed}below "
            f"--fail_under {self.fail_under:g}. That is the lowest accuracy that "
            f"{side[self.fail_on]}."
        )


def _table_accuracy(run: RunFolder) -> dict[str, float]:
    """The lowest attacked accuracy of a run that has not recorded it."""
    with (run.path / "results.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["method"] != "clean"]
    found = [float(row["accuracy"]) for row in rows if row["accuracy"]]
    return {"attacked": min(found)} if found else {}
