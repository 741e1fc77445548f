"""Fixed features of whole data sets, computed once and shared through a cache."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from torch import nn

from flowdro.base.files import atomic_path
from flowdro.base.locks import lock
from flowdro.datamodules.core.iteration import in_order, labels
from flowdro.datamodules.core.samples import Samples, TensorSamples
from flowdro.models.backends import in_float32
from flowdro.models.features import feature_extractor

# Raise this when the same name would give other features.
RECIPE_VERSION = 2
BATCH_SIZE = 64


def cached_features(name: str, samples: Samples, cache: Path, device: torch.device) -> Samples:
    """The samples' features, as float16 on disk. Processes that need the same wait for one."""
    shape = samples[0][0].shape
    digest = hashlib.sha256(f"{RECIPE_VERSION} {name} {shape}".encode())
    for indices in samples.chunks():
        digest.update(samples.stored(indices)[0].cpu().numpy().tobytes())
    # Features tell as much as the images do.
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = cache / f"{digest.hexdigest()[:24]}.npy"
    with lock(path.with_suffix(".lock"), wait=True):
        if not _is_whole(path):
            with atomic_path(path) as partial:
                _write(feature_extractor(name, shape).to(device), samples, partial, device)
    return TensorSamples(torch.from_numpy(np.load(path, mmap_mode="c")), labels(samples))


@torch.no_grad()
@in_float32()
def _write(extractor: nn.Module, samples: Samples, path: Path, device: torch.device) -> None:
    shape = (len(samples), *extractor(samples[0][0][None].to(device)).shape[1:])
    with path.open("wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for _, x, _ in in_order(samples, BATCH_SIZE, device):
            file.write(extractor(x).cpu().numpy().astype("<f2").tobytes())


def _is_whole(path: Path) -> bool:
    try:
        np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True
