"""The panel's adversaries that are not plain networks: Bayes' rule, and inversion."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from flowdro.privacy.mechanisms.base import Mechanism
from flowdro.privacy.mechanisms.moments import Moments, power

# From releases to logits, shape (n, classes).
Scorer = Callable[[Tensor], Tensor]

_TOLERANCES = (1e-5, 1e-3, 1e-2, 1e-1)


class Discriminant(nn.Module):
    """Bayes' rule for Gaussian classes, on flat samples, along the moments' axes.

    Args:
        covariances: One for each class, or one for all, which makes the rule linear.
    """

    def __init__(self, moments: Moments, covariances: Tensor) -> None:
        super().__init__()
        whiteners = power(covariances, -0.5)
        centres = ((moments.means - moments.mean) @ moments.axes)[:, None] @ whiteners
        self.mean, self.axes = nn.Buffer(moments.mean), nn.Buffer(moments.axes)
        self.centres, self.whiteners = nn.Buffer(centres), nn.Buffer(whiteners)
        self.offsets = nn.Buffer(moments.shares.clamp(min=1e-9).log() + whiteners.logdet())
        self.float()

    def forward(self, flat: Tensor) -> Tensor:
        white = ((flat - self.mean) @ self.axes) @ self.whiteners
        return self.offsets - (white - self.centres).square().sum(dim=2).T / 2


class InversionFeatures:
    """Undoes a known mechanism once for each label that the sample might have had.

    Under the true label, what comes back looks like data: it lies within the data's range, many
    of its values are exactly the usual ones (a black pixel, say), and the classifier of clean data
    agrees. Those are the features.

    Args:
        examples: Clean samples.
        classifier: Scores clean samples.
        scorers: Score releases as they are. Their log-probabilities are features too.
    """

    def __init__(
        self,
        mechanism: Mechanism,
        examples: Tensor,
        classifier: Scorer,
        scorers: Sequence[Scorer],
    ) -> None:
        self.mechanism, self.classifier, self.scorers = mechanism, classifier, scorers
        self.usual = examples.cpu().mode(dim=0).values.to(examples.device)
        self.least, self.greatest = examples.aminmax(dim=0)
        spread = mechanism.domain.standardise(examples).var(dim=0, correction=0).mean().sqrt()
        self.unit = mechanism.domain.scale * spread.clamp(min=1e-12)

    def __call__(self, released: Tensor) -> Tensor:
        """Shape (n, classes, features)."""
        scores = torch.stack([_tempered(each(released)) for each in self.scorers], dim=2)
        by_label, inverse = [], None
        for label in range(scores.shape[1]):
            if inverse is None or self.mechanism.reads_label:
                inverse = self._invert(released, label)
            residuals, agreement = inverse
            by_label.append(torch.cat([residuals, agreement[:, label, None]], dim=1))
        return torch.cat([torch.stack(by_label, dim=1), scores], dim=2)

    def _invert(self, released: Tensor, label: int) -> tuple[Tensor, Tensor]:
        y = torch.full((len(released),), label, device=released.device)
        # Fixed-point iteration, which can afford more rounds if one answer serves for every label.
        original = released
        for step in (1, 1) if self.mechanism.reads_label else (1, 1, 0.5, 0.5, 0.5, 0.5):
            miss = released - self.mechanism.noiseless(original, y)
            original = original.add(miss, alpha=step)

        plausible = original.clamp(self.least, self.greatest)
        gaps = ((original - self.usual).abs_() / self.unit).flatten(1)
        counts = [(tolerance - gaps).sign_().mean(dim=1) for tolerance in _TOLERANCES]
        sizes = [
            ((part / self.unit).flatten(1).norm(dim=1) + 1e-4).log()
            for part in (miss, original - plausible, original - released)
        ]
        return torch.stack([*counts, *sizes], dim=1), _tempered(self.classifier(plausible))


class InversionClassifier(nn.Module):
    """Scores each label from its `InversionFeatures`, by one small network for all the labels.

    Args:
        examples: Features of shape (n, classes, features), from which it takes their scales.
    """

    def __init__(self, examples: Tensor, width: int = 32) -> None:
        super().__init__()
        std, mean = torch.std_mean(_contrasted(examples), dim=(0, 1), correction=0)
        self.mean = nn.Buffer(mean)
        self.std = nn.Buffer(std.clamp(min=1e-4))
        self.labels = nn.Parameter(torch.zeros(examples.shape[1], width))
        self.first, self.direct = nn.Linear(len(mean), width), nn.Linear(len(mean), 1)
        self.last = nn.Sequential(nn.SiLU(), nn.Linear(width, 1))

    def forward(self, features: Tensor) -> Tensor:
        inputs = (_contrasted(features) - self.mean) / self.std
        return (self.direct(inputs) + self.last(self.first(inputs) + self.labels))[:, :, 0]


def _contrasted(features: Tensor) -> Tensor:
    """Each label's features against the average label's, and whether they are the extreme ones."""
    least, greatest = features.aminmax(dim=1, keepdim=True)
    extreme = (features == greatest).float() - (features == least).float()
    return torch.cat([features - features.mean(dim=1, keepdim=True), extreme], dim=2)


def _tempered(logits: Tensor) -> Tensor:
    """Log-probabilities, with the tail drawn in so that one overconfident score cannot rule."""
    return logits.log_softmax(dim=1).asinh()
