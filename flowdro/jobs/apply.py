"""`flowdro apply`: move new data with a flow that a run has learned."""

from dataclasses import dataclass
from pathlib import Path

from flowdro.base.errors import InputError
from flowdro.base.watching import Watcher
from flowdro.runs.folder import RunFolder
from flowdro.runs.summary import Summary, figure


@dataclass
class ApplyConfig:
    """Move new data with a learned flow, and write it in its own layout and units.

    Attributes:
        run: A run folder, or a saved flow.
        data: An .npz file, a table or a folder of images, like the data that the flow learned on.
        out: Where to write the moved data.
        radius: Which of the run's radii to use, if it has several.
        overwrite: Replace the file `out` if it exists.
    """

    run: str | None = None
    data: str | None = None
    out: str | None = None
    radius: float | None = None
    overwrite: bool = False


def apply(config: ApplyConfig, watcher: Watcher) -> Summary:
    """Write the moved data, and say how far it moved."""
    if config.run is None or config.data is None or config.out is None:
        raise InputError("give a run, the data and the output: apply RUN --data IN --out OUT.")
    source, out = Path(config.data).expanduser(), Path(config.out).expanduser()
    file = _flow_file(Path(config.run).expanduser(), config.radius)
    if out.exists() and not config.overwrite:
        raise InputError(f"{out} exists. Choose another --out, or pass --overwrite to replace it.")

    watcher.begin("moving")
    from torch import Tensor

    from flowdro.api.worst import load
    from flowdro.datamodules.rewrite import rewrite

    worst, costs = load(file), []
    if config.radius not in (None, worst.radius):
        raise InputError(
            f"{file} was not learned for radius {config.radius:g}. Leave --radius out."
        )

    def move(x: Tensor, y: Tensor | None) -> Tensor:
        moved, domain = worst(x, y), worst._flow.domain
        costs.append(domain.cost(x.to(domain.scale), moved.to(domain.scale)).sum().item())
        return moved

    written = rewrite(source, out, worst._origin.schema, move, needs_labels=worst.conditioned)
    watcher.end("moving")
    w2 = figure((sum(costs) / written.count) ** 0.5)
    # Missing cells stay missing, so the file may lie a little nearer than the flow's output.
    headline = f"Moved {written.count:,} samples by a W2 distance of at most {w2}."
    return Summary(headline, notes=written.notes, footer=f"Written to {out}")


def _flow_file(path: Path, radius: float | None) -> Path:
    if path.is_file():
        return path
    flows: dict[str, float | None] = RunFolder.finished(path).record.get("flows", {})
    fitting = [name for name in flows if radius in (None, flows[name])]
    if len(fitting) == 1:
        return path / fitting[0]
    if radii := ", ".join(f"{each:g}" for each in flows.values() if each is not None):
        raise InputError(f"the run in {path} has flows for the radii {radii}. Pick one: --radius.")
    raise InputError(f"the run in {path} has no flow that was learned for a radius.")
