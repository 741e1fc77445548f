"""Whether the user's code still loads the model that a stored run was made with.

The code may be as it was while a file that it loads, or a module that it imports, is not.
"""

from dataclasses import asdict, replace

from flowdro.jobs.experiment.config import ExperimentConfig
from flowdro.jobs.registry import JOBS
from flowdro.problem.fingerprint import Fingerprint
from flowdro.problem.problem import Problem
from flowdro.runs.folder import RunFolder
from flowdro.training.devices import choose_device
from flowdro.training.runner import FitRunner


def record_model(run: RunFolder, problem: Problem) -> None:
    """Have the run's record say what its model does, unless it does so already."""
    if "model" not in run.record:
        run.record["model"] = asdict(Fingerprint.of(problem.target, problem.test))


def loaded_model(job: str, config: ExperimentConfig) -> Fingerprint:
    """What the model does that the settings load now."""
    runner = FitRunner(
        choose_device(config.trainer.accelerator), replace(config.trainer, devices=1)
    )
    # `prepare` may settle keys in the config that it is given.
    problem = JOBS[job].module.prepare(replace(config), runner)
    return Fingerprint.of(problem.target, problem.test)


def has_model(run: RunFolder, model: Fingerprint) -> bool:
    """Whether this is the model that the run has recorded."""
    return Fingerprint(**run.record["model"]).matches(model)
