import json
from pathlib import Path

import pytest
import yaml

# Oracles that need no torch. Each call leaves a line, and waits while the file `closed` exists.
ORACLES = """
import os, pathlib, signal, time

HERE = pathlib.Path(__file__).parent

def note(name, *facts):
    with open(HERE / name, "a") as file:
        print(*facts, os.getpid(), os.environ.get("SLURMD_NODENAME", "here"), file=file)

note("started", os.environ.get("SLURM_JOB_ID", 0))

def privacy(settings):
    return 1 / settings["noise"]

def error(settings):
    note("begun", settings["noise"])
    while (HERE / "closed").exists():
        time.sleep(0.05)
    if (HERE / f"fatal-{settings['noise']}").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    note("ended", settings["noise"])
    return settings["noise"] / 100
"""

SEARCH = {
    "algorithm": "own",
    "search": "random",
    "budget": 4,
    "space": {"custom": {"noise": {"low": 1, "high": 60, "integer": True}}},
    "privacy": {"oracle": "oracles.py:privacy", "levels": [0.001, 1]},
    "error": {"oracle": "oracles.py:error", "replications": 1, "fresh_replications": 2},
}

# A fixed model. Each training step leaves a line, and is slow while the file `slow` exists;
# or each call from the function that the file names.
# The file `fail` says which rank fails, in which function, and how.
MODEL = """
import os, pathlib, signal, time, traceback
import torch

HERE = pathlib.Path(__file__).parent

def fail(callers, rank, function, how):
    if function in callers and os.environ.get("RANK", "0") == rank:
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise RuntimeError("the true cause")
    if function in callers and how == "unheard":
        # As in a collective of NCCL, which neither fails nor lets Python handle a signal.
        from flowdro.training import rank_monitor
        rank_monitor.PATIENCE_SECONDS = 1
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        time.sleep(900)

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(64, 10)

    def forward(self, x):
        callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
        if (HERE / "fail").exists():
            fail(callers, *(HERE / "fail").read_text().split())
        slow = (HERE / "slow").exists() and ((HERE / "slow").read_text() or "training_step")
        if slow in callers:
            with open(HERE / f"steps-{os.environ.get('RANK', 0)}", "a") as file:
                print(os.getpid(), file=file)
            time.sleep(0.3)
        return super().forward(x.flatten(1))

def noting(model, x, y, radius):
    # An attack that leaves a line for each batch, and waits at the third while `closed` exists.
    noted = (HERE / "batches").read_text().split() if (HERE / "batches").exists() else []
    while len(noted) == 2 and (HERE / "closed").exists():
        (HERE / "waiting").touch()
        time.sleep(0.05)
    with open(HERE / "batches", "a") as file:
        print(x.sum().item(), file=file)
    return x + radius / 16 * torch.rand_like(x) * (1 - x)
"""


@pytest.fixture
def write(tmp_path):
    """Saves settings as YAML, and returns the file's name."""

    def write(name, **settings):
        (tmp_path / name).write_text(yaml.safe_dump(settings, sort_keys=False))
        return name

    return write


@pytest.fixture
def search(tmp_path, write):
    """The config of a search that takes no time."""
    (tmp_path / "oracles.py").write_text(ORACLES)
    return write("search.yaml", **SEARCH)


@pytest.fixture
def watched(tmp_path):
    """Settings for an attack whose steps can be counted and slowed down."""
    (tmp_path / "net.py").write_text(MODEL)
    flow = {"steps": 300, "width": 16, "solver": "euler"}
    brief = {"flow": flow, "evaluation": {"steps": 3}, "certificate": {"seconds": 0}}
    return {"model": "net.py:Net", "flows": ["flow"], "shifts": ["any"]} | brief


@pytest.fixture
def lines(tmp_path):
    """The words of each line that the oracles or the model have left in a file."""
    return lambda name: (
        [line.split() for line in (tmp_path / name).read_text().splitlines()]
        if (tmp_path / name).exists()
        else []
    )


@pytest.fixture(scope="session")
def states(cli):
    """Each task's state, as `flowdro status` prints it."""

    def states(folder):
        answer = cli("status", folder)
        assert answer.status == 0, answer.err
        table = answer.out.partition("\n\n")[0].splitlines()[1:]
        return {line.split()[0]: line.split()[1] for line in table}

    return states


@pytest.fixture(scope="session")
def job_of():
    """The id of a task's latest job."""
    return lambda folder, task: json.loads(Path(folder, "jobs.json").read_text())["tasks"][task][
        "job"
    ]


@pytest.fixture
def queue(slurm, tmp_path):
    """The ids of this test's jobs, which are cancelled when it ends."""

    def ids():
        listed = slurm("squeue", "--array", "--noheader", "--format=%i|%Z").splitlines()
        return {line.split("|")[0] for line in listed if line.endswith(f"|{tmp_path}")}

    yield ids
    if left := {job.partition("_")[0] for job in ids()}:
        slurm("scancel", "--quiet", *left)
