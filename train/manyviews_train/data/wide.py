"""The layout with a label column per annotator."""

import re
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.columns import as_text, require_column
from manyviews_train.config import DataConfig

_CLASS_WORDS = re.compile(
    "abus|anger|angry|bully|disgust|fear|harass|hate|homophob|insult|iron|joy|misogyn|neutral|obscen|offens|"
    "profan|racis|rude|sadness|sarcas|sexis|sexual|spam|surprise|threat|toxic|violen"
)
_NUMBERED_OR_A_PERSON = re.compile(r"\d|annotator|rater|coder|worker|judge", re.IGNORECASE)


def _check_columns_are_annotators(columns: pl.DataFrame) -> None:
    """A column per class has the same shape, but other names, or cells that exclude each other."""
    if columns.width < 2 or all(map(_NUMBERED_OR_A_PERSON.search, columns.columns)):
        return
    words = {found[0] for name in columns.columns if (found := _CLASS_WORDS.search(name.casefold()))}
    cells = np.stack(
        [as_text(column).cast(pl.Float64, strict=False).to_numpy() for column in columns], axis=1
    )
    totals = cells.sum(axis=1)
    # Annotators who agree even a little make the totals vary more than the columns do apart.
    exclusive = np.isfinite(totals).all() and totals.var() < 0.5 * cells.var(axis=0).sum()
    if len(words) > 1 or exclusive:
        raise ManyviewsError(
            f"{listing(columns.columns, 5)} look like a column per class (multi-label, or vote counts), and "
            "--label-columns takes a column per annotator. Train on one at a time with --label-column. "
            "If they are annotators, number them: rater_1, rater_2."
        )


def lengthen(table: pl.DataFrame, config: DataConfig) -> pl.DataFrame:
    """From a label column per annotator to a row per judgement."""
    wide: list[str] = []
    for pattern in config.label_columns:
        matches = [name for name in table.columns if fnmatchcase(name.casefold(), pattern.casefold())]
        wide += matches or [require_column(table.columns, pattern, "Check --label-columns.")]
    wide = list(dict.fromkeys(wide))
    _check_columns_are_annotators(table.select(wide))
    label, annotator = config.label_column, config.annotator_column or "annotator"
    table = table.drop(name for name in (label, annotator) if name in table.columns and name not in wide)
    index = [name for name in table.columns if name not in wide]
    return table.unpivot(wide, index=index, variable_name=annotator, value_name=label).drop_nulls(label)
