"""The progress bar, on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from assay.runner.ranks import CURRENT


@contextmanager
def progress_bar(title: str, total: int, done: int, shown: bool | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar by a number of images. With `shown` None, only a terminal sees it.

    In a distributed job only the first rank has a bar, and its progress is multiplied by the number of ranks. Each
    advance also checks whether another rank has failed.
    """
    ranks = CURRENT.get()
    with _bar(title, total, done, shown if ranks.rank == 0 else False) as advance:

        def advanced(images: float) -> None:
            advance(images * ranks.size)
            ranks.check()

        yield advanced


@contextmanager
def _bar(title: str, total: int, done: int, shown: bool | None) -> Iterator[Callable[[float], None]]:
    console = Console(stderr=True)
    if not (console.is_terminal if shown is None else shown):
        yield lambda images: None
        return
    columns = (
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,.0f} of {task.total:,} images"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, completed=done)
        yield lambda images: bar.advance(task, images)
        bar.update(task, completed=round(bar.tasks[0].completed))  # Fractions of images add up to slightly less.
