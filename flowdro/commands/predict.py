"""`flowdro predict`: predict for new data with a released model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from flowdro.base.errors import InputError
from flowdro.base.files import make_writable, write_text
from flowdro.base.progress import ProgressListener
from flowdro.base.text import as_text, counted
from flowdro.reporting.summary import Summary


@dataclass
class PredictConfig:
    """Write each record's prediction, from a model that `tune` or `release` wrote.

    Attributes:
        release: The model's folder.
        data: A table, an .npz file or a folder of images, like the training data.
        out: The CSV file to write.
        model: Your own network as file.py:name, if its code has moved or changed.
        model_args: Arguments for it, beside those that the folder records.
        encoding: That of a table, if it is not the training data's.
        delimiter: Likewise, what separates its cells.
        decimal: Likewise, its decimal mark.
        accelerator: Where a network and its features run. `auto` takes a GPU if there is one.
    """

    release: str | None = None
    data: str | None = None
    out: str | None = None
    model: str | None = None
    model_args: dict[str, Any] = field(default_factory=dict)
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"


def predict(config: PredictConfig, listener: ProgressListener) -> Summary:
    """Check the paths, predict, and write."""
    if config.release is None or config.data is None or config.out is None:
        raise InputError("give a model, data and a file: predict RELEASE --data a.csv --out b.csv.")
    folder, data, out = (Path(p).expanduser() for p in (config.release, config.data, config.out))
    if out.is_dir() or (out.exists() and data.exists() and out.samefile(data)):
        raise InputError(f"--out would write over {out}. Name a new CSV file.")
    if out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"ε does not cover predictions. Choose an --out outside {folder}.")

    import pandas as pd

    from flowdro.api.released import opened

    def own(arguments: dict[str, Any]) -> Any:
        from flowdro.models.loading.user import load_model

        return load_model(config.model or "", arguments | config.model_args, None)

    released = opened(folder, own if config.model else None, config.accelerator)
    outputs, inputs = released.outputs(
        data, encoding=config.encoding, delimiter=config.delimiter, decimal=config.decimal
    )
    make_writable(out.parent, "Choose another --out.")
    columns = inputs.names | {"prediction": released.decided(outputs)}
    table = pd.DataFrame(columns).astype(str).map(as_text)
    if released.classes:
        table[[f"probability_{name}" for name in released.classes]] = outputs
    write_text(out, table.to_csv(index=False, lineterminator="\n"))
    headline = f"Predicted for {counted(len(table), 'record')}."
    return Summary(headline, notes=inputs.notes, footer=f"Written to {out}")
