"""Drawing the unlabelled posts that a teacher labels."""

import polars as pl
import pyarrow as pa

from manyviews_score.errors import ManyviewsError
from manyviews_score.format.cleaning import clean
from manyviews_score.io.columns import as_text, find_column
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import find_source
from manyviews_score.io.tables import TableFile
from manyviews_train.config import Config
from manyviews_train.data.splits import has_duplicate_in

_WINDOW_ROWS = 65_536


def _posts_in(table: TableFile, window: pa.Table) -> pl.DataFrame:
    present = [name for name in table.needs.read if find_column(window.column_names, name)]
    text, *context = map(as_text, table.frame(window, [table.needs.key, *present], "Check --text-column."))
    nothing = pl.lit(None, pl.String)
    return pl.DataFrame({"text": text.str.strip_chars()}).select(
        id=nothing, text="text", context=next(iter(context), nothing)
    )


def sample_unlabelled(config: Config, labelled: pl.Series) -> pl.DataFrame:
    """The distinct posts with the lowest hashes: a fair sample of a dump of any size, in bounded memory."""
    assert config.unlabelled is not None
    kept = pl.DataFrame(schema=dict.fromkeys(["id", "text", "context"], pl.String))
    text_hash, most = pl.col("text").hash(config.seed), config.unlabelled_posts
    context = [] if config.no_context else [config.context_column or "context"]
    needs = Needs(config.text_column, context, keeps_all=False)
    for file in find_source(config.unlabelled).files:
        table = TableFile(file, config.form.for_second_table(), needs)
        for window in filter(len, table.windows(_WINDOW_ROWS)):
            posts = _posts_in(table, window).drop_nulls("text")
            if len(kept) == most:  # cleaning is slow, so first drop the posts that cannot enter
                posts = posts.filter(text_hash < kept.select(text_hash.max()).item())
            has_text = clean(posts["text"], config.cleaning) != ""
            posts = posts.filter(has_text, ~has_duplicate_in(posts["text"], labelled))
            distinct = pl.concat([kept, posts]).unique("text", keep="first", maintain_order=True)
            kept = distinct.sort(text_hash).head(most)
    if kept.is_empty():
        raise ManyviewsError(f"{config.unlabelled} has no posts beyond the labelled ones.")
    return kept
