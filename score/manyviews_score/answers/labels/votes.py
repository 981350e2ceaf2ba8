"""From the votes on each post to its truth: one annotator's label, or most annotators'."""

import math
from typing import Literal

import polars as pl

Estimand = Literal["one annotator", "most annotators"]

_VOTES_FOR_A_MAJORITY = 3
_MOST_UNSETTLED = 0.1  # posts without a majority, for each that has three votes
_STANDARD_ERRORS = 3


def one_vote_each(judgements: pl.DataFrame) -> pl.DataFrame:
    """An annotator's repeated judgements of a post share one vote. Unnamed ones each count as a person's."""
    unnamed_row = pl.when(pl.col("annotator").is_null()).then("table_row")
    by_person = judgements.drop_nulls("vote").group_by("post", "annotator", unnamed_row, maintain_order=True)
    return by_person.agg(pl.col("vote").mean()).drop("table_row")


def mean_votes(votes: pl.DataFrame) -> pl.DataFrame:
    """Each post's `truth` as its mean vote, and its number of `votes`."""
    return votes.group_by("post", maintain_order=True).agg(truth=pl.col("vote").mean(), votes=pl.len())


def have_majorities(posts: pl.DataFrame) -> bool:
    """Whether nearly all have three votes, or two that agree where a third settles those that do not."""
    votes = posts["votes"]
    unsettled = (votes == 1) | ((votes == 2) & (posts["truth"] == 0.5))
    fully_judged = votes >= _VOTES_FOR_A_MAJORITY
    return bool(unsettled.sum() <= _MOST_UNSETTLED * int(fully_judged.sum()))


def _vote_count_depends_on_label(posts: pl.DataFrame) -> bool:
    correlation = posts.select(pl.corr("votes", "truth")).item() or 0
    return abs(correlation) * math.sqrt(len(posts)) > _STANDARD_ERRORS


def post_truths(votes: pl.DataFrame) -> tuple[pl.DataFrame, Estimand]:
    """As `mean_votes`, but with the majority as the truth where the posts have one. A tie is a half."""
    posts = mean_votes(votes)
    # Unnamed votes that never differ may be copies of one file.
    are_people = votes["annotator"].count() or not posts["truth"].is_in([0.0, 1.0]).all()
    if are_people and (posts["votes"] >= _VOTES_FOR_A_MAJORITY).any() and have_majorities(posts):
        majority = ((pl.col("truth") - 0.5).sign() + 1) / 2  # 0, 1/2 or 1
        return posts.with_columns(truth=majority), "most annotators"
    if _vote_count_depends_on_label(posts):
        # Second looks at only the positives or the ties would bias the mean, so the first votes alone count.
        turn = pl.int_range(pl.len()).over("post")
        posts = mean_votes(votes.filter(turn < posts["votes"].min()))
    return posts, "one annotator"
