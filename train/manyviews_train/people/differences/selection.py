"""Groups that were called in on account of the others' labels, as tie-breakers and reviewers are.

The others' judgements of those posts are then no fair sample of theirs, so no comparison on them is valid.
"""

import polars as pl

from manyviews_score.arrays import Array
from manyviews_train.people.judgements import NO_GROUP, Judgements

_FEWEST_EXPECTED = 20  # posts
_NEARLY_NEVER = 0.02  # of the expected number
_SUMS = "count", "sum", "squares"


def _with_outcome(votes: pl.DataFrame) -> pl.DataFrame:
    """From the sums of a post's label numbers: the label that all gave, or -1 if they disagree."""
    count, total, squares = map(pl.col, _SUMS)
    outcome = pl.when(count * squares == total**2).then(total // count).otherwise(-1)
    return votes.filter(count > 0).with_columns(outcome=outcome)


def _count_outcomes(posts: pl.DataFrame) -> pl.DataFrame:
    return _with_outcome(posts).group_by("count", "outcome").agg(posts=pl.len().cast(pl.Int64))


def _avoids_an_outcome(judged: pl.DataFrame, not_judged: pl.DataFrame) -> bool:
    """Both count posts by the others' votes. Posts are compared only with those that got as many."""
    table = pl.concat(
        [judged.with_columns(judged="posts"), not_judged.with_columns(judged=pl.lit(0, pl.Int64))]
    )
    chance = pl.col("judged").sum().over("count") / pl.col("posts").sum().over("count")
    table = table.with_columns(expected=(chance * pl.col("posts")).fill_nan(0))
    by_outcome = table.group_by("outcome").agg(pl.col("judged", "expected").sum())
    expected = by_outcome["expected"]
    return ((expected >= _FEWEST_EXPECTED) & (by_outcome["judged"] <= _NEARLY_NEVER * expected)).any()


def called_in_groups(judgements: Judgements, group: Array) -> list[int]:
    """Those that nearly never judged a post on which the others had some outcome, where chance gives many."""
    rows = {"post": judgements.post, "group": group[judgements.annotator], "label": judgements.label}
    label = pl.col("label").cast(pl.Int64)
    sums = pl.len().cast(pl.Int64), label.sum(), (label**2).sum()
    cells = pl.DataFrame(rows).group_by("post", "group").agg(**dict(zip(_SUMS, sums, strict=True)))
    posts = cells.group_by("post").agg(pl.col(_SUMS).sum())
    others = cells.with_columns(pl.col(_SUMS).sum().over("post") - pl.col(_SUMS))
    return sorted(
        number
        for (number,), own in others.filter(pl.col("group") != NO_GROUP).group_by("group")
        if _avoids_an_outcome(_count_outcomes(own), _count_outcomes(posts.join(own, on="post", how="anti")))
    )
