"""A training that is stopped off the CPU goes on there as if it never was."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

from flowdro.base import stopping
from flowdro.datamodules.core.samples import TensorSamples
from flowdro.jobs.pareto.algorithms.dpsgd import DPSGDTraining
from flowdro.jobs.pareto.checkpoint import TrialCheckpoint
from flowdro.lightning_modules import Predictor
from flowdro.privacy.dp.metrics import error_rate
from flowdro.privacy.dp.sgd.losses import LOSSES
from flowdro.training.batches import Batches
from flowdro.training.runner import FitRunner


def build():
    torch.default_generator.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, 10))


def by_lightning(data, folder):
    module, batches = Predictor(network := build()), Batches(data, 8, steps=6, seed=0)
    FitRunner(data.device, folder=folder).fit("model", module, batches, trained=network, hot=[])
    return network


def by_dp_sgd(data, folder):
    loss, settings = LOSSES["cross-entropy"], {"epochs": 1, "lot_size": 16, "optimizer": "adam"}
    settings |= {"learning_rate": 0.1, "clip": 1.0, "noise_multiplier": 1.0}
    training = DPSGDTraining(build, data, data, data, loss, error_rate, "fixed", device=data.device)
    with TrialCheckpoint(folder, False) as checkpoint:
        return training.fit(settings, 1, np.random.default_rng(0), checkpoint)[0]


@pytest.mark.parametrize("train", [by_lightning, by_dp_sgd])
def test_the_weights_are_those_of_an_uninterrupted_run(gpu, few, train, tmp_path, monkeypatch):
    data, asked = TensorSamples(*few).to(gpu), itertools.count(1)
    with monkeypatch.context() as patch:
        patch.setattr(stopping, "received", lambda: next(asked) >= 3)
        with pytest.raises(stopping.Stopped):
            train(data, tmp_path / "stopped")
    assert any((tmp_path / "stopped").iterdir())
    resumed, whole = (train(data, tmp_path / name)[2].weight for name in ("stopped", "whole"))
    assert resumed.device == gpu
    torch.testing.assert_close(resumed.cpu(), whole.cpu())
