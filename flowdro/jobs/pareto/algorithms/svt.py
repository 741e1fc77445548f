"""The sparse vector technique, on queries that are made up here."""

from flowdro.jobs.pareto.algorithms import Subject
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.pareto.space import Integer, Real
from flowdro.privacy.tasks.selection import SelectionTask


def prepare(config: ParetoConfig) -> Subject:
    """The task, with DPareto's ranges."""
    task = SelectionTask(config.error.inputs, config.seed)
    return Subject(task, {"noise": Real(0.1, 20, log=True), "bound": Integer(1, 15)}, "1 − F₁")
