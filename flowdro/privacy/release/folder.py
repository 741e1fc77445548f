"""The folder of a released model, which holds its four files and nothing else."""

from collections.abc import Mapping
from pathlib import Path

from flowdro.base.errors import InputError
from flowdro.base.files import PARTIAL_PREFIX, atomic_path

# In the order of writing: the guarantee comes last, so that it never stands beside other weights.
FILES = ("weights.safetensors", "preprocessing.json", "privacy.md", "privacy.json")


def check_free(out: Path, overwrite: bool) -> None:
    """Refuse a folder that holds any other file, or a release that is not to be replaced."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a new folder for the release.")
    present = {path.name for path in out.glob("*") if not path.name.startswith(PARTIAL_PREFIX)}
    others = sorted(present - {*FILES})
    if others:
        raise InputError(
            f"the folder {out} holds {others[0]}, which ε does not cover, and which would be "
            "published with the model. Give a new or an empty folder."
        )
    if present and not overwrite:
        raise InputError(
            f"{out} holds a release. Choose another folder, or pass --overwrite. Either way, a "
            "second model from the same rows spends its ε again."
        )


def write_files(out: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """Write a release, whose `files` are by name."""
    check_free(out, overwrite)
    for path in [*(out / name for name in reversed(FILES)), *out.glob(f"{PARTIAL_PREFIX}*")]:
        path.unlink(missing_ok=True)
    for name in filter(files.__contains__, FILES):
        with atomic_path(out / name) as partial:
            partial.write_bytes(files[name])
