"""`flowdro check`: how `tune` would read the data, for its owner's eyes only."""

from dataclasses import dataclass, field

from flowdro.base.errors import InputError
from flowdro.base.progress import ProgressListener
from flowdro.datamodules.core.options import LoaderConfig
from flowdro.reporting.summary import Summary

NOT_PRIVATE = (
    "This output is not private: it shows rows and exact counts, so do not publish it. Use it to "
    "correct mistakes. A range or a category that you copy from it into the schema lies outside ε."
)


@dataclass
class CheckConfig:
    """Compare a public schema with the private data. The output is not private.

    Attributes:
        data: A table, an .npz file or a folder of images.
        label: The label's column or array.
        schema: The YAML file that `tune` is to get.
        person: The column or the array that names each row's person.
    """

    data: str | None = None
    label: str | None = None
    schema: str | None = None
    person: str | None = None
    loader: LoaderConfig = field(default_factory=LoaderConfig)


def check(config: CheckConfig, listener: ProgressListener) -> Summary:
    """Read the rows as `tune` would, and say what it must keep to itself."""
    if config.data is None:
        raise InputError("give the data: check --data train.csv --label y --schema schema.yaml.")
    config.loader.check()

    from flowdro.privacy.inputs.comparison import compare
    from flowdro.privacy.inputs.records import Declared
    from flowdro.privacy.inputs.schema import declared_schema

    schema = declared_schema(config.schema, config.loader.classes)
    found = compare(config.data, Declared(schema, config.label, config.person, config.loader))
    fit = "Some values do not fit the schema" if found.misfits else "Every value fits the schema"
    headline = f"Not private. {fit}, and tune could use {found.usable:,} of {found.rows:,} rows."
    return Summary(headline, found.misfits, found.notes, NOT_PRIVATE)
