"""Finding columns in tables as people name them."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.names import name_key
from manyviews_score.options import PostColumns


def find_column(columns: Sequence[str], name: str) -> str | None:
    """The column with this name, ignoring case and spacing if none has it exactly."""
    if name in columns:
        return name
    matches = [column for column in columns if name_key(column) == name_key(name)]
    if len(matches) > 1:
        raise ManyviewsError(f"{name!r} could mean any of the columns {listing(matches)}. Name one exactly.")
    return matches[0] if matches else None


def root_column(columns: Sequence[str], path: str) -> str | None:
    """The column of that name, or else the one that a dotted path starts in."""
    names = path.split(".")
    starts = (".".join(names[:count]) for count in range(len(names), 0, -1))
    return next(filter(None, (find_column(columns, start) for start in starts)), None)


def require_column(columns: Sequence[str], name: str, advice: str) -> str:
    found = find_column(columns, name)
    if found is None:
        raise ManyviewsError(f"There is no column {name!r}; the columns are {listing(columns)}. {advice}")
    return found


def is_pattern(name: str) -> bool:
    """Whether Polars takes the name for a regular expression, as even the methods of a Series do."""
    return name.startswith("^") and name.endswith("$")


def literal_name(name: str) -> str:
    """A name that Polars takes literally. `find_column` ignores the space that it may gain."""
    return f"{name} " if is_pattern(name) else name


def with_literal_names(table: pl.DataFrame) -> pl.DataFrame:
    """For a table that is only read, and whose columns are found by `find_column`."""
    return table.rename(literal_name)


def post_columns(columns: Sequence[str], wanted: PostColumns, reads_context: bool) -> list[str]:
    """The text column, then the context column if it is to be read."""
    text = require_column(columns, wanted.text, "Name the posts' column with --text-column.")
    if not reads_context or wanted.no_context:
        return [text]
    advice = (
        "This model reads the message that each post answers: name its column with --context-column, "
        "or pass --no-context (no_context=True in Python) to score without it."
    )
    return [text, require_column(columns, wanted.context, advice)]


def is_words(column: pl.Series) -> bool:
    """Whether the column holds each post as a list of its words."""
    return column.dtype == pl.List(pl.String) and column.name.lower().endswith(("tokens", "words"))


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column
    if is_words(column):
        return column.list.join(" ")
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise ManyviewsError(
            f"Column {column.name!r} holds {column.dtype}, not text. A dotted path names a field in it."
        )
    try:
        return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)
    except pl.exceptions.PolarsError as error:
        raise ManyviewsError(f"Column {column.name!r} cannot be read as UTF-8 text: {error}") from error


def posts_frame(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Texts and, if there is a second column, contexts."""
    return pl.DataFrame(dict(zip(("text", "context"), map(as_text, columns), strict=False)))


def check_no_clash(kept: Sequence[str], added: Sequence[str]) -> None:
    if clashes := [name for name in added if name in kept]:
        raise ManyviewsError(
            f"The input already has the column(s) {listing(clashes)}. Pass --prefix to rename the scores."
        )


def distinct_rows(posts: pl.DataFrame) -> tuple[Array, Array]:
    """The index of each distinct row's first occurrence, and for every row its position among those."""
    first_row = posts.with_row_index().select(pl.col("index").first().over(posts.columns)).to_series()
    first, copies = np.unique(first_row.to_numpy(), return_inverse=True)
    return first, copies
