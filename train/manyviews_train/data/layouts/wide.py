"""A row per post, with a column of labels per annotator, or of vote counts per class."""

import re
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.io.columns import as_text, find_column, require_column
from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.base import annotator_name, announce, report_dropped_rows, sole_label_name

MAX_VOTES = 20_000_000
_CLASS_WORDS = re.compile(
    "abus|anger|angry|bully|disgust|fear|harass|hate|homophob|insult|iron|joy|misogyn|neutral|obscen|offens|"
    "profan|racis|rude|sadness|sarcas|sexis|sexual|spam|surprise|threat|toxic|violen"
)
_NUMBERED_OR_A_PERSON = re.compile(r"\d|annotator|rater|coder|worker|judge", re.IGNORECASE)


def _matching(table: pl.DataFrame, patterns: list[str], option: str) -> pl.DataFrame:
    """The columns that match these glob patterns, ignoring case."""
    names: list[str] = []
    for pattern in patterns:
        matches = [name for name in table.columns if fnmatchcase(name.casefold(), pattern.casefold())]
        names += matches or [require_column(table.columns, pattern, f"Check {option}.")]
    names = list(dict.fromkeys(names))
    # A warning, since a pattern can easily match a gold label or a total by accident.
    log.warning("%s took %d column(s): %s", option, len(names), listing(names, 200))
    return table[names]


def _numbers(columns: pl.DataFrame) -> Array:
    return np.stack([as_text(column).cast(pl.Float64, strict=False).to_numpy() for column in columns], axis=1)


def _exclude_each_other(columns: pl.DataFrame) -> bool:
    """Whether the columns are negatively correlated, as vote counts or one-hot classes are.

    The variance of the row totals is the sum of the columns' variances plus their covariances. Annotators
    who agree even a little have positive covariances, so a total well below that sum rules them out.
    """
    cells = _numbers(columns)
    if not np.isfinite(cells).all():
        return False
    return bool(cells.sum(axis=1).var() < 0.5 * cells.var(axis=0).sum())


def _check_columns_are_annotators(columns: pl.DataFrame) -> None:
    """Refuses columns that look like one per class, by their names or by excluding each other."""
    if columns.width < 2 or all(map(_NUMBERED_OR_A_PERSON.search, columns.columns)):
        return
    words = {found[0] for name in columns.columns if (found := _CLASS_WORDS.search(name.casefold()))}
    if len(words) > 1 or _exclude_each_other(columns):
        raise ManyviewsError(
            f"{listing(columns.columns, 5)} look like a column per class, and --label-columns takes a column "
            "per annotator. For vote counts, use --count-columns. If they are multi-label, name each with "
            "--label-column. If they are annotators, number them: rater_1, rater_2."
        )


def column_per_annotator(table: pl.DataFrame, config: DataConfig) -> pl.DataFrame | None:
    if not config.label_columns:
        return None
    wide = _matching(table, config.label_columns, "--label-columns")
    _check_columns_are_annotators(wide)
    is_unjudged = wide.select(pl.all_horizontal(pl.all().is_null())).to_series()
    report_dropped_rows(int(is_unjudged.sum()), "judgement")
    label, annotator = sole_label_name(config, "A column per annotator"), annotator_name(config)
    index = [name for name in table.columns if name not in (*wide.columns, label, annotator)]
    long = table.unpivot(wide.columns, index=index, variable_name=annotator, value_name=label)
    return long.drop_nulls(label)


def _detect_count_columns(table: pl.DataFrame, config: DataConfig) -> pl.DataFrame | None:
    """Without a label column: the columns that do not describe the post, if they look like counts."""
    if config.label_names != ["label"] or find_column(table.columns, "label"):
        return None
    post_names = config.text_column, config.context_column or "context", config.id_column or "id", *config.by
    post_columns = {find_column(table.columns, name) for name in post_names}
    rest = table.drop(filter(None, post_columns))
    if rest.width < 2 or any(column.dtype.is_nested() for column in rest) or not _exclude_each_other(rest):
        return None
    numbers = _numbers(rest)
    are_whole = (numbers % 1 == 0).all()
    each_has_a_zero = (numbers == 0).any(axis=0).all()
    return rest if are_whole and each_has_a_zero else None


def _checked_counts(columns: pl.DataFrame) -> Array:
    """Vote counts shaped (rows, classes). A blank cell is zero."""
    is_blank = columns.select(pl.all().is_null()).to_numpy()
    counts = np.where(is_blank, 0, _numbers(columns))
    is_count = (counts >= 0) & (np.floor(counts) == counts)
    if not is_count.all():
        row, column = np.argwhere(~is_count)[0]
        raise ManyviewsError(f"Row {row + 1} of column {columns.columns[column]!r} is not a count of votes.")
    if counts.sum() > MAX_VOTES:
        raise ManyviewsError(f"There are more votes than the limit of {MAX_VOTES:,}.")
    return counts.astype(np.int64)


def _class_names(columns: list[str]) -> list[str]:
    """The column names without a prefix that all share, such as "votes_"."""
    prefixes = {name[: name.find("_") + 1] for name in columns}
    shared = prefixes.pop() if len(prefixes) == 1 else ""
    return [name.removeprefix(shared) for name in columns]


def vote_counts(table: pl.DataFrame, config: DataConfig) -> pl.DataFrame | None:
    columns: pl.DataFrame | None
    if config.count_columns:
        columns = _matching(table, config.count_columns, "--count-columns")
    else:
        columns = _detect_count_columns(table, config)
    if columns is None:
        return None
    counts = _checked_counts(columns)
    classes = pl.Series(sole_label_name(config, "A table of vote counts"), _class_names(columns.columns))
    announce(f"vote counts for the classes {listing(classes, 100)}")
    report_dropped_rows(int((counts.sum(axis=1) == 0).sum()), "judgement")
    cell_of_vote = np.repeat(np.arange(counts.size), counts.ravel())
    row_of_vote, class_of_vote = np.divmod(cell_of_vote, counts.shape[1])
    return table.drop(columns.columns)[row_of_vote].with_columns(classes[class_of_vote])
