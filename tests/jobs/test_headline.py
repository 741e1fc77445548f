"""What the headline adds where the bare figures would mislead."""

from types import SimpleNamespace

import torch
from torch import nn

from flowdro.api.problems import make_problem
from flowdro.attacks.comparison import compare
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.datamodules.adapters.adapt import as_samples
from flowdro.datamodules.core.schema import Schema
from flowdro.jobs.attack.headline import headline


def said(x, y, radius, slope=1.0):
    """The headline for the model slope·x: a logit for whole labels, and else a regression."""
    model, samples = nn.Linear(1, 1, bias=False), as_samples((x[:, None], y), "test")
    model.weight.data.fill_(slope)
    objective = "risk" if y.is_floating_point() else "error"
    problem = make_problem(
        model, Schema("array", (1,)), test=samples, objective=objective, device=x.device
    )
    found = compare(
        AttackEvaluator(problem.target, problem.objective, samples), {}, radius, methods=["refine"]
    )
    experiment = SimpleNamespace(
        background=SimpleNamespace(name="my model"), class_name=["well", "ill"].__getitem__
    )
    return headline(experiment, found, None if objective == "risk" else found.mistake_costs())


def test_six_samples_get_their_count_and_an_exact_interval():
    x = torch.tensor([-9, -9, 9, 0.1, 0.1, 1])
    text = said(x, torch.tensor([0, 0, 1, 1, 1, 0]), radius=0.5)
    assert "accuracy of my model from 83.3% to 50.0%" in text
    assert "3 right of only 6" in text
    assert "from 12% to 88%" in text


def test_imbalanced_classes_get_the_majoritys_accuracy_and_the_rare_recall():
    x = torch.tensor([-9.0] * 196 + [0.1, 0.1, 9, -1])
    text = said(x, torch.tensor([0] * 196 + [1] * 4), radius=0.1)
    assert "always naming 'well' gives 98.0%" in text
    assert "recall of 'ill' goes from 75.0% to 25.0%" in text
    assert "only" not in text


def test_a_model_no_better_than_the_mean_is_named():
    x = torch.linspace(-1, 1, 200)
    assert "no better than the labels' mean" in said(x, x, radius=0.1, slope=0.001)
    assert "no better" not in said(x, x, radius=0.1, slope=0.9)
