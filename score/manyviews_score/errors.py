"""The exceptions for mistakes that a user can fix, and the log for every other message."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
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


PICK_QUESTIONS = "--question picks those that it is meant for."


@contextmanager
def naming_question(name: str, among_several: bool = True, advice: str = "") -> Iterator[None]:
    """Say which of several questions an error is about."""
    try:
        yield
    except ManyviewsError as error:
        if not among_several:
            raise
        raise ManyviewsError(f"Question {name!r}: {error} {advice}".rstrip()) from error


def merged_notes(by_question: Mapping[str, Iterable[str]]) -> list[str]:
    """Each note once. One that is not about all the questions names its own."""
    names = defaultdict(list)
    for name, notes in by_question.items():
        for note in notes:
            names[note].append(name)

    def with_names(note: str, about: list[str]) -> str:
        others = [name for name in by_question if name not in about]
        if not others:
            return note
        subject = f"all but {listing(others)}" if 2 * len(others) < len(about) else listing(about)
        return f"For {subject}: {note}"

    return [with_names(note, about) for note, about in names.items()]


def listing(values: Iterable[object], limit: int = 20) -> str:
    """Quote the first few values for a message."""
    shown = [repr(value)[:100] for value in islice(values, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")


class LeaseLostError(OSError):
    """The job no longer holds its output, so it must stop at once."""
