"""The rules for the columns of a table: read from the user, checked, described and suggested."""

import math
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import yaml

from flowdro.base.checks import check_choice
from flowdro.base.errors import InputError, unknown
from flowdro.base.text import counted, name_key
from flowdro.datamodules.core.labels import listed
from flowdro.datamodules.core.origins import extremes
from flowdro.datamodules.core.schema import Column, ColumnRule

_DIRECTIONS = {"up": 1, "down": -1, "both": 0}
_NUMERIC = ("low", "high", "integer", "direction", "scale")
_STAYS = {
    "category": "a category to the model",
    "constant": "constant",
    "date": "a date",
    "identifier": "an identifier",
}
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.]\d\d?[-/.]|[- ][^\W\d]{3,9}[- ])\d{4})([ T].*)?"
)


def with_rules(columns: Sequence[Column], rules: Mapping[Any, Any]) -> list[Column]:
    """The columns under rules such as `{"sex": "fixed", "age": {"direction": "up"}}`.

    A key of a rule replaces what was assumed for that key, and `free` all that was assumed.
    """
    ruled, places = list(columns), {name_key(c.name): at for at, c in enumerate(columns)}
    places |= {column.name: at for at, column in enumerate(columns)}
    named: set[int] = set()
    for name, written in rules.items():
        at = places.get(str(name), places.get(name_key(str(name))))
        if at is None:
            error = unknown("column", str(name), (column.name for column in columns))
            raise InputError(f"a rule names no feature: {error}")
        if at in named:
            raise InputError(f"the column {name!r} has two rules. Keep one.")
        named.add(at)
        try:
            ruled[at] = _ruled(columns[at], written)
        except InputError as error:
            raise InputError(f"the rule for {name!r}: {error}") from None
    if not any(column.may_change for column in ruled):
        reasons = listed(f"{column.name} {_in_words(column)}" for column in ruled)
        raise InputError(
            f"no column may change: {reasons}. Give more data, or a rule that frees a number or "
            "gives a category a cost."
        )
    return ruled


def check_rules(columns: Sequence[Column], values: np.ndarray, where: str) -> None:
    """Refuse rows, in their own units with NaN for a gap, that break a rule before any attack."""
    for column, own in zip(columns, values.T, strict=True):
        rule, (low, high) = column.rule, column.rule.ends
        # A fraction in a column that was taken for whole does no harm: it moves by whole steps.
        must_be_whole = rule.integer and "integer" not in column.assumed
        faults = {
            "low": (f"below its low of {low:.15g}", own < low),
            "high": (f"above its high of {high:.15g}", own > high),
            "integer": ("not whole", must_be_whole & (own % 1 > 0)),
        }
        for key, (fault, broken) in faults.items():
            if broken.any():
                remedy = "Widen the rule, or correct the data."
                if key in column.assumed:
                    remedy = (
                        "That limit was assumed from the run's data. Correct this data, or make "
                        f"the run with the rule {{{key}: null}} for the column in --columns."
                    )
                raise InputError(
                    f"{where} breaks the rule for {column.name!r} before any attack: "
                    f"{own[broken][0]:.15g} is {fault}. {remedy}"
                )


def describe_rules(columns: Sequence[Column]) -> pd.DataFrame:
    """A row for each feature, to show beside any figure that depends on it.

    Returns:
        Its name as `column`; its `rule` in words; the `unit`, which is the change that counts as
        a distance of 1, or NaN if it is no number that moves; and the `source` of both.
    """
    rows = [
        (c.name, _in_words(c), math.nan if c.frozen else c.rule.scale or c.std, _source(c))
        for c in columns
    ]
    return pd.DataFrame(rows, columns=["column", "rule", "unit", "source"])


def observed(columns: Sequence[Column], values: np.ndarray) -> dict[str, ColumnRule]:
    """The range of each numeric column in `values`, and whether all are whole."""
    whole = ~(values % 1 > 0).any(axis=0)
    return {
        column.name: ColumnRule(float(low), float(high), integer=bool(integer))
        for column, low, high, integer in zip(columns, *extremes([values]), whole, strict=True)
        if column.categories is None
    }


def suggested(columns: Sequence[Column], seen: Mapping[str, ColumnRule]) -> str:
    """A rules file that holds each numeric column to what was `seen` of it."""
    lines = [
        "# What the data showed. Copy this file, edit it, and give it as --columns.\n",
        "# A number also takes `direction: up` or `down`, and `scale`: the change that costs 1.\n",
        "# A category changes if it has a cost, as in {cost: 1.5}.\n",
    ]
    for column in columns:
        rule: Any = "fixed"
        if column.name in seen and not column.frozen:
            low, high = seen[column.name].ends
            rule = {"low": low, "high": high}
            if seen[column.name].integer:
                rule = {"low": int(low), "high": int(high), "integer": True}
        style = False if rule == "fixed" else None
        options: dict[str, Any] = {"allow_unicode": True, "sort_keys": False, "width": 9999}
        lines.append(yaml.safe_dump({column.name: rule}, default_flow_style=style, **options))
    return "".join(lines)


def _in_words(column: Column) -> str:
    rule = column.rule
    if rule.cost is not None:
        return f"changes category at a distance of {rule.cost:g}"
    if column.categories is not None:
        is_date = any(column.categories) and all(
            map(_DATE.fullmatch, filter(None, column.categories))
        )
        return "stays: a date" if is_date else "stays: a category"
    if column.frozen:
        reasons = [_STAYS[key] for key in column.assumed if key in _STAYS]
        return f"stays: {reasons[0]}" if reasons else "stays"
    return ", ".join(_limits_in_words(rule)) or "any number"


def _limits_in_words(rule: ColumnRule) -> Iterator[str]:
    if rule.integer and rule.ends == (0, 1):
        yield "0 or 1"
    else:
        if rule.integer:
            yield "whole"
        if rule.low is not None:
            yield f"at least {rule.low:.15g}"
        if rule.high is not None:
            yield f"at most {rule.high:.15g}"
    if rule.direction:
        yield "only up" if rule.direction > 0 else "only down"


def _source(column: Column) -> str:
    """Which parts of a column's rule and unit the user gave."""
    if column.frozen:
        is_assumed = column.assumed or (column.categories is not None and not column.may_change)
        return "assumed" if is_assumed else "given"
    source = "assumed"
    if column.given:
        source = "partly given" if column.assumed else "given"
    if column.outliers and column.rule.scale is None:
        source += f"; the unit leaves out {counted(column.outliers, 'outlier')}"
    return source


def _ruled(column: Column, written: Any) -> Column:
    if written == "fixed":
        return replace(column, frozen=True, rule=ColumnRule(), assumed=[])
    if written == "free":
        written = {"low": None, "high": None, "integer": False}
    if not isinstance(written, Mapping):
        raise InputError(
            f"it is {reprlib.repr(written)}. Give fixed, free, or keys as in {{low: 0, high: 9}}."
        )
    for key in written:
        check_choice("key", str(key), (*_NUMERIC, "cost"))
    if column.categories is not None and written.keys() & {*_NUMERIC}:
        raise InputError("the column holds categories, so it takes only a cost, or fixed.")
    if column.categories is None and "cost" in written:
        raise InputError("a cost is for categories. Give a scale, or set --loader.categorical.")

    # A constant column has no unit to move by, unless the rule gives one.
    reasons = {"date", "identifier", "constant"} if "scale" in written else {"date", "identifier"}
    frozen = column.frozen and not reasons.intersection(column.assumed)
    assumed = [key for key in column.assumed if key not in written and key not in reasons]
    inherited = {key: getattr(column.rule, key) for key in assumed if key in _NUMERIC}
    return replace(column, frozen=frozen, rule=_rule(inherited | dict(written)), assumed=assumed)


def _rule(written: Mapping[str, Any]) -> ColumnRule:
    direction, integer = str(written.get("direction", "both")), written.get("integer", False)
    check_choice("direction", direction, _DIRECTIONS)
    if not isinstance(integer, bool):
        raise InputError(f"integer is {integer!r}. Give true or false.")
    low, high, scale, cost = (_number(written, key) for key in ("low", "high", "scale", "cost"))
    if any(value is not None and not 0 < value < math.inf for value in (scale, cost)):
        raise InputError("a scale or a cost must be a finite number above 0.")
    low, high = (None if end is None or math.isinf(end) else end for end in (low, high))
    if integer and low is not None:
        low = float(math.ceil(low))
    if integer and high is not None:
        high = float(math.floor(high))
    if low is not None and high is not None and low > high:
        raise InputError("no value lies between its low and its high. Give the lower one first.")
    return ColumnRule(low, high, _DIRECTIONS[direction], integer, scale, cost)


def _number(written: Mapping[str, Any], key: str) -> float | None:
    value = written.get(key)
    if value is None:
        return None
    try:
        # YAML reads 1e5 as text.
        number = float(value) if isinstance(value, Real | str) and value is not True else math.nan
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise InputError(f"{key} is {value!r}. Give a number.")
    return number
