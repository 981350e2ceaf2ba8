"""Progress of long loops: a bar for a person at a terminal, and a line now and then in a log."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator

from rich import progress
from rich.console import Console

from manyviews_score.errors import log

WORKER_NAME = "manyviews-fit"
_LOG_SECONDS = 30


def is_worker() -> bool:
    """Whether this thread is one of several that fit side by side."""
    return threading.current_thread().name.startswith(WORKER_NAME)


def _logged[T](steps: Iterable[T], description: str, total: int) -> Iterator[T]:
    started = shown = time.monotonic()
    for done, step in enumerate(steps, 1):
        yield step
        if (now := time.monotonic()) - shown >= _LOG_SECONDS and done < total:
            shown, left = now, (now - started) * (total - done) / done
            log.info("%s: %.0f%%, about %.0f s left", description, 100 * done / total, left)


def track[T](steps: Iterable[T], description: str, total: int) -> Iterable[T]:
    if is_worker():  # the loop that started the workers reports for them
        return steps
    console = Console(stderr=True)
    if not (console.is_terminal and log.isEnabledFor(logging.INFO)):
        return _logged(steps, description, total)
    return progress.track(steps, description, total, console=console, transient=True)
