import pytest
import torch

from flowdro.api.problems import make_problem
from flowdro.attacks.config import EvaluationConfig
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.datamodules import DigitsDataModule


@pytest.fixture
def evaluator_for(digits_model):
    """An evaluator with the digits classifier and the test digits."""

    def build(objective="risk", **config):
        splits = DigitsDataModule().read()
        problem = make_problem(
            digits_model,
            splits.schema,
            test=splits.test,
            objective=objective,
            device=torch.device("cpu"),
        )
        return AttackEvaluator(
            problem.target, problem.objective, splits.test, EvaluationConfig(**config)
        )

    return build
