"""The exceptions for mistakes that a user can fix, and the log for every other message."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

log = logging.getLogger("manyviews")


class ManyviewsError(Exception):
    """Something the user can fix. The message names the cause."""


class BadFileError(ManyviewsError):
    """A fault of one file, which need not stop a job's other files."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ManyviewsError(
            f"This needs the '{extra}' extra ({error.name} is not installed). "
            f"In the manyviews checkout, run: pip install '.[{extra}]'"
        ) from error


def listing(values: Iterable[object], limit: int = 20) -> str:
    """Quote the first few values for a message."""
    shown = [repr(value)[:100] for value in islice(values, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")


class LeaseLostError(OSError):
    """The job no longer holds its output, so it must stop at once."""
