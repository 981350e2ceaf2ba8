"""One pass over scored posts: sums per cell, and the rows of those that are labelled."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from operator import add
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.answers.samples.drawing import draw_rates
from manyviews_score.answers.samples.strata import Strata
from manyviews_score.answers.scored import READ, Positive, Scored, Window
from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.labels import label_key
from manyviews_score.io.columns import as_text

OVERALL = ""  # among the perspectives' names
MAX_CELLS = 100_000
_MERGE_EVERY = 50
_BANDS_PER_LOGIT, _WIDEST_LOGIT = 2, 8
_ISO_TIME = r"^(\d{4}-\d\d-\d\d)[T ]\d\d:\d\d.*$"
_TWITTER_TIME = r"^\w{3} (\w{3} \d\d) \d\d:\d\d:\d\d [+-]\d{4} (\d{4})$"

CellKey = tuple[str | None, ...]


def _as_key(column: pl.Series) -> pl.Series:
    """As text, since files may differ in type. A time counts as its day, also if it is stored as text."""
    if column.dtype != pl.String:
        return as_text(column.dt.date() if column.dtype == pl.Datetime else column)
    days = column.str.replace(_ISO_TIME, "$1")
    if days.str.contains(_TWITTER_TIME).any():
        dates = days.str.replace(_TWITTER_TIME, "$1 $2").str.to_date("%b %d %Y", strict=False)
        return dates.cast(pl.String).fill_null(days)
    return days


def _band(probability: Array) -> Array:
    """Each probability's band of logits. A band is narrow enough for its mean to stand for its members."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logit = np.log(probability) - np.log1p(-np.minimum(probability, 1))
    clipped = np.nan_to_num(logit).clip(-_WIDEST_LOGIT, _WIDEST_LOGIT)
    return (clipped * _BANDS_PER_LOGIT).round().astype(np.int64)


class CellTotals(NamedTuple):
    """The arrays have an entry for each stratum of the cell's readable posts."""

    stratum: Array
    posts: Array
    probabilities: Array  # (strata, names), summed over the posts
    flagged: int
    empty: int
    unfamiliar: int


class Totals:
    """Sums of the scores. Its columns are numbered: by0, by1... for --by, and probability0... for `names`.

    Posts are summed by stratum. Where there are no samples to define strata, bands of probability do.
    """

    def __init__(self, scored: Scored, by: Sequence[str], positive: Positive) -> None:
        self.scored, self._by, self._suffixes = scored, by, scored.suffixes(positive)
        self.positive = positive
        self.reserved = ["question"] if scored.question else []  # keys that a --by column must leave alone
        self.names = [OVERALL, *scored.perspectives()]
        stems = [scored.prefix + (f"p_{name}" if name else "probability") for name in self.names]
        self._columns = [[stem + suffix for suffix in self._suffixes] for stem in stems]
        self._probabilities = [f"probability{place}" for place in range(len(self.names))]
        self.keys = [f"by{place}" for place in range(len(by))]
        self.types: list[pl.DataType] = []
        self.sums = self.matches = pl.DataFrame()
        self.numbers_read = [scored.last_probability, *chain.from_iterable(self._columns)]
        self.others_read = [f"{scored.prefix}prediction", *by]
        self._strata: Strata | None = None
        self._wanted: Array = np.zeros(0, np.int64)
        self._parts: list[pl.DataFrame] = []
        self._matching: list[pl.DataFrame] = []

    def _rows(self, window: Window) -> pl.DataFrame:
        table, rows = window.columns, window.start + np.arange(len(window.columns))
        self.types = self.types or [table[name].dtype for name in self._by]
        probabilities = [reduce(add, (table[name] for name in columns)) for columns in self._columns]
        overall = probabilities[0].to_numpy().astype(np.float64)
        columns = {key: _as_key(window.column(name)) for key, name in zip(self.keys, self._by, strict=True)}
        columns |= dict(zip(self._probabilities, probabilities, strict=True))
        return pl.DataFrame(columns).with_columns(
            status=window.status,
            prediction=as_text(table[f"{self.scored.prefix}prediction"]),
            stratum=pl.Series(self._strata.of_rows(rows) if self._strata else _band(overall)),
            draw_rate=pl.Series(draw_rates(overall[:, None])),
        )

    def _merged(self, parts: list[pl.DataFrame]) -> pl.DataFrame:
        sums = pl.concat(parts).group_by(*self.keys, "stratum", "status", "prediction").sum()
        if self.keys and sums.n_unique(self.keys) > MAX_CELLS:
            raise ManyviewsError(f"--by gives more cells than the limit of {MAX_CELLS:,}.")
        return sums

    def split_by(self, strata: Strata, wanted: Array) -> None:
        """Sum by a sample's strata, and keep the wanted rows in `matches`. Their numbers must rise."""
        self._strata, self._wanted = strata, wanted

    def add(self, window: Window) -> None:
        sums = [
            pl.len().cast(pl.Int64).alias("posts"),
            pl.col(*self._probabilities, "draw_rate").cast(pl.Float64).sum(),
            (pl.col("probability0", "draw_rate").cast(pl.Float64) ** 2).sum().name.prefix("squared_"),
        ]
        rows = self._rows(window)
        self._parts.append(rows.group_by(*self.keys, "stratum", "status", "prediction").agg(sums))
        if len(self._parts) > _MERGE_EVERY or len(self._parts[-1]) > MAX_CELLS / _MERGE_EVERY:
            self._parts = [self._merged(self._parts)]
        first, end = np.searchsorted(self._wanted, [window.start, window.start + len(rows)])
        in_window = self._wanted[first:end]
        places = in_window - window.start
        self._matching.append(
            rows[places].with_columns(
                pl.col(self._probabilities).cast(pl.Float64),
                row=pl.Series(in_window),
                last_probability=window.columns[self.scored.last_probability].gather(places).cast(pl.Float64),
            )
        )

    def finish(self) -> None:
        """Fills `sums` and `matches`."""
        if not self._parts:
            raise ManyviewsError("There are no scored posts.")
        is_read = pl.col("status").is_in(READ).fill_null(False)
        self.sums = self._merged(self._parts).with_columns(is_read=is_read)
        self.matches = pl.concat(self._matching).filter(is_read)
        self._check_positive()

    def _check_positive(self) -> None:
        predicted = self.labels()[0]
        if self.positive is not None and len(predicted) == 2 and label_key(self.positive) == predicted[0]:
            raise ManyviewsError(
                f"The scores are of {predicted[1]!r}. The share of {self.positive!r} is one minus that."
            )

    def labels(self) -> tuple[list[str], list[str]]:
        """The keys of the model's labels, the positive last, and of those that count as positive."""
        if self.scored.classes:
            return list(map(label_key, self.scored.classes)), [label_key(end[1:]) for end in self._suffixes]
        read = self.sums.filter("is_read").drop_nulls("prediction")
        by_label = read.group_by("prediction").agg(pl.col("probability0").sum() / pl.col("posts").sum())
        means = {_prediction_key(name): mean for name, mean in by_label.iter_rows()}
        predicted = sorted(means, key=means.__getitem__)
        # If only one label was ever predicted, its mean probability tells whether it is the positive one.
        has_positive = len(predicted) == 2 or (bool(predicted) and means[predicted[-1]] >= 0.5)
        return predicted, predicted[-1:] if has_positive else []

    def cells(self) -> Iterator[tuple[CellKey | None, CellTotals]]:
        """All the posts together, whose key is None, and then each cell in order."""
        positive = self.labels()[1]
        flagged = [
            name
            for name in self.sums["prediction"].drop_nulls().unique()
            if _prediction_key(name) in positive
        ]
        # Keys that are numbers sort as numbers, and the others as text.
        order = [each for key in self.keys for each in (pl.col(key).cast(pl.Float64, strict=False), key)]
        sums = self.sums.sort(*order, "stratum", "status", "prediction", nulls_last=True)
        kinds = sums.select(
            flagged=pl.col("is_read") & pl.col("prediction").is_in(flagged),
            empty=pl.col("status") == "empty",
            unfamiliar=pl.col("status") == "unfamiliar",
        )
        stratum, posts, is_read = (sums[name].to_numpy() for name in ("stratum", "posts", "is_read"))
        counts = kinds.fill_null(False).to_numpy() * posts[:, None]
        probabilities = sums[self._probabilities].to_numpy()

        def totals(rows: Array) -> CellTotals:
            read = rows[is_read[rows]]
            flagged_posts, empty, unfamiliar = counts[rows].sum(axis=0).tolist()
            return CellTotals(
                stratum[read], posts[read], probabilities[read], flagged_posts, empty, unfamiliar
            )

        yield None, totals(np.arange(len(sums)))
        if self.keys:
            cells = sums.with_row_index().group_by(self.keys, maintain_order=True).agg("index")
            yield from ((tuple(key), totals(np.array(rows))) for *key, rows in cells.iter_rows())


def add_up(questions: Sequence[Totals]) -> None:
    """Fills every question's totals, in one pass over the posts."""
    numbers = [name for each in questions for name in each.numbers_read]
    others = [name for each in questions for name in each.others_read]
    for window in questions[0].scored.windows(numbers, others, "Check --by."):
        for totals in questions:
            totals.add(window)
    for totals in questions:
        with totals.scored.naming_errors():
            totals.finish()


def _prediction_key(name: str) -> str:
    return label_key(name.removeprefix("'"))
