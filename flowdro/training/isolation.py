"""Keeping Lightning and our random numbers from leaving any trace in the caller's process."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LOGGERS = ("lightning", "lightning.pytorch", "lightning.fabric", "lightning_utilities")


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the CPU's and the device's generators, and put their states back afterwards."""
    states = random_states(device)
    try:
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            fresh = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(fresh, device)
        yield
    finally:
        set_random_states(states, device)


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """For a library call: seeded, and unaffected by the caller's inference mode or autocast."""
    with (
        seeded(seed, device),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        yield


def random_states(device: torch.device) -> dict[str, torch.Tensor]:
    """The states of the CPU's and the device's generators."""
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def set_random_states(states: dict[str, torch.Tensor], device: torch.device) -> None:
    """The inverse of `random_states`. A run may resume on another kind of device."""
    torch.set_rng_state(states["cpu"].cpu())
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type].cpu(), device)


@contextmanager
def contained() -> Iterator[None]:
    """Silence Lightning's advice, and undo what a Trainer does to the process."""
    levels = {name: logging.getLogger(name).level for name in _LOGGERS}
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    environment, benchmark = dict(os.environ), torch.backends.cudnn.benchmark
    try:
        for name in _LOGGERS:
            logging.getLogger(name).setLevel(logging.ERROR)
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        torch.backends.cudnn.benchmark = benchmark
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                if handler is not None:
                    signal.signal(number, handler)
