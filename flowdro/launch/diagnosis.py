"""The checks that `flowdro doctor` makes in each process of its job."""

import os
import shutil
import socket
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from flowdro import storage
from flowdro.base.errors import InputError, RunError
from flowdro.base.locks import LockedError, lock
from flowdro.launch.ddp import DDPLauncher
from flowdro.launch.gpus import gpu_trouble
from flowdro.runs.tracking import OFFLINE_MODES, wandb_trouble
from flowdro.slurm.config import ClusterConfig
from flowdro.training.config import TrainerConfig

if TYPE_CHECKING:
    from flowdro.training.runner import FitRunner

OK, WARNING, FAILED = "ok", "warning", "failed"

# The ranks may be far apart in importing torch from a network disk.
MEETING_SECONDS = 120


@dataclass(frozen=True)
class Finding:
    """The `result` of a check, and what was `found`, with the remedy if there is need of one."""

    check: str
    result: str
    found: str


def diagnose(cluster: ClusterConfig, locked: dict[str, Path], folder: Path) -> None:
    """Write this process's findings to `folder`. The submitter holds the `locked` files."""
    node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    findings: list[Finding] = []
    # Each is written at once, because the next check may end the process.
    for finding in _checks(cluster, locked):
        findings.append(finding)
        content = {"node": node, "findings": [*map(astuple, findings)]}
        storage.DIAGNOSIS.write_json(folder / f"rank-{os.environ.get('RANK', 0)}.json", content)


def read_findings(folder: Path) -> list[Finding]:
    """All processes' findings, each once, and with its nodes unless all of them agree."""
    nodes, everywhere = defaultdict[Finding, set[str]](set), set()
    for file in sorted(folder.glob("rank-*.json")):
        stored = storage.DIAGNOSIS.read_json(file)
        everywhere.add(stored["node"])
        for facts in stored["findings"]:
            nodes[Finding(*facts)].add(stored["node"])
    return [
        each
        if where == everywhere
        else Finding(each.check, each.result, f"on {', '.join(sorted(where))}: {each.found}")
        for each, where in nodes.items()
    ]


def _checks(cluster: ClusterConfig, locked: dict[str, Path]) -> Iterator[Finding]:
    yield from (_locks(name, file) for name, file in locked.items())
    yield _wandb()
    if cluster.scheduler == "slurm" and not shutil.which("sbatch"):
        yield Finding("SLURM", WARNING, "no sbatch: a search with --cluster cannot start workers.")
    device = _torch(bool(cluster.gpus))
    yield device
    yield _ranks(cluster, on_gpus=bool(cluster.gpus) and device.result == OK)


def _locks(name: str, file: Path) -> Finding:
    try:
        with lock(file, wait=False, create=False):
            fault = "a lock that is held elsewhere does not show"
    except LockedError:
        return Finding("locks", OK, f"{name} is shared, and its locks hold.")
    except OSError as error:
        fault = error.strerror or str(error)
    remedy = "Use a folder that all nodes share, with POSIX locks: on Lustre, mounted with `flock`."
    return Finding("locks", FAILED, f"{name}, {file.parent}, cannot be locked ({fault}). {remedy}")


def _wandb() -> Finding:
    import wandb

    mode = wandb.setup().settings.mode
    if mode in OFFLINE_MODES:
        return Finding("W&B", OK, f"its mode is {mode}, so the service was not tried.")
    if trouble := wandb_trouble():
        remedy = "Runs will log offline; send their logs from a login node with `wandb sync`."
        return Finding("W&B", WARNING, f"{trouble}. {remedy}")
    return Finding("W&B", OK, "the service answers, and there is a login.")


def _torch(wants_gpu: bool) -> Finding:
    import torch

    from flowdro.training.devices import choose_device, device_name
    from flowdro.training.distributed import own_device

    if wants_gpu and (trouble := gpu_trouble()):
        return Finding("torch", FAILED, trouble)
    try:
        device = own_device(choose_device("cuda" if wants_gpu else "cpu"))
        # These take cuDNN and cuBLAS, forwards and backwards.
        network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Linear(6, 2)).to(device)
        loss = network(torch.ones(4, 3, 8, 8, device=device)).sum()
        loss.backward()
        loss.item()
    except (InputError, RuntimeError) as error:
        remedy = "Check nvidia-smi there, and any CUDA modules that the cluster's `setup` loads."
        return Finding("torch", FAILED, f"{str(error).partition('.')[0].splitlines()[0]}. {remedy}")
    return Finding("torch", OK, f"{torch.__version__} computes on {device_name(device)}.")


def _ranks(cluster: ClusterConfig, on_gpus: bool) -> Finding:
    if cluster.processes == 1 and cluster.scheduler == "slurm":
        return Finding("ranks", OK, "a task has one process, so there is no other to reach.")
    # On one machine, --trainer.devices may start several processes even without GPUs.
    on_gpus, size = on_gpus and cluster.processes > 1, max(cluster.processes, 2)
    trainer = TrainerConfig("cuda" if on_gpus else "cpu", devices=size)
    try:
        with DDPLauncher(trainer, MEETING_SECONDS) as ranks:
            if ranks.is_rank_zero:
                with ranks.rank_zero(trainer, _add_up) as runner:
                    _add_up(runner)
            else:
                ranks.other_rank()
    except (InputError, RuntimeError) as error:
        return Finding("ranks", FAILED, " ".join(str(error).split()))
    backend = "NCCL" if on_gpus else "gloo"
    return Finding("ranks", OK, f"{size} processes reach one another by {backend}.")


def _add_up(runner: "FitRunner") -> None:
    import torch

    try:
        total = torch.ones(1 << 18, device=runner.device)
        torch.distributed.all_reduce(total)
        fault = None if (total == runner.distributed.size).all() else "it came out wrong"
    except RuntimeError as error:
        fault = str(error)
    if fault:
        raise RunError(
            f"a sum over the ranks failed ({fault}). In the cluster's `setup`, set "
            "NCCL_SOCKET_IFNAME, or NCCL_P2P_DISABLE=1; NCCL_DEBUG=INFO shows more."
        )
