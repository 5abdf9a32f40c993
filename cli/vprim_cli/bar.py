"""One progress bar on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from vprim.progress import Progress


class _Bar(Progress):
    def __init__(self, bars: rich.progress.Progress, title: str) -> None:
        self._bars, self._task = bars, bars.add_task(title, total=None)

    def advance(self, done: int, total: int) -> None:
        self._bars.update(self._task, completed=done, total=total)


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    console = Console(stderr=True)
    with rich.progress.Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        yield _Bar(bars, title)
