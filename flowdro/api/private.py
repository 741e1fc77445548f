"""`flowdro.private_fit`: one differentially private training run."""

import warnings
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn

from flowdro.api.accounting import noise_multiplier as least_noise
from flowdro.base.errors import InputError
from flowdro.datamodules.adapters.adapt import as_samples
from flowdro.datamodules.core.iteration import examples
from flowdro.models.copying import copied
from flowdro.privacy.dp import accounting, noise
from flowdro.privacy.dp.sampled_gaussian import SampledGaussian, steps_in
from flowdro.privacy.dp.sgd import dpsgd
from flowdro.privacy.dp.sgd.clipping import trainable
from flowdro.privacy.dp.sgd.losses import PerSampleLoss, as_loss
from flowdro.privacy.dp.sgd.preflight import check_fit, with_class_labels
from flowdro.privacy.dp.sgd.preparation import prepared, restore
from flowdro.privacy.inputs.records import check_distinct
from flowdro.training.isolation import isolated


@dataclass(frozen=True)
class Guarantee:
    """What was proved about a run: it is (epsilon, delta)-private between such `neighbours`."""

    epsilon: float
    delta: float
    accountant: str
    neighbours: str
    n: int
    lot_size: int
    steps: int
    noise_multiplier: float
    sampling: str

    @classmethod
    def of(cls, run: SampledGaussian, delta: float) -> "Guarantee":
        """The guarantee of `run` at this δ."""
        bound = accounting.epsilon_bound(run, delta)
        return cls(bound.epsilon, delta, bound.accountant, run.scheme.neighbours, **asdict(run))


@dataclass(frozen=True)
class PrivateFit:
    """A trained `model`, in eval mode, and its `privacy`. Calling this calls the model."""

    model: nn.Module
    privacy: Guarantee

    def __call__(self, x: torch.Tensor) -> Any:
        return self.model(x)


def private_fit(
    model: nn.Module,
    data: Any,
    *,
    delta: float,
    epochs: float,
    lot_size: int,
    epsilon: float | None = None,
    noise_multiplier: float | None = None,
    learning_rate: float = 0.1,
    clip: float = 1.0,
    optimizer: str = "sgd",
    sampling: str = "poisson",
    loss: str | PerSampleLoss = "cross-entropy",
) -> PrivateFit:
    """Train a copy of `model` by DP-SGD, on the model's device and from its present weights.

    Lots and noise come from a cryptographic generator, whose key is stored nowhere. There is no
    seed, because whoever knew it could subtract the noise. A sample whose gradient is not finite
    adds nothing. Unlike `tune`, this checks the data, so its errors are not private.

    Args:
        model: Any network whose batch norms are frozen. Its weights must not depend on `data`.
        data: A pair of tensors (x, y), a Dataset, a DataLoader or a LightningDataModule.
        delta: The δ of the guarantee. Keep it well below 1/n.
        epochs: Stands for epochs · round(n / lot_size) steps.
        lot_size: The size of a lot, or with Poisson lots its expected size.
        epsilon: The budget, for which the least noise is found. Give this or `noise_multiplier`.
        noise_multiplier: σ, for which ε is then computed.
        learning_rate: The step size.
        clip: The largest norm of one sample's gradient.
        optimizer: `"sgd"` or `"adam"`.
        sampling: `"poisson"` or `"fixed"`.
        loss: `"cross-entropy"`, `"hinge"`, or `loss(output, y)` of shape (n,).

    Example:
        >>> data = torch.randn(200, 3), torch.arange(200) % 2
        >>> fit = private_fit(nn.Linear(3, 2), data, noise_multiplier=4, delta=1e-5, epochs=1,
        ...                   lot_size=50)
        >>> fit.privacy.steps, fit.privacy.epsilon < 1
        (4, True)
    """
    if not isinstance(model, nn.Module) or not trainable(model):
        raise InputError("the model has no trainable parameter. Set requires_grad on at least one.")
    samples, objective = as_samples(data, "train"), as_loss(loss)
    check_distinct(samples)
    samples = with_class_labels(samples) if isinstance(loss, str) else samples
    n = len(samples)
    steps = steps_in(epochs, n, lot_size)
    if noise_multiplier is None and epsilon is not None:
        noise_multiplier = least_noise(
            n=n, lot_size=lot_size, steps=steps, epsilon=epsilon, delta=delta, sampling=sampling
        )
    elif noise_multiplier is not None and epsilon is None:
        for warning in accounting.delta_warnings(delta, n):
            warnings.warn(warning, stacklevel=2)
    else:
        raise InputError("give either epsilon or noise_multiplier, and not both.")
    run = SampledGaussian(n, lot_size, steps, noise_multiplier, sampling)

    rng = noise.secret_generator()
    with isolated(int(rng.integers(1 << 63)), next(model.parameters()).device):
        trained, x = copied(model), examples(samples, 4)[0]
        trained.zero_grad()
        network = prepared(trained, x)
        dpsgd.check(network, clip, learning_rate, optimizer)
        check_fit(network, samples, objective)
        dpsgd.train(
            [network],
            samples,
            run,
            loss=objective,
            clip=clip,
            learning_rate=learning_rate,
            optimizer=optimizer,
            rng=rng,
        )
        restore(trained, network, model, x)
    return PrivateFit(trained.eval(), Guarantee.of(run, delta))
