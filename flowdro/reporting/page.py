"""The report: one HTML page that needs no other file."""

import base64
import os
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from urllib.parse import quote

import jinja2

from flowdro.base.errors import InputError
from flowdro.base.files import write_text
from flowdro.reporting.summary import Summary, summarise
from flowdro.runs.folder import RunFolder


def write_report(run: RunFolder, path: Path | None = None) -> Path:
    """Render a run's report from its folder alone."""
    record, path = run.record, path or run.path / "report.html"
    try:
        pictures = [
            ((run.path / "figures" / f"{name}.png").read_bytes(), caption)
            for name, caption in record["figures"].items()
        ]
        summary = summarise(run)
        settings = (run.path / "config.yaml").read_text(encoding="utf-8")
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} is missing. Run again with --overwrite.") from error
    facts = {**record.get("facts", {}), "device": record["device"], **record["versions"]}
    facts |= {f"seconds, {name}": f"{value:.1f}" for name, value in record["seconds"].items()}
    title = f"flowdro {record['job']}: {run.path.resolve().name}"
    links = [
        (name, quote(os.path.relpath(run.path / page, path.parent)), headline)
        for name, page, headline in record.get("links", [])
    ]
    write_text(
        path, page_html(title, summary, pictures, record["glossary"], facts, settings, links)
    )
    return path


def page_html(
    title: str,
    summary: Summary,
    pictures: Sequence[tuple[bytes, str]],
    glossary: Mapping[str, str],
    facts: Mapping[str, str] | None = None,
    settings: str = "",
    links: Sequence[tuple[str, str, str]] = (),
) -> str:
    """A page with PNG `pictures` and their captions. All text is escaped.

    Args:
        links: Other reports, as (name, address, headline).
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("flowdro.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("report.html").render(
        title=title,
        summary=summary,
        pictures=[(base64.b64encode(png).decode(), caption) for png, caption in pictures],
        glossary={name: text for name, text in glossary.items() if _mentioned(name, summary)},
        facts=facts or {},
        settings=settings,
        links=links,
    )


def _mentioned(term: str, summary: Summary) -> bool:
    rows = chain(summary.rows, *summary.tables.values())
    return any(term in row or term in row.values() for row in rows)
