"""Streaming a few columns of scored posts, from files or a frame."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from copy import copy
from itertools import pairwise
from typing import Any, NamedTuple, Self

import polars as pl

from manyviews_score.answers.origins import Origins, scored_files
from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, naming_question
from manyviews_score.format.labels import Label, label_key, named_labels, positive_keys
from manyviews_score.format.naming import choose_questions, column_prefix
from manyviews_score.io.columns import as_text, find_column, literal_name, require_column, with_literal_names
from manyviews_score.io.nested import as_frame, frame_with_nested
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import SourceFile, wrap_file_errors
from manyviews_score.io.tables import TableFile, read_whole
from manyviews_score.options import Names, TableFormat, is_location

Positive = Label | list[Label] | None
READ = "ok", "truncated"  # the statuses of the posts that the model read
_WINDOW_ROWS = 262_144
_WINDOW_CELLS = 2**25  # many questions and groups make a window shorter
_SEVERAL = 2  # `score --question` may write just one of a model's questions, which keeps its prefix


def small_table(given: Any, form: TableFormat, needs: Needs) -> pl.DataFrame:
    table = read_whole(given, form.for_second_table(), needs) if is_location(given) else as_frame(given)
    return with_literal_names(table)


def _window_rows(columns: Sequence[str]) -> int:
    return min(_WINDOW_ROWS, _WINDOW_CELLS // len(columns))


class Window(NamedTuple):
    columns: pl.DataFrame
    status: pl.Series
    file: int  # its place among the files
    start: int  # its first row's place among the rows of all files

    def column(self, name: str) -> pl.Series:
        """For a column that the user names."""
        return self.columns[name].alias(literal_name(name))

    @property
    def is_read(self) -> pl.Series:
        return self.status.is_in(READ).fill_null(False)


def _classes(columns: Sequence[str], prefix: str) -> list[str]:
    """Empty for two classes, where only the positive one has a column."""
    start = f"{prefix}probability_"
    has_one_column = f"{prefix}probability" in columns
    return [] if has_one_column else [name.removeprefix(start) for name in columns if name.startswith(start)]


def _has_scores(columns: Sequence[str], prefix: str) -> bool:
    return f"{prefix}prediction" in columns and any(
        name.startswith(f"{prefix}probability") for name in columns
    )


def _question_names(columns: Sequence[str], prefix: str) -> list[str]:
    """From the columns of a model that has several."""
    if _has_scores(columns, prefix) or f"{prefix}status" not in columns:
        return []
    matches = filter(None, (re.fullmatch(f"({re.escape(prefix)}(.+)_)prediction", name) for name in columns))
    neighbours = set(pairwise(columns))
    return [
        question
        for start, question in (match.groups() for match in matches)
        # Columns that end in a status of their own are another model's, which was scored with a --prefix.
        if _has_scores(columns, start) and (f"{start}disagreement", f"{start}status") not in neighbours
    ]


class Scored:
    """The scores of one question. Of several, `asking` gives each one's."""

    def __init__(self, given: Any, form: TableFormat, prefix: str) -> None:
        self._given, self._form, self._status = given, form, f"{prefix}status"
        self.files = scored_files(given) if is_location(given) else []
        self.origins = Origins()
        self._rows: int | None = None
        self.columns = self._first_columns()
        self.questions = _question_names(self.columns, prefix)  # none, from a model that has just one
        self._prefixes = {name: prefix + column_prefix(name, _SEVERAL) for name in self.questions}
        self._among_several = False  # of the questions that were asked for
        self.question = self.questions[-1] if self.questions else None
        self.prefix = self._prefixes[self.question] if self.question else prefix
        stem = f"{self.prefix}probability"
        if stem not in self.columns and len(self.classes) < 2:
            raise ManyviewsError(
                f"These are not scored posts: there is no {stem!r} among {listing(self.columns)}. "
                "Run `score` first, or pass the --prefix that it had."
            )
        # A sample's key holds this score, whichever questions it is for, to show that posts were rescored.
        self.last_probability = stem + (f"_{self.classes[-1]}" if self.classes else "")

    def asking(self, wanted: Names | None) -> list[Self]:
        """The scores of each of those questions. By default, of all."""
        if not self.questions:
            if wanted:
                raise ManyviewsError(
                    "--question does not apply: these scores are of a model with one question."
                )
            return [self]
        views, places = [], choose_questions(self.questions, wanted)
        for place in places:
            views.append(view := copy(self))
            view._among_several = len(places) > 1
            view.question, view.prefix = self.questions[place], self._prefixes[self.questions[place]]
        return views

    @property
    def classes(self) -> list[str]:
        return _classes(self.columns, self.prefix)

    def _first_columns(self) -> list[str]:
        if not self.files:
            return as_frame(self._given.head(0) if hasattr(self._given, "head") else self._given).columns
        for file in self.files:
            table = TableFile(file, self._form, Needs(self._status, keeps_all=False))
            if (window := next(table.windows(1))).num_columns:
                return table.known_columns(window)
        return []

    def naming_errors(self, advice: str = "") -> AbstractContextManager[None]:
        return naming_question(self.question or "", self._among_several, advice)

    def suffixes(self, positive: Positive) -> list[str]:
        """The endings of the columns whose sum is the probability of the positive class."""
        if not self.classes:
            return [""]
        if positive is None:
            raise ManyviewsError(
                f"Which of the classes {listing(self.classes)} count? Name them with --positive."
            )
        chosen = positive_keys(list(map(label_key, self.classes)), positive)
        return [f"_{name}" for name in self.classes if label_key(name) in chosen]

    def perspectives(self) -> list[str]:
        """From the p_* columns after `probability`. Any before it were copied from the input."""
        start = f"{self.prefix}p_"
        suffix = f"_{self.classes[0]}" if self.classes else ""
        later = self.columns[self.columns.index(f"{self.prefix}probability{suffix}") :]
        matching = [name for name in later if name.startswith(start) and name.endswith(suffix)]
        return [name.removeprefix(start).removesuffix(suffix) for name in matching]

    def _slices_of_frame(self, names: list[str], advice: str) -> Iterator[pl.DataFrame]:
        frame = frame_with_nested(as_frame(self._given, names), names)
        known = [*frame.columns, *(name for name in self.columns if not find_column(frame.columns, name))]
        named = pl.DataFrame({name: frame[require_column(known, name, advice)] for name in names})
        return named.iter_slices(_window_rows(names))

    def _slices_of_file(self, file: SourceFile, names: list[str], advice: str) -> Iterator[pl.DataFrame]:
        table = TableFile(file, self._form, Needs(self._status, kept=names, keeps_all=False))
        rows = 0
        metadata: dict[bytes, bytes] = {}
        for window in table.windows(_window_rows(names)):
            metadata = window.schema.metadata or {}
            self.origins.note_metadata(file, metadata)
            if len(window):
                rows += len(window)
                yield table.frame(window, names, advice)
        if b"manyviews.bundle_id" not in metadata:
            self.origins.check_ledger(file, rows)

    def texts_at(self, rows: Array, column: str) -> pl.DataFrame:
        """Each of those rows, and its `text`."""
        found = [pl.DataFrame(schema={"row": pl.Int64, "text": pl.String})]
        for window in self.windows([], [column], "Every scored file needs the posts' text."):
            in_window = rows[(window.start <= rows) & (rows < window.start + len(window.columns))]
            # Through Python strings, since a slice of a column would keep its whole window in memory.
            texts = as_text(window.column(column).gather(in_window - window.start)).to_list()
            found.append(pl.DataFrame({"row": in_window, "text": texts}, found[0].schema))
        return pl.concat(found)

    def windows(self, numbers: Sequence[str], others: Sequence[str], advice: str) -> Iterator[Window]:
        """Those columns of every row, in the same order each time."""
        status, start = self._status, 0
        names = list(dict.fromkeys([status, *numbers, *others]))
        sources = [self._slices_of_file(file, names, advice) for file in self.files]
        for file, frames in enumerate(sources or [self._slices_of_frame(names, advice)]):
            for frame in frames:
                with wrap_file_errors("The scores are not numbers"):
                    texts = (name for name in numbers if not frame[name].dtype.is_float())
                    typed = frame.cast(dict.fromkeys(texts, pl.Float64))
                yield Window(typed, as_text(frame[status]), file, start)
                start += len(frame)
        if self._rows not in (None, start):
            raise ManyviewsError("The scored posts changed while they were being read. Run this again.")
        self._rows = start


def positive_of_each(questions: Sequence[Scored], positive: Positive) -> dict[Scored, Positive]:
    """Of several questions, each takes the names in --positive that are among its own classes."""
    if len(questions) == 1 or positive is None:
        return dict.fromkeys(questions, positive)
    keys = {each: list(map(label_key, each.classes)) for each in questions}
    all_keys = [key for of_one in keys.values() for key in of_one]
    names = named_labels(all_keys, positive)
    if unknown := [name for name in names if label_key(name) not in all_keys]:
        raise ManyviewsError(
            f"--positive names {listing(unknown)}, which is no class of a question that has more than two. "
            "For a question of two, pick it with --question."
        )
    return {each: [name for name in names if label_key(name) in keys[each]] or None for each in questions}
