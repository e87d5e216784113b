"""The logger and progress bars. Both write to stderr; stdout is reserved for results."""

import logging
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.progress import track

log = logging.getLogger("sessionrank")
is_worker_process = False  # workers share one terminal, where their progress bars would overlap


def track_progress[T](steps: Sequence[T], title: str) -> Iterator[T]:
    """Yield `steps`, with a progress bar if stderr is a terminal or a notebook."""
    console = Console(stderr=True, markup=False)
    is_visible = (console.is_terminal or console.is_jupyter) and not is_worker_process
    yield from track(steps, title, console=console, transient=True, disable=not is_visible)
