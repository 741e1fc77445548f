"""Learning a worst case, and measuring it beside the point-wise attacks."""

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from flowdro.api.problems import AnyBounds, make_problem, schema_of, space_for
from flowdro.api.targets import attack_target
from flowdro.api.worst_case import ANOTHER_MODEL, NO_OWN_LOSS, OWN_LOSS, FlowMetadata, WorstCase
from flowdro.attacks.base import TransportMap
from flowdro.attacks.comparison import compare, row_name, with_black_box
from flowdro.attacks.config import EvaluationConfig, check_own_names
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.attacks.own import AttackFunction
from flowdro.attacks.registry import ATTACKS
from flowdro.base.checks import as_number, check_choice, check_non_negative, checked_config
from flowdro.base.errors import InputError
from flowdro.datamodules.adapters.adapt import MissingPart, as_samples, is_datamodule
from flowdro.datamodules.core.iteration import examples
from flowdro.datamodules.core.partition import shuffled
from flowdro.datamodules.core.samples import Samples
from flowdro.flows.config import FlowConfig, GuidedConfig
from flowdro.flows.guided import GuidedFlow
from flowdro.models.wrappers import one_output
from flowdro.problem.budget import Budget
from flowdro.problem.losses import LossFunction
from flowdro.problem.objectives import OBJECTIVES
from flowdro.training.blockwise_flow import check_budget, fit_flow
from flowdro.training.config import EncoderConfig, TrainerConfig
from flowdro.training.devices import choose_device
from flowdro.training.guided_flow import fit_guided_flow
from flowdro.training.isolation import isolated
from flowdro.training.runner import FitRunner


def worst_case(
    model: nn.Module,
    data: Any,
    *,
    radius: float | None = None,
    penalty: float | Sequence[float] | None = None,
    objective: str = "risk",
    loss: str | LossFunction | None = None,
    bounds: AnyBounds | None = None,
    flow: FlowConfig | None = None,
    encoder: EncoderConfig | None = None,
    trainer: TrainerConfig | None = None,
    seed: int = 0,
    guided: bool | GuidedConfig = False,
) -> WorstCase:
    """Learn the map T that maximises E[loss(model(T(X)), Y)] subject to E‖T(X) − X‖² ≤ radius².

    The model is left as it was, no file is written, and no global state changes.

    Args:
        model: Maps a float32 batch to logits or real values. It does its own normalising.
        data: A pair (x, y), a Dataset, a DataLoader or a LightningDataModule. The radius is
            calibrated on the datamodule's validation data, or else on a held-out 15%.
        radius: The W₂ distance, in the units of the data.
        penalty: Instead of a radius, the paper's h: one value, or one for each block.
        objective: `risk` maximises the mean loss, and `error` the share of wrong classes.
        loss: `cross-entropy`, `binary`, `mse`, `mae`, or a function (output, y) -> (n,). By
            default, cross-entropy for whole-number labels and squared error for real ones.
        bounds: The least and greatest value of any coordinate, such as (0, 1) for pixels; or
            two arrays with those of each feature.
        flow: The flow's shape and training.
        encoder: Move in the latent space of an auto-encoder, which is trained first.
        trainer: The device, the precision, and whether to compile.
        seed: Decides the held-out samples, the first weights and the order of the batches.
        guided: Let the velocity read the model's gradient, with default settings or these. Such a
            flow is far stronger, and needs the model whenever it moves data.

    Example:
        >>> import torch
        >>> x, flow = torch.zeros(20, 1), FlowConfig(width=8, steps=10)
        >>> worst = worst_case(nn.Linear(1, 1), (x, x + 9), radius=0.5, flow=flow)
        >>> round(worst(x, x + 9).abs().mean().item(), 2)
        0.5
    """
    flow = checked_config("flow", flow, FlowConfig)
    encoder = checked_config("encoder", encoder, EncoderConfig)
    trainer = checked_config("trainer", trainer, TrainerConfig)
    penalties = np.ravel([] if penalty is None else penalty).astype(float).tolist()
    budget = Budget(None if radius is None else as_number("radius", radius), tuple(penalties))
    guidance = guided if isinstance(guided, GuidedConfig) else GuidedConfig()
    guidance.check()
    if guided and encoder.kind != "none":
        raise InputError("a guided flow moves the samples themselves. Leave the encoder out.")
    budget.check(flow.blocks)
    check_choice("objective", objective, OBJECTIVES)
    check_non_negative(seed=(seed := int(seed)))

    runner = FitRunner(choose_device(trainer.accelerator), trainer)
    with isolated(seed, runner.device):
        train, val = (part.to(runner.device) for part in _train_and_val(data, seed))
        schema = schema_of(data, train, bounds)
        problem = make_problem(
            one_output(model),
            schema,
            train=train,
            val=val,
            test=val,
            loss=loss,
            objective=objective,
            bounds=bounds,
            device=runner.device,
        )
        space, _ = space_for(encoder, train, problem.target.domain, runner)
        problem = replace(problem, space=space)
        check_budget(problem, budget)
        fit = partial(fit_guided_flow, config=guidance) if guided else fit_flow
        fitted, _ = fit(problem, budget, flow, runner, seed=seed)
    if callable(loss):
        return WorstCase(fitted, FlowMetadata(schema, budget, objective, OWN_LOSS, encoder), loss)
    return WorstCase(fitted, FlowMetadata(schema, budget, objective, loss, encoder))


def evaluate(
    model: Any,
    data: Any,
    worst: WorstCase | None = None,
    *,
    radius: float | None = None,
    objective: str | None = None,
    bounds: AnyBounds | None = None,
    loss: str | LossFunction | None = None,
    methods: Sequence[str | AttackFunction] | None = None,
    steps: int = 40,
    batch_size: int = 250,
    columns: Mapping[Any, Any] | None = None,
) -> pd.DataFrame:
    """The model on clean data and under each attack, all at one distance.

    Args:
        model: A torch module. Without a flow, also any model with `predict_proba`,
            `decision_function` or `predict`, or a function of the rows.
        data: Test data, in any form that `worst_case` takes; of a datamodule, its test part. A pair
            (DataFrame, labels) is a table, whose distances are in its standard deviations. A torch
            module gets it as a table only with `columns`.
        worst: A flow, which brings its objective and bounds. The attacks get its distance.
            A guided one reads the gradient of `model`.
        radius: Without a flow, the W₂ distance that every attack gets.
        objective: Without a flow, `risk` or `error`. By default the first, but `error` for a
            classifier that is no torch module.
        bounds: Without a flow, the least and greatest value of any coordinate.
        loss: As for `worst_case`. By default, the loss that `worst` was learned for.
        methods: Attacks by name, or functions of (model, x, y, radius) that return the moved x.
            By default `flow+refine`, `refine`, `pgd-l2`, `pgd-linf` and `wrm`; and `black-box`
            on a table, or where the model has no useful gradient.
        steps: Gradient steps for each sample in PGD and WRM.
        batch_size: Samples attacked at once. It changes speed and memory, not results.
        columns: Rules for a DataFrame's columns, as the file of `--columns` has them.

    Returns:
        One row for each method, with the columns of a run's `results.csv`.
    """
    chosen = ATTACKS.defaults() if methods is None else methods
    chosen = [chosen] if isinstance(chosen, str) or callable(chosen) else [*dict.fromkeys(chosen)]
    config = EvaluationConfig([m for m in chosen if isinstance(m, str)], None, steps, batch_size)
    config.check()
    check_own_names([row_name(method) for method in chosen if method not in ATTACKS])
    if worst is None:
        if radius is None:
            raise InputError("say how far the data may move: give a radius, or a learned flow.")
        check_non_negative(radius=(radius := as_number("radius", radius)))
        device = choose_device()
    elif any(given is not None for given in (radius, objective, bounds, columns)):
        raise InputError("a flow brings its own radius, objective and bounds. Leave those out.")
    else:
        radius, objective, device = worst.radius, worst.objective, worst._flow.stretch.device
        if (loss := loss or worst._own_loss or worst._metadata.loss) == OWN_LOSS:
            raise InputError(NO_OWN_LOSS)
    with isolated(0, device):
        if worst is None:
            problem = attack_target(model, data, loss, objective, bounds, columns, device)
        else:
            problem = make_problem(
                one_output(model),
                worst._metadata.schema,
                test=as_samples(data, "test"),
                loss=loss,
                objective=worst.objective,
                domain=copy.deepcopy(worst._flow.domain),
                device=device,
            )
        target: Any = problem.target
        goal, samples, is_table = problem.objective, problem.test, problem.rows is not None
        flows: dict[str, TransportMap] = {}
        if worst is not None and isinstance(flow := worst._flow, GuidedFlow):
            flows["guided-flow"] = guided = flow.guided_by(target.model)
            guided.check_model(examples(samples, 2, device)[0])
            if guided.has_another_model():
                warnings.warn(ANOTHER_MODEL, stacklevel=2)
        elif worst is not None:
            flows["flow"] = worst
        evaluator = AttackEvaluator(target, goal, samples, config)
        if methods is None and worst is None:
            chosen = [*with_black_box(ATTACKS.defaults(), evaluator, is_table)]
        comparison = compare(evaluator, flows, radius, methods=chosen)
    if chosen and len(comparison.results) == 1 and not target.differentiable:
        raise InputError(
            "the model has no gradient in the inputs that may move, so these attacks would all "
            "fail and it would look robust. Use the method black-box."
        )
    asked = {} if methods is None else comparison.left_out
    for message in [*comparison.warnings(), *(f"{n} is left out: {asked[n]}." for n in asked)]:
        warnings.warn(message, stacklevel=2)
    return comparison.table


def _train_and_val(data: Any, seed: int) -> tuple[Samples, Samples]:
    samples = as_samples(data, "train")
    if is_datamodule(data):
        try:
            return samples, as_samples(data, "val")
        except MissingPart:
            pass
    if len(samples) < 2:
        raise InputError("one sample is too few: some are held out to calibrate the radius.")
    order, held_out = shuffled(len(samples), seed), min(math.ceil(0.15 * len(samples)), 10_000)
    return samples.subset(order[held_out:]), samples.subset(order[:held_out])
