"""What the benchmarks share: a parser, a preset's problem, the hardware's name, and verdicts."""

import argparse
import json
import platform
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from flowdro.attacks.result import AttackResult
from flowdro.base.files import write_text
from flowdro.base.places import data_dir
from flowdro.jobs.attack.config import AttackConfig
from flowdro.problem.allocation import nearest_within
from flowdro.settings.parsing import build_config, read_config

pd.set_option("display.width", 200, "display.max_columns", 20)

# With these a preset takes seconds.
QUICK = {
    "max_samples": 128,
    "certificate.seconds": 0,
    "pretrain.epochs": 4,
    "pretrain.width": 4,
    "pretrain.batch_size": 32,
    "flow.steps": 2,
    "flow.width": 8,
    "flow.batch_size": 16,
    "evaluation.steps": 2,
    "trainer.precision": "32-true",
    "trainer.compile": False,
}


def parser_for(doc: str) -> argparse.ArgumentParser:
    """A benchmark's parser, with the flag that all of them have."""
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    return parser


def preset(name: str, overrides: Mapping[str, object]) -> AttackConfig:
    """An attack preset, with some dotted keys overridden."""
    flags = {key: str(value) for key, value in overrides.items()}
    config = build_config(AttackConfig, read_config("attack", name), flags)
    config.check()
    return config


def read_adult() -> list[pd.DataFrame]:
    """UCI's training and test rows, from adult.data.gz and adult.test.gz among the data sets."""
    names = (
        "age workclass fnlwgt education education-num marital-status occupation relationship race "
        "sex capital-gain capital-loss hours-per-week native-country income"
    )
    options = {"names": names.split(), "skipinitialspace": True, "comment": "|"}
    parts = [pd.read_csv(data_dir() / f"adult/adult.{p}.gz", **options) for p in ("data", "test")]
    return [part.assign(income=part["income"].str.rstrip(".")) for part in parts]


def kept(path: Path, compute: Callable[[], Any]) -> Any:
    """What `compute` gives, from a JSON file if it has been computed before."""
    if not path.exists():
        write_text(path, json.dumps(compute()))
    return json.loads(path.read_text())


def hardware(device: torch.device) -> str:
    """The device and torch's version, to be quoted with every figure."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    name = found[1] if found else platform.processor()
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def verdict(
    claim: str, value: float, *, least: float | None = None, most: float | None = None
) -> None:
    """Print a measured figure beside its target."""
    met = (least is None or value >= least) and (most is None or value <= most)
    target = f"at least {least:g}" if least is not None else f"at most {most:g}"
    print(f"{'met   ' if met else 'MISSED'} {claim}: {value:.4g} ({target})", flush=True)


def harm(result: AttackResult, objective: str) -> float:
    """The mean that the objective maximises."""
    row = result.summary()
    return 1 - row["accuracy"] if objective == "error" else row["risk"]


def error_within(adversarial_costs: torch.Tensor, radius: float) -> float:
    """The share of the samples that the radius can move to their adversarial examples."""
    return nearest_within(adversarial_costs, radius).double().mean().item()
