"""Learning from posts that another model labelled."""

from typing import Protocol

import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.cleaning import clean
from manyviews_score.io.columns import as_text, find_column, post_columns
from manyviews_score.io.tables import read_whole
from manyviews_score.options import PostColumns
from manyviews_train.config import DataConfig
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import among


class Teacher(Protocol):
    """A source of extra posts with soft labels."""

    posts: pl.DataFrame

    def masks(self, dataset: Dataset, proposed: list[Array]) -> list[Array]:
        """The splits that it can teach without having seen their held-out posts."""

    def targets(self, unseen: pl.Series) -> Array:
        """Soft labels for its posts that owe nothing to these texts."""


def read_unlabelled(location: str, config: DataConfig, labelled: pl.Series) -> pl.DataFrame:
    table = read_whole(location, config.form, config.text_column)
    (text,) = post_columns(table.columns, PostColumns(config.text_column), reads_context=False)
    context = find_column(table.columns, config.context_column or "context")
    posts = table.select(
        id=pl.lit(None, pl.String),
        text=as_text(table[text]).str.strip_chars(),
        context=as_text(table[context]) if context else pl.lit(None, pl.String),
    )
    posts = posts.filter(clean(posts["text"], config.cleaning) != "").unique(maintain_order=True)
    posts = posts.filter(~among(posts["text"], labelled))
    if posts.is_empty():
        raise ManyviewsError(f"{location} has no posts beyond the labelled ones.")
    return posts
