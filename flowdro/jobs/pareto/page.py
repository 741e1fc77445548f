"""A search's summary and report, which show the best settings and leave the trials to the CSV."""

from pathlib import Path

from flowdro.base.errors import InputError
from flowdro.runs.folder import RunFolder
from flowdro.runs.report import write_page
from flowdro.runs.summary import Summary


def summarise(run: RunFolder, footer: str = "") -> Summary:
    """What a finished search found."""
    return Summary(run.record["headline"], run.record["rows"], run.record["notes"], footer)


def write_report(run: RunFolder, path: Path | None = None) -> None:
    """Render the report from the run's folder alone."""
    record, pictures = run.record, []
    try:
        settings = (run.path / "config.yaml").read_text(encoding="utf-8")
        for name, caption in record["figures"].items():
            pictures.append(((run.path / "figures" / f"{name}.png").read_bytes(), caption))
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} is missing. Run again with --overwrite.") from error
    facts = record["facts"] | {"device": record["device"]} | record["versions"]
    title = f"flowdro pareto: {run.path.resolve().name}"
    page = path or run.path / "report.html"
    write_page(page, title, summarise(run), pictures, record["glossary"], facts, settings)
