"""The folder of a released model. Nothing in it depends on the data but what its ε covers."""

from importlib import metadata
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import nn

from flowdro import storage
from flowdro.base.files import atomic_path, digest, write_text
from flowdro.base.imports import source_file
from flowdro.jobs.pareto.training_config import PrivateTrainingConfig
from flowdro.jobs.release.statement import statement
from flowdro.models.wrappers import unwrapped
from flowdro.privacy.pareto.space import Settings


def write_release(
    out: Path,
    config: PrivateTrainingConfig,
    network: nn.Module,
    arguments: Settings,
    preprocessing: dict[str, Any],
    privacy: dict[str, Any],
) -> None:
    """Write the `network`, which the config's model builds from these searched `arguments`."""
    # The guarantee goes first and returns last, so that it never stands beside other weights.
    for name in ("privacy.json", "privacy.md"):
        (out / name).unlink(missing_ok=True)
    model, spec = unwrapped(network), config.portable().model
    with atomic_path(out / "weights.safetensors") as partial:
        state = {name: t.cpu().contiguous().clone() for name, t in model.state_dict().items()}
        partial.write_bytes(save(state))
    code = spec and source_file(spec)
    own = code and {
        "spec": spec,
        "arguments": config.model_args | arguments,
        "sha256": digest(code),
    }
    inputs = preprocessing | {"model": str(model).splitlines(), "own_model": own}
    storage.RELEASE.write_json(out / "preprocessing.json", inputs)

    hashes = {name: digest(out / name) for name in ("weights.safetensors", "preprocessing.json")}
    hashes |= {"schema": digest(config.files()["schema"])} if config.schema else {}
    accountant = f"dp-accounting {metadata.version('dp-accounting')}"
    privacy = privacy | {"accountant_version": accountant, "sha256": hashes}
    write_text(out / "privacy.md", statement(privacy))
    storage.RELEASE.write_json(out / "privacy.json", privacy)
