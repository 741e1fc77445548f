"""What the fixed classifier and the panel learn from one mechanism's releases."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from flowdro import storage
from flowdro.datamodules.core.iteration import drawn, labels
from flowdro.datamodules.core.samples import Samples
from flowdro.privacy.audit.adversaries import Scorer
from flowdro.privacy.audit.empirical_epsilon import Audit
from flowdro.privacy.audit.panel import Panel, mapped
from flowdro.privacy.mechanisms.base import DELTA, Mechanism
from flowdro.training.calibration import distance_moved
from flowdro.training.isolation import seeded

_CHOOSING_SAMPLES, _PICTURES = 5000, 8


@dataclass(frozen=True)
class Leakage:
    """Measured on held-out releases, by adversaries that were chosen on other ones.

    Attributes:
        rows: The figures of the `fixed` classifier, and of the best `retrained` adversary.
        members: Each adversary's accuracy on the releases on which the best was chosen.
        released: The first releases, for pictures.
        guesses: What the fixed classifier takes those for.
    """

    rows: dict[str, dict[str, Any]]
    members: dict[str, float]
    released: Tensor
    guesses: Tensor

    def save(self, path: Path) -> None:
        tensors = {"released": self.released, "guesses": self.guesses}
        storage.LEAKAGE.write_tensors(path, tensors, {"rows": self.rows, "members": self.members})

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors, facts = storage.LEAKAGE.read_tensors(path)
        return cls(facts["rows"], facts["members"], tensors["released"], tensors["guesses"])


def measure(mechanism: Mechanism, panel: Panel, test: Samples, seed: int) -> Leakage:
    """Train the panel, choose on its validation data, and report on `test` with `seed`'s noise."""
    # Training, choosing and reporting each have noise of their own.
    members = panel.train_against(mechanism, seed + (1 << 20))
    device = panel.runner.device
    with seeded(seed + (1 << 21), device):
        choosing = mapped(drawn(panel.problem.val, _CHOOSING_SAMPLES), mechanism, device)
    with seeded(seed, device):
        reporting = mapped(test, mechanism, device)

    known, y = choosing.y.cpu(), reporting.y.cpu()
    tried = {name: _log_odds(member, choosing, device) for name, member in members.items()}
    scores = cache(lambda name: _log_odds(members[name], reporting, device))
    accuracies = {
        name: error_rates(odds.argmax(dim=1), known)["accuracy"] for name, odds in tried.items()
    }
    best = max(accuracies, key=accuracies.__getitem__)
    balanced, log_prior = _best_balanced(tried, known)
    audit = Audit.choose({name: odds.numpy() for name, odds in tried.items()}, known.numpy())

    shared = {
        "w2": distance_moved(mechanism, mechanism.domain, test, seed),
        "epsilon": mechanism.epsilon(DELTA),
    }
    fixed = error_rates(scores("fixed").argmax(dim=1), y)
    retrained = error_rates(scores(best).argmax(dim=1), y) | {
        "balanced_accuracy": _balanced_accuracy(scores(balanced), log_prior, y),
        "audited_bound": audit.lower_bound(scores(audit.adversary).numpy(), y.numpy()),
    }
    rows: dict[str, dict[str, Any]] = {
        "fixed": shared | fixed | {"balanced_accuracy": 1 - fixed["type2"]},
        "retrained": shared | retrained | {"best": best},
    }
    guesses = scores("fixed")[:_PICTURES].argmax(dim=1)
    return Leakage(rows, accuracies, reporting.x[:_PICTURES].cpu().clone(), guesses)


def error_rates(guess: Tensor, y: Tensor) -> dict[str, float]:
    """Accuracy, and the type-I and type-II errors of the paper's equations 15 to 17.

    α(k) = P(guess = k | y ≠ k) and β(k) = P(guess ≠ k | y = k) are averaged over the classes in
    `y`, of which there must be two. Each `_se` is a standard error over samples.
    """
    classes, index, sizes = y.unique(return_inverse=True, return_counts=True)
    wrong, sizes = (guess != y).double(), sizes.double()
    # Both errors are sums over the samples, of what each adds to the rates of its two classes.
    others = torch.zeros(int(torch.cat([guess, y]).max()) + 1, dtype=torch.float64)
    others[classes] = 1 / (len(y) - sizes)
    terms = {
        "type1": wrong * others[guess] / len(classes),
        "type2": wrong / sizes[index] / len(classes),
        "accuracy": (1 - wrong) / len(y),
    }
    rates = {name: term.sum().item() for name, term in terms.items()}
    return rates | {
        f"{name}_se": math.sqrt(len(y) * term.var().item()) for name, term in terms.items()
    }


def chance(samples: Samples) -> float:
    """The accuracy of always naming the commonest class."""
    return int(labels(samples).bincount().max()) / len(samples)


def _log_odds(member: Scorer, releases: Samples, device: torch.device) -> Tensor:
    """log p / (1 − p) for each class. Unlike p, it still ranks samples that are all but sure."""
    logits = mapped(releases, lambda x, y: member(x), device).x.cpu().double()
    top = logits.argmax(dim=1, keepdim=True)
    others = logits.scatter(1, top, -torch.inf).logsumexp(dim=1, keepdim=True)
    log_p = logits.log_softmax(dim=1)
    return (log_p - torch.log1p(-log_p.exp())).scatter(1, top, logits.gather(1, top) - others)


def _best_balanced(tried: Mapping[str, Tensor], y: Tensor) -> tuple[str, Tensor]:
    """The adversary that does best when every class counts the same, and the classes' log counts.

    If one class is much the commonest, naming it always is hard to beat, and accuracy hides a leak.
    """
    counts = y.bincount(minlength=tried["fixed"].shape[1]).double()
    log_prior = counts.log().where(counts > 0, torch.inf)
    return max(tried, key=lambda name: _balanced_accuracy(tried[name], log_prior, y)), log_prior


def _balanced_accuracy(log_odds: Tensor, log_prior: Tensor, y: Tensor) -> float:
    guess = (torch.nn.functional.logsigmoid(log_odds) - log_prior).argmax(dim=1)
    return 1 - error_rates(guess, y)["type2"]
