import pytest
import torch

from flowdro.api.problems import aim, domain_of
from flowdro.datamodules import DigitsDataModule
from flowdro.evaluation.arena import Arena
from flowdro.evaluation.config import EvaluationConfig


@pytest.fixture
def arena_for(digits_model):
    """An arena with the digits classifier and the test digits."""

    def build(objective="risk", **config):
        splits = DigitsDataModule().read()
        domain, parts = domain_of(splits.schema), [splits.test]
        target, goal = aim(digits_model, None, objective, domain, parts, torch.device("cpu"))
        return Arena(target, goal, splits.test, EvaluationConfig(**config))

    return build
