"""Progress bars and messages on standard error, and tables on standard output."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ctxdask.commands import cell_text
from ctxdask.runtime.watching import Watcher, watched_by

Result = TypeVar("Result")


class _Terminal(Watcher):
    """A bar for the running stage. Where standard error is a file, a line for each stage instead."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._bars: Progress | None = None
        self._task = TaskID(0)

    def stage(self, name: str, work: Callable[[], Result]) -> Result:
        if self._bars is not None:
            return work()
        if not self._console.is_terminal:
            self._console.print(f"{name}...")
            return work()
        columns = (
            TextColumn("{task.description:<22}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        try:
            with Progress(*columns, console=self._console, refresh_per_second=4) as self._bars:
                self._task = self._bars.add_task(name, total=None)
                result = work()
                total = self._bars.tasks[0].total or 1
                self._bars.update(self._task, description=name, total=total, completed=total)
                return result
        finally:
            self._bars = None

    def progress(self, task: str, done: int, total: int) -> None:
        if self._bars is not None:
            self._bars.tasks[0].finished_time = None
            self._bars.update(self._task, description=task, completed=done, total=total)


class _Messages(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(Text(record.getMessage(), "yellow" if record.levelno > logging.INFO else ""))


def on_terminal() -> AbstractContextManager[None]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    return watched_by(_Terminal(console), _Messages(console))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Cells are plain text, never markup."""
    listed = [list(row) for row in rows]
    table = Table(
        title=Text(title) if title else None, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for place, name in enumerate(header):
        textual = any(isinstance(row[place], str) for row in listed)
        table.add_column(Text(name), justify="left" if textual else "right", overflow="fold")
    for row in listed:
        table.add_row(*(Text(cell_text(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=1000)).print(table)
