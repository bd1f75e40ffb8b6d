"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    title: str, *, enabled: bool = True, always: bool = False
) -> Iterator[Callable[[float], None]]:
    """Yields a function of the share done. It shows only on a terminal, unless `always`."""
    if not enabled:
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=not always, disable=not (always or console.is_terminal)
    ) as progress:
        task = progress.add_task(title, total=1.0)
        yield lambda share: progress.update(task, completed=share)
