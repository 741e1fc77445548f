"""Whether this build of torch suits the machine's GPUs and their driver, and if not, which does."""

import os
import shutil
import subprocess
import warnings
from importlib import metadata

# The first driver of each major version of CUDA.
_DRIVERS = {11: 450, 12: 525, 13: 580}
_QUERY = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]


def gpu_trouble() -> str | None:
    """Why torch cannot use the GPUs that this machine shows, with the remedy. None if it can.

    Without any GPU, torch is not imported.
    """
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen in ("", "-1") or not (chosen or shutil.which(_QUERY[0])):
        return None
    import torch

    with warnings.catch_warnings(action="ignore"):
        usable = torch.cuda.is_available()
        count = torch.cuda.device_count() if usable else 0
    if torch.version.hip and usable:
        return None
    # If CUDA starts then the driver will do, and nvidia-smi also lists GPUs that are not ours.
    gpus = map(torch.cuda.get_device_properties, range(count))
    listed = [(gpu.name, (gpu.major, gpu.minor), None) for gpu in gpus] if usable else _listed()
    for name, capability, driver in listed:
        if fault := mismatch(torch.version.cuda, name, capability, driver):
            return fault
    if usable:
        return None
    return (
        f"torch {torch.__version__} finds no usable GPU. Check that nvidia-smi works, and that "
        "CUDA_VISIBLE_DEVICES names GPUs that it lists."
    )


def mismatch(
    build: str | None, gpu: str, capability: tuple[int, ...], driver: int | None
) -> str | None:
    """Why PyTorch's published build for that version of CUDA fails there, with the remedy.

    Example:
        >>> mismatch("13.0", "H100", (9, 0), 580) is None
        True
        >>> print(mismatch("13.0", "V100", (7, 0), 580).partition(". ")[0])
        torch's build for CUDA 13.0 has no kernels for the V100 (compute capability 7.0)
    """
    version = tuple(map(int, build.split("."))) if build else ()
    new_gpu, old_gpu = capability >= (10, 0), capability < (7, 5)
    if not version:
        fault = f"this build of torch has no CUDA for the {gpu}"
    elif (old_gpu and version >= (13, 0)) or (new_gpu and version < (12, 8)):
        fault = (
            f"torch's build for CUDA {build} has no kernels for the {gpu} "
            f"(compute capability {capability[0]}.{capability[1]})"
        )
    elif driver is not None and driver < _DRIVERS.get(version[0], 0):
        least = _DRIVERS[version[0]]
        fault = f"torch's build for CUDA {build} needs driver {least}, and this one is {driver}"
    else:
        return None
    major = 13 if new_gpu else 12
    update = f"Have the driver updated to {_DRIVERS[major]} or later. "
    index = f"https://download.pytorch.org/whl/{'cu130' if new_gpu else 'cu126'}"
    release = metadata.version("torch").partition("+")[0]
    return (
        f"{fault}. {update if driver is not None and driver < _DRIVERS[major] else ''}"
        f"Install a build that suits it: pip install --force-reinstall torch=={release} "
        f"torchvision --index-url {index}"
    )


def _listed() -> list[tuple[str, tuple[int, ...], int | None]]:
    """Each GPU's name, compute capability and driver, as far as nvidia-smi tells them."""
    try:
        text = subprocess.run(_QUERY, capture_output=True, text=True, timeout=30, check=True).stdout
        gpus: list[tuple[str, tuple[int, ...], int | None]] = []
        for line in text.splitlines():
            name, capability, driver = line.rsplit(", ", 2)
            gpus.append((name, tuple(map(int, capability.split("."))), int(driver.split(".")[0])))
        return gpus
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
