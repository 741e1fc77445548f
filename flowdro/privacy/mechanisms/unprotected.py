"""The columns that no mechanism perturbs, which leave only if their owner names them."""

import json
from collections.abc import Collection

from flowdro.base.errors import InputError
from flowdro.base.text import name_key
from flowdro.datamodules.core.schema import Schema


def check_named(schema: Schema, named: Collection[str]) -> None:
    """Refuse a table with a column that would pass through as it is, and is not `named`."""
    allowed = {*map(name_key, named)}
    frozen = [column.name for column in schema.columns or () if column.frozen]
    unnamed = [name for name in frozen if name_key(name) not in allowed]
    if unnamed:
        raise InputError(
            f"no mechanism perturbs {', '.join(map(repr, unnamed))}, so each person's value would "
            "be released as it is, even one that nobody else has. Leave such columns out of the "
            "run with --loader.drop, or accept that with "
            f"--freeze '{json.dumps(frozen, ensure_ascii=False)}'."
        )
