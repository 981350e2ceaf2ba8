"""How many posts each labelled one stands for, when samples are merged or only partly labelled."""

import polars as pl

from manyviews_score.answers.samples.keys import DRAW, FRAME, key_columns, read_keys
from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.io.columns import as_text
from manyviews_score.names import name_key
from manyviews_score.options import SAMPLE_WEIGHT


def _weight_columns(table: pl.DataFrame) -> list[str]:
    """Tools may add a prefix, as in MTurk's Input.sample_weight."""
    return [name for name in table.columns if name_key(name).endswith(name_key(SAMPLE_WEIGHT))]


def is_sample(table: pl.DataFrame) -> bool:
    return bool(_weight_columns(table) or key_columns(table))


def written_weights(table: pl.DataFrame) -> pl.Series | None:
    """The `sample_weight` of each row, for a table without keys. None if it has no such column."""
    if not (names := _weight_columns(table)):
        return None
    texts = pl.select(pl.coalesce(as_text(table[name]) for name in names)).to_series()
    weights = texts.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
    if not (weights.is_finite() & (weights > 0)).fill_null(False).all():
        raise ManyviewsError(f"Every row needs a positive number in {names[0]!r}, as `sample` wrote it.")
    return weights


def pooled_weights(drawn: pl.DataFrame, density: pl.Expr) -> pl.DataFrame:
    """The weight of each labelled post, from a row for each draw that it was in.

    Every draw gives a Hájek estimate for its frame. Where frames overlap, each draw counts by its labels
    per post, as in multiple-frame estimation (Hartley, 1962). For a post i that draw d took,

        weight(i) = (w_i / mean of w over d's labelled posts) / density(i),

    where w is one over the chance of being drawn, and density(i) is the number of labels per post, summed
    over the draws that could have taken i. So a draw that is labelled only in part still stands for its
    frame.
    """
    relative = pl.col("weight") / pl.col("weight").mean().over(DRAW)
    weighted = drawn.with_columns(weight=relative / density)
    return weighted.group_by("post", maintain_order=True).agg(pl.col("weight").sum())


def row_weights(table: pl.DataFrame, post: pl.Series) -> Array | None:
    """The weight of each post number, from labelled rows alone. None unless they come from `sample`.

    Frames are assumed to be disjoint, since only the scored posts could show an overlap.
    """
    if key_columns(table):
        rows = read_keys(table).with_columns(number=post)
        if unkeyed := rows["post"].null_count():
            raise ManyviewsError(
                f"{unkeyed:,} labelled row(s) are not from `manyviews sample` and the others are, so they "
                "cannot be weighted together. Use one kind at a time."
            )
        density = pl.len().over(FRAME) / (pl.col("frame_rows") * pl.col("read_share"))
        weights = pooled_weights(rows.unique([*DRAW, "post"], maintain_order=True), density)
        # Posts whose texts are equal share a number, and a post whose text was edited has two.
        numbered = rows.select("post", "number").unique().join(weights, on="post")
        shared = numbered.with_columns(pl.col("weight") / pl.len().over("post"))
        by_number = shared.group_by("number").agg(pl.col("weight").sum())
    elif (written := written_weights(table)) is not None:
        by_number = pl.DataFrame({"number": post, "weight": written}).group_by("number").mean()
    else:
        return None
    return by_number.sort("number")["weight"].to_numpy()
