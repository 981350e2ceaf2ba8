"""Groups whose posts were selected by the others' labels, as those of tie-breakers and reviewers are.

The others' judgements of those posts are then a biased sample, so no comparison on them is valid. A post's
outcome is the label that all the others gave, or that they disagreed.
"""

import polars as pl

from manyviews_score.arrays import Array
from manyviews_train.people.judgements import NO_GROUP, Judgements

_FEWEST_EXPECTED = 20  # posts
_NEARLY_NEVER = 0.02  # of the expected number
_DISAGREEMENT = -1
_SUMS = "votes", "label_sum", "label_squares"


def _count_outcomes(posts: pl.DataFrame) -> pl.DataFrame:
    """From a row of `_SUMS` for each post, count the `posts` by their `votes` and `outcome`."""
    votes, label_sum, label_squares = map(pl.col, _SUMS)
    is_unanimous = votes * label_squares == label_sum**2  # the labels' variance is 0
    outcome = pl.when(is_unanimous).then(label_sum // votes).otherwise(_DISAGREEMENT)
    outcomes = posts.filter(votes > 0).with_columns(outcome=outcome)
    return outcomes.group_by("votes", "outcome").agg(posts=pl.len().cast(pl.Int64))


def _avoids_an_outcome(judged: pl.DataFrame, not_judged: pl.DataFrame) -> bool:
    """Whether a group judged almost no posts of some outcome, though a random assignment would give many.

    The arguments count the outcomes of the posts that it did and did not judge. Posts with more votes are
    less often unanimous, so the expected numbers are worked out for each number of votes.
    """
    counts = pl.concat(
        [judged.with_columns(judged="posts"), not_judged.with_columns(judged=pl.lit(0, pl.Int64))]
    )
    share_judged = pl.col("judged").sum().over("votes") / pl.col("posts").sum().over("votes")
    counts = counts.with_columns(expected=(share_judged * pl.col("posts")).fill_nan(0))
    by_outcome = counts.group_by("outcome").agg(pl.col("judged", "expected").sum())
    observed, expected = by_outcome["judged"], by_outcome["expected"]
    return ((expected >= _FEWEST_EXPECTED) & (observed <= _NEARLY_NEVER * expected)).any()


def groups_selected_by_labels(judgements: Judgements, group: Array) -> list[int]:
    """The groups that avoid an outcome. `group`, (annotators,), is each one's number or NO_GROUP."""
    rows = pl.DataFrame(
        {"post": judgements.post, "group": group[judgements.annotator], "label": judgements.label}
    )
    label = pl.col("label").cast(pl.Int64)
    by_post_and_group = rows.group_by("post", "group").agg(
        votes=pl.len().cast(pl.Int64), label_sum=label.sum(), label_squares=(label**2).sum()
    )
    sums = pl.col(_SUMS)
    by_post = by_post_and_group.group_by("post").agg(sums.sum())
    sums_of_others = by_post_and_group.with_columns(sums.sum().over("post") - sums)
    selected = []
    for (number,), judged in sums_of_others.filter(pl.col("group") != NO_GROUP).group_by("group"):
        not_judged = by_post.join(judged, on="post", how="anti")
        if _avoids_an_outcome(_count_outcomes(judged), _count_outcomes(not_judged)):
            selected.append(number)
    return sorted(selected)
