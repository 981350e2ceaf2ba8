"""Progress bars for long loops, drawn only for a person at a terminal."""

import logging
from collections.abc import Iterable
from typing import TypeVar

from rich import progress
from rich.console import Console

from manyviews_score.errors import log

T = TypeVar("T")


def track(steps: Iterable[T], description: str, total: int) -> Iterable[T]:
    console = Console(stderr=True)
    if not (console.is_terminal and log.isEnabledFor(logging.INFO)):
        return steps
    return progress.track(steps, description, total, console=console, transient=True)
