"""`dpm-minmax`: a randomised flow, trained against an adversary that keeps learning."""

import math
from dataclasses import asdict
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flowdro.datamodules.core.iteration import drawn, examples
from flowdro.datamodules.core.samples import Samples
from flowdro.datamodules.core.schema import Schema
from flowdro.flows.block import Block
from flowdro.flows.solver import Solver
from flowdro.flows.velocity_fields import MLPField
from flowdro.lightning_modules.privacy_game import PrivacyGame
from flowdro.models.adversaries import GameAdversary, inputs_for
from flowdro.privacy.mechanisms.base import FitContext, Mechanism
from flowdro.privacy.mechanisms.channel import Channel
from flowdro.privacy.mechanisms.config import MinMaxConfig
from flowdro.privacy.mechanisms.gaussian_ot import GaussianOTMap
from flowdro.privacy.mechanisms.moments import Moments, axes_for, measure_moments, stream_of
from flowdro.privacy.mechanisms.randomness import SEEDED, Randomness
from flowdro.problem.domain import Domain
from flowdro.training.batches import Batches
from flowdro.training.calibration import calibrate, distance_moved
from flowdro.training.isolation import seeded

# The normal values that the flow's field is given beside the label.
_NOISE_INPUTS = 8
# Enough samples for the moments from which the game starts.
_FOR_START = 100_000


class RandomisedFlow(Mechanism):
    """z = channel(OT_y(flow(x, y, ξ))), trained to minimise I(z; y) with E‖z − x‖² ≤ r².

    The Gaussian OT map defeats linear and quadratic adversaries in closed form, which leaves the
    higher moments to the flow. Both read the label, and would give it away through bounds and
    exact zeros if the channel's noise did not come after them.

    Attributes:
        strength: The share of the OT map's shift that the radius allows.

    References:
        The game is after equation 11 of Xu, Lee, Cheng and Xie, Flow-based Distributionally Robust
        Optimization. The OT map and the channel are not in the paper.

    Example:
        >>> mechanism = RandomisedFlow(Domain((3,)), classes=2, config=MinMaxConfig())
        >>> x, y = torch.zeros(4, 3), torch.tensor([0, 1, 0, 1])
        >>> torch.equal(mechanism(x, y), mechanism(x, y))
        False
    """

    label = "dpm-minmax"
    colour = "#d55e00"
    description = "A randomised flow, trained against an adversary that keeps learning."
    reads_label = True
    random = True

    def __init__(self, domain: Domain, classes: int, config: MinMaxConfig) -> None:
        super().__init__(domain)
        self.classes, self.config, size = classes, config, math.prod(domain.shape)
        self.design = asdict(config)
        field = MLPField([size], classes + _NOISE_INPUTS, config.width, "silu")
        field.gate.requires_grad_(False)
        self.block = Block(field, Solver("euler", config.substeps), gate="none")
        self.ot_map = GaussianOTMap(size, axes_for(size, classes), classes)
        self.channel = Channel(size, axes_for(size, classes))
        self.strength = nn.Buffer(torch.tensor(1.0))
        self.spread = nn.Buffer(torch.tensor(1.0))

    @classmethod
    def fit(cls, context: FitContext, radius: float, name: str) -> Self:
        """Train on half of the training data, and calibrate on the validation data.

        On the samples that it has learned from, it matches the classes' moments exactly, sampling
        error and all. An adversary with only those would miss what one with other data can find.
        """
        problem, schema, runner = context.problem, context.schema, context.runner
        config, seed = context.settings.minmax, context.settings.seed
        train, val, domain = problem.train, problem.val, problem.target.domain
        device, classes = runner.device, len(schema.classes or ())
        order = torch.randperm(len(train), generator=torch.Generator().manual_seed(seed))
        own = train.subset(order[: math.ceil(len(train) / 2)])
        with seeded(seed, device), torch.no_grad():
            mechanism = cls(domain, classes, config).to(device)
            first = drawn(own, min(config.samples, _FOR_START))
            moments = measure_moments(first, lambda x, y: mechanism.flatten(x), classes, device)
            mechanism.start(moments, radius)
            calibrate(mechanism, mechanism.channel.level, domain, drawn(val, 1024), radius, seed)
            x, y = (part.to(device) for part in examples(own, 2048))
            inputs = inputs_for(schema, mechanism(x, y)).to(device)
            head = GameAdversary(inputs(x).shape[1:], classes, config.width)
            adversary = nn.Sequential(inputs, head)

        if config.steps:
            game = PrivacyGame(mechanism, adversary, domain.cost, moments.shares, radius, config.lr)
            batches = Batches(own, config.batch_size, config.steps, seed)
            hot = [mechanism.block.field, adversary]
            runner.fit(name, game, batches, trained=mechanism, hot=hot)
        mechanism.requires_grad_(False).zero_grad()

        runner.listener.begin(f"{name} fitting")
        if mechanism.strength == 1:
            # Whatever the flow has done to the means and covariances is undone here.
            with seeded(seed, device):
                stream = stream_of(drawn(own, config.samples), mechanism.flowed, device)
                mechanism.ot_map.fit(Moments.measure(stream, mechanism.ot_map.axes, classes))
        mechanism.scale_to(val, radius, seed)
        runner.listener.end(f"{name} fitting")
        return mechanism

    @classmethod
    def blank(cls, schema: Schema, design: dict[str, Any]) -> Self:
        return cls(Domain(schema.shape), len(schema.classes or ()), MinMaxConfig(**design))

    def scale_to(self, samples: Samples, distance: float, seed: int) -> None:
        """Set the noise, after shortening the steps that read the label if they leave it little."""
        most = distance * math.sqrt((1 + self.config.share) / 2)
        if (moved := distance_moved(self.noiseless, self.domain, samples, seed)) > most:
            self.strength.mul_(most / moved)
            self.block.speed *= most / moved
        calibrate(self, self.channel.level, self.domain, samples, distance, seed)

    def guarantee(self) -> str:
        return (
            "dpm-minmax has no formal ε, only the panel's results and the audit's lower bound. It "
            "aims to hide the label of a record that is released once. It does not hide whose "
            "record that is, nor the data that it was trained on."
        )

    def start(self, moments: Moments, radius: float) -> None:
        """Match the classes' moments as far as the share of `radius` allows, with no flow yet."""
        cost, allowed = self.ot_map.fit(moments), self.config.share * radius**2
        strength = 1.0 if cost <= allowed else math.sqrt(allowed / cost)
        self.strength.fill_(strength)
        self.channel.fit(moments, apart=1 - strength)
        size = len(moments.mean)
        self.spread.fill_((self.channel.variances.sum() / size).sqrt())
        self.channel.level.fill_(radius**2 / size)
        self.block.speed.fill_(0.1 * radius / math.sqrt(size))

    def forward(self, x: Tensor, y: Tensor, randomness: Randomness = SEEDED) -> Tensor:
        flowed = self.flowed(x, y, randomness)
        # In half precision the rounding of these sums would itself depend on the label.
        with torch.autocast(x.device.type, enabled=False):
            released = self.channel(self._matched(flowed, y), randomness)
        return self.domain.move(x, (released - self.flatten(x)).view_as(x))

    def noiseless(self, x: Tensor, y: Tensor) -> Tensor:
        shift = self._matched(self.flowed(x, y, None), y) - self.flatten(x)
        return torch.where(self.domain.frozen, x, x + self.domain.scale * shift.view_as(x))

    def flowed(self, x: Tensor, y: Tensor, randomness: Randomness | None = SEEDED) -> Tensor:
        """The flat samples after the flow alone. With no `randomness`, its noise is 0."""
        flat, shape = self.flatten(x), (len(x), _NOISE_INPUTS)
        noise = x.new_zeros(shape) if randomness is None else randomness.normal(shape, x.device)
        context = torch.cat([F.one_hot(y, self.classes), noise / 2], dim=1)
        start = (flat - self.channel.mean) / self.spread
        offset = self.block(start, torch.zeros_like(flat), context, self.spread)[-1]
        return torch.addcmul(flat, offset, self._free)

    def flatten(self, x: Tensor) -> Tensor:
        """Samples in standard units, shape (n, d), with 0 for each frozen coordinate."""
        return self.domain.standardise(x).flatten(1) * self._free

    @property
    def _free(self) -> Tensor:
        return (~self.domain.frozen).flatten().float()

    def _matched(self, flat: Tensor, y: Tensor) -> Tensor:
        return torch.addcmul(flat, self.strength, self.ot_map(flat, y))
