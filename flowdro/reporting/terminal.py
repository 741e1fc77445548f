"""Progress bars and the summary, in a terminal or a log file."""

from collections.abc import Mapping
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table

from flowdro.base.progress import ProgressListener
from flowdro.reporting.answer import Answer
from flowdro.reporting.summary import Summary

_SHOWN_READINGS = ("loss", "risk", "w2", "accuracy")


class ProgressBars(ProgressListener):
    """A bar for the current stage, and a line for each finished one, on standard error."""

    def __init__(self) -> None:
        self.progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.fields[readings]}", markup=False),
            console=Console(stderr=True, markup=False, highlight=False),
            transient=True,
            refresh_per_second=4,
        )
        self.tasks: dict[str, TaskID] = {}

    def __enter__(self) -> Self:
        if self.progress.console.is_terminal:
            self.progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.progress.console.is_terminal:
            self.progress.stop()

    def begin(self, stage: str, total: int | None = None) -> None:
        if stage not in self.tasks:
            self.tasks[stage] = self.progress.add_task(stage, total=total, readings="")
        self.progress.update(self.tasks[stage], total=total, completed=0)

    def advance(self, stage: str, step: int, readings: Mapping[str, float] | None = None) -> None:
        readings = readings or {}
        shown = [f"{name} {readings[name]:.3g}" for name in _SHOWN_READINGS if name in readings]
        self.progress.update(self.tasks[stage], completed=step, readings="  ".join(shown))

    def end(self, stage: str) -> None:
        identifier = self.tasks.pop(stage)
        task = next(task for task in self.progress.tasks if task.id == identifier)
        self.progress.remove_task(identifier)
        line = f"{stage:<28}{task.elapsed or 0:7.1f} s  {task.fields['readings']}"
        self.progress.console.print(line.rstrip(), style="dim", soft_wrap=True)


def show(summary: Summary) -> None:
    """Print a summary on standard output. Users' text is never read as markup."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        # A file has no edge, and a folded cell could not be searched for.
        console.width = 1000
    if summary.text:
        print(summary.text, end="\n\n")
    if summary.answer is not None:
        _show_answer(console, summary, summary.answer)
    for title, rows in {"": summary.rows, **summary.tables}.items():
        if rows:
            table = Table(box=box.SIMPLE_HEAD, title=title or None, title_justify="left")
            for index, name in enumerate(rows[0]):
                table.add_column(name, justify="right" if index else "left", overflow="fold")
            for row in rows:
                table.add_row(*row.values())
            console.print(table)
    if summary.headline and summary.answer is None:
        console.print(summary.headline, style="bold", soft_wrap=True)
    for note in summary.notes:
        console.print(f"- {note}", soft_wrap=True)
    if summary.footer:
        console.print(summary.footer, soft_wrap=True)


def _show_answer(console: Console, summary: Summary, answer: Answer) -> None:
    console.print(summary.headline, style="bold", soft_wrap=True, end="\n\n")
    ladder = Table.grid(padding=(0, 2))
    ladder.add_column(no_wrap=True)
    ladder.add_column(justify="right", style="bold", no_wrap=True)
    ladder.add_column(style="dim", no_wrap=True)
    ladder.add_column(overflow="fold")
    for step in answer.steps:
        ladder.add_row(step.title, answer.written(step), answer.margin(step), step.description)
    console.print(ladder)
    if summary.verdict is not None:
        style = "bold green" if summary.verdict.passed else "bold red"
        console.print(f"\n{summary.verdict.text}", style=style, soft_wrap=True)
