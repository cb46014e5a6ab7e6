"""Showing what a long job is doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

type Advance = Callable[[str, float], None]


@contextmanager
def progress_bar(total: float, verbose: bool) -> Iterator[Advance]:
    """Yield a function that takes the name of the work now starting and how much is done."""
    console = Console(stderr=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    shown = verbose and (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, transient=True, disable=not shown) as bar:
        task = bar.add_task("Starting", total=total)
        yield lambda name, done: bar.update(task, description=name, completed=done)
