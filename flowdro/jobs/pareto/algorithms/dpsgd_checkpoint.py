"""Saving a trial's DP-SGD between two steps, and going on from there.

The weights and Adam's moments are functions of the noisy sums so far, which ε covers. The
generators are not: their states would give away every lot and all the noise. So those are saved
only if they follow from the seed. A training with secret noise goes on with fresh secret
generators, which changes nothing in its distribution, because every step draws independently.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from flowdro import storage
from flowdro.base import stopping
from flowdro.base.errors import InputError
from flowdro.jobs.pareto.checkpoint import TrialCheckpoint
from flowdro.privacy.dp.sgd.dpsgd import TrainingState
from flowdro.training.isolation import random_states, set_random_states


class DPSGDCheckpoint:
    """The `dpsgd.Checkpoint` of these models. The caller defers requests to stop."""

    def __init__(self, trial: TrialCheckpoint, folder: Path, models: Sequence[nn.Module]) -> None:
        self.trial, self.device = trial, next(models[0].parameters()).device
        # Another kind of device has other generators, so there the training starts again.
        self.path = folder / f"dpsgd-{self.device.type}.safetensors"
        # What is not trained may have been drawn at random, and only a seed would draw it again.
        self.fixed: dict[str, Tensor] = {
            f"{index}.{name}": value
            for index, model in enumerate(models)
            for name, value in [*model.named_parameters(), *model.named_buffers()]
            if trial.secret and not value.requires_grad
        }

    @torch.no_grad()
    def restore(self, state: TrainingState) -> None:
        if not self.trial.is_resumed:
            return
        with suppress(InputError):  # There is no file, or it is damaged.
            tensors, facts = storage.TRIAL_PROGRESS.read_tensors(self.path)
            for name, value in (state.tensors | self.fixed).items():
                value.copy_(tensors.pop(name))
            state.steps, state.vectorised = facts["steps"], facts["vectorised"]
            if state.noise is not None and not self.trial.secret:
                state.lots = facts["lots"]
                state.noise.set_state(tensors.pop("noise"))
                set_random_states(tensors, self.device)

    def offer(self, state: TrainingState) -> None:
        if not self.trial.due:
            return
        stop, tensors = bool(stopping.received()), state.tensors | self.fixed
        facts: dict[str, object] = {"steps": state.steps, "vectorised": state.vectorised}
        if state.noise is not None and not self.trial.secret:
            tensors |= random_states(self.device) | {"noise": state.noise.get_state()}
            facts["lots"] = state.lots
        self.trial.checkpoint("dpsgd")
        storage.TRIAL_PROGRESS.write_tensors(self.path, tensors, facts)
        if stop:
            raise stopping.Stopped(f"DP-SGD stopped at step {state.steps}")
