"""Runs a certificate where it moves the bound, and checks it against the attacks."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from flowdro import storage
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.progress import SavedProgress
from flowdro.base.errors import RunError, UnreadableError
from flowdro.bounds.base import Certificate
from flowdro.bounds.certified_error import reach
from flowdro.bounds.registry import CERTIFICATES
from flowdro.models.backends import in_float32
from flowdro.problem.losses import ClassLoss
from flowdro.problem.model import TargetModel

# A certificate may try to prove this much more than an attack allows, so that a fault would show.
_BEYOND = 1.03
# A relaxation's search ends when it knows the radius that it can prove to within this share.
_TOLERANCE, _ROUNDS = 0.015, 24


@dataclass(frozen=True)
class Certification:
    """Each sample's certified radius.

    Attributes:
        method: The certificate's name.
        points: From an exact one, each sample's nearest adversarial example, or the sample itself.
        is_cut_short: Whether the limit on its work has loosened it.
    """

    method: str
    radii: Tensor
    points: Tensor | None = None
    is_cut_short: bool = False

    def check(self, adversarial_costs: Tensor) -> None:
        """Fail if any attack has found an adversarial example inside a certified radius."""
        distances = adversarial_costs.double().sqrt()
        crossed = (self.radii > distances * (1 + 1e-4)).nonzero()
        if len(crossed):
            at = int(crossed[0])
            raise RunError(
                f"the {self.method} certificate is wrong for {len(crossed):,} samples: for one it "
                f"claims a radius of {self.radii[at]:.6g}, and an attack changed the class at "
                f"{distances[at]:.6g}. Do not trust it for this model, and please report this. "
                "--certificate.seconds 0 runs without it."
            )

    def save(self, path: Path) -> None:
        tensors = {"radii": self.radii} | ({} if self.points is None else {"points": self.points})
        facts = {"method": self.method, "is_cut_short": self.is_cut_short}
        storage.CERTIFICATION.write_tensors(path, tensors, facts)

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """The stored one, unless there is none or it was proved in a way that could be wrong."""
        if not path.exists():
            return None
        tensors, facts = storage.CERTIFICATION.read_tensors(path)
        if facts.get("is_outdated"):
            return None
        return cls(facts["method"], tensors["radii"], tensors.get("points"), facts["is_cut_short"])


def certificate_for(target: TargetModel, effort: int) -> tuple[str, Certificate]:
    """The first certificate that suits the model, and its name.

    Raises:
        UnreadableError: With every reason, if none does.
    """
    if not isinstance(target.loss, ClassLoss):
        raise UnreadableError("they are for classifiers")
    reasons: list[str] = []
    for name in CERTIFICATES:
        try:
            return name, CERTIFICATES[name](target, effort)
        except UnreadableError as error:
            reasons += [reason for reason in error.args if reason not in reasons]
    raise UnreadableError(*reasons or ["it is neither a torch module nor an estimator"])


@in_float32()
def certify_samples(
    evaluator: AttackEvaluator,
    adversarial_costs: Tensor,
    radius: float,
    seconds: float,
    path: Path | None = None,
    worth: Tensor | None = None,
) -> Certification:
    """Certify as far as the bound at this radius needs, and as the work allows.

    Args:
        adversarial_costs: Each sample's squared distance to the nearest known adversarial example.
        seconds: The limit on the work, as `Certificate` counts it.
        path: Where the result is kept, and never computed twice.
        worth: How much the metric loses if each sample is misclassified. By default, all the same.
    """
    stored = None if path is None else Certification.load(path)
    if stored is not None:
        return stored
    name, certificate = certificate_for(evaluator.target, evaluator.config.steps)
    size = certificate.batch_size
    # The batches of an unfinished certificate of another version are of no use either.
    folder = path and path.with_suffix(f".{storage.CERTIFICATION.version}.progress")
    with SavedProgress(folder, size) as progress:
        config = replace(evaluator.config, batch_size=size)
        search = _RadiusSearch(
            replace(evaluator, config=config, progress=progress),
            certificate,
            adversarial_costs,
            seconds,
            torch.ones_like(adversarial_costs) if worth is None else worth,
        )
        search.run(radius)
        found = Certification(name, search.low, search.points, search.is_cut_short)
        found.check(adversarial_costs)
        if path:
            found.save(path)
    evaluator.listener.end(evaluator.stage)
    return found


class _RadiusSearch:
    """For each sample, the radius that is proved (`low`), and one that cannot be (`high`)."""

    def __init__(
        self,
        evaluator: AttackEvaluator,
        certificate: Certificate,
        costs: Tensor,
        seconds: float,
        worth: Tensor,
    ) -> None:
        self.evaluator, self.certificate, self.work_left = evaluator, certificate, seconds
        # A sample that is worth k times as much is moved up to √k times as far.
        self.scales = (worth / worth[worth > 0].mean()).nan_to_num(0).double().sqrt()
        self.high = (_BEYOND * costs.double().sqrt()).where(worth > 0, 0)
        self.low, self.is_cut_short = torch.zeros_like(self.high), False
        self.points: Tensor | None = None
        evaluator.listener.begin(evaluator.stage)

    def run(self, radius: float) -> None:
        if self.certificate.kind == "formula":
            self._attempt(self.high > 0, self.high, rough=False)
            return
        # Beyond the reach of the budget, a larger radius does not move the bound.
        limit = min(reach(self.high, radius, self.scales), 8 * radius) * 1.02
        self._attempt(self.high > 0, self.high.minimum(limit * self.scales), rough=True)
        for turn in range(_ROUNDS):
            unknown = self.low < self.high * (1 - _TOLERANCE)
            if not unknown.any():
                break
            unknown &= self.low < limit * self.scales
            if not unknown.any():
                if reach(self.low, radius, self.scales) < limit:
                    break
                limit *= 1.5
                continue
            if self.work_left <= 0:
                self.is_cut_short = True
                break
            is_exact = self.certificate.kind == "exact"
            between = self.low.lerp(self.high.nan_to_num(), 0.5 if turn else 0.85)
            caps = (self.high if is_exact else between).minimum(limit * self.scales)
            self._attempt(unknown, caps, rough=False)
            failed = unknown & (self.low < caps)
            self.high = torch.where(failed, self.low if is_exact else caps, self.high)

    def _attempt(self, chosen: Tensor, caps: Tensor, rough: bool) -> None:
        evaluator, indices = self.evaluator, chosen.nonzero()[:, 0]
        if not len(indices):
            return
        work = partial(self._on_batch, caps[indices], rough)
        for rows, found in evaluator.subset(indices).each_batch(work):
            if "radius" not in found:
                self.is_cut_short = True
                return
            self.work_left -= found["work"].item()
            self.is_cut_short |= bool(found.get("is_cut_short", False))
            own = indices[rows]
            self.low[own] = self.low[own].maximum(found["radius"].nan_to_num(0, math.inf))
            if "point" in found:
                if self.points is None:
                    self.points = torch.cat([x.cpu() for _, x, _ in evaluator.batches()])
                self.points[own] = found["point"]

    def _on_batch(
        self, caps: Tensor, rough: bool, rows: slice, x: Tensor, y: Tensor
    ) -> dict[str, Tensor]:
        if self.work_left <= 0:
            return {}
        attempt = self.certificate.rough if rough else self.certificate.attempt
        return attempt(x.cpu(), y.cpu().view(-1).long(), caps[rows], self.work_left)
