"""A model and its loss, tried on made-up samples: a failure on real ones would reveal them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from flowdro.base.errors import InputError
from flowdro.datamodules.core.samples import Samples, TensorSamples
from flowdro.models.backends import in_float32
from flowdro.models.copying import copied
from flowdro.privacy.dp.metrics import as_logits
from flowdro.privacy.dp.sgd import dpsgd
from flowdro.privacy.dp.sgd.clipping import MACHINE_FAULTS, trainable
from flowdro.privacy.dp.sgd.losses import ClippedLoss
from flowdro.privacy.dp.sgd.preflight import check_fit
from flowdro.privacy.dp.sgd.preparation import prepared
from flowdro.privacy.pareto.space import Settings
from flowdro.privacy.tuning.candidates import network_arguments

_EXAMPLES, _BATCH_SIZE = 4, 1024


def made_up(shape: Sequence[int], classes: int) -> TensorSamples:
    """A few samples of zeros and ones, which serve as pixels, as numbers and as tokens."""
    x = torch.randint(2, (_EXAMPLES, *shape), generator=torch.Generator().manual_seed(0)).float()
    y = torch.arange(_EXAMPLES)
    return TensorSamples(x, (classes - 1 - y) % classes if classes else y / _EXAMPLES)


@dataclass(frozen=True)
class TrainingTask:
    """What is trained.

    Attributes:
        build: Makes an untrained network, from the settings that shape it.
        examples: Samples that are `made_up`.
        classes: Their number, or 0 for regression.
    """

    build: Callable[..., nn.Module]
    loss: ClippedLoss
    examples: TensorSamples
    classes: int
    device: torch.device

    def network(self, settings: Settings) -> nn.Module:
        """An untrained network, ready for DP-SGD."""
        model = self.build(**network_arguments(settings)).to(self.device)
        if not trainable(model):
            raise InputError("the model has no trainable parameter. Set requires_grad on one.")
        return prepared(model, self.examples.x)

    def check(self, settings: Settings) -> None:
        """Refuse settings or a model that DP-SGD cannot use."""
        network = self.network(settings)
        dpsgd.check(network, settings["clip"], settings["learning_rate"], settings["optimizer"])
        check_fit(network, self.examples, self.loss)

    @torch.no_grad()
    @in_float32()
    def outputs(self, network: nn.Module, samples: Samples, rows: np.ndarray) -> np.ndarray:
        """A logit for each class, or the quantity, of these rows. Where it fails, they are 0.

        The network sees one sample at a time, so that no row has a say in another's output.
        """
        network, like = copied(network).eval(), next(network.parameters())

        def one(x: Tensor) -> Tensor:
            buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
            output = torch.func.functional_call(network, buffers, x[None].clone()).reshape(1, -1)
            return as_logits(output)[0, : self.classes] if self.classes else output[0, :1]

        def many(x: Tensor) -> Tensor:
            try:
                return torch.vmap(one, randomness="different")(x) if len(x) > 1 else one(x[0])[None]
            except MACHINE_FAULTS:
                raise
            except Exception:  # A user's model can fail in any way, and vmap on some models.
                if len(x) == 1:
                    return like.new_zeros(1, self.classes or 1)
                return torch.cat([many(sample) for sample in x.split(1)])

        outputs = np.zeros((len(rows), self.classes or 1))
        for start in range(0, len(rows), _BATCH_SIZE):
            part = slice(start, start + _BATCH_SIZE)
            x, _ = samples.batch(torch.from_numpy(rows[part]).to(samples.device))
            outputs[part] = many(x.to(like)).float().nan_to_num(0, 0, 0).cpu().numpy()
        return outputs
