"""On which posts the groups' votes differ."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import stats

from manyviews_score.arrays import Array
from manyviews_train.people.judgements import NO_GROUP, Judgements
from manyviews_train.progress import track

_ROUNDS = 200, 2_000, 20_000, 200_000  # the total number of permutations after each round
_ENOUGH_EXCEEDANCES = 20
_CELLS_AT_ONCE = 4_000_000


class PostTest(NamedTuple):
    post: int  # its row in the annotations' posts
    groups: Array  # those that judged it
    votes: Array  # (those groups, labels)
    gap: float  # the widest between two groups' shares of a class, or their mean ratings
    p_value: float
    false_discovery_rate: float


def _between_group_squares(votes: Array, values: Array) -> Array:
    """The sum of squares between groups of (..., groups, labels) votes, plus a constant of their margins."""
    group_sums = votes @ values  # (..., groups, columns)
    return (np.square(group_sums).sum(axis=-1) / votes.sum(axis=-1)).sum(axis=-1)


def _p_value(votes: Array, values: Array, rounds: list[int], random: np.random.Generator) -> float:
    """The permutation p-value of the sum of squares between the post's groups (Fisher, 1935).

    It stops after any round in which the p-value is plainly large, which SciPy's `permutation_test` cannot.
    """
    observed = _between_group_squares(votes, values)
    used = votes.any(axis=0)
    if not observed or used.sum() < 2:
        return 1.0
    threshold = observed - 1e-9 * abs(observed)  # a tie counts, despite rounding
    group_totals, label_totals = votes.sum(axis=1), votes.sum(axis=0)[used]
    exceeded = drawn = 0
    for draws in rounds:
        while drawn < draws:
            batch = min(draws - drawn, 1 + _CELLS_AT_ONCE // votes.size)
            permuted = stats.random_table.rvs(group_totals, label_totals, size=batch, random_state=random)
            exceeded += int((_between_group_squares(permuted, values[used]) >= threshold).sum())
            drawn += batch
        if exceeded >= _ENOUGH_EXCEEDANCES:
            break
    return (exceeded + 1) / (drawn + 1)


def _votes_by_post_and_group(judgements: Judgements, group: Array) -> pl.DataFrame:
    """Sorted columns `post` and `group`, and a count for each label, on posts that several groups judged."""
    rows = pl.DataFrame(
        {"post": judgements.post, "group": group[judgements.annotator], "label": judgements.label}
    )
    rows = rows.filter(pl.col("group") != NO_GROUP).filter(pl.col("group").n_unique().over("post") > 1)
    labels = range(len(judgements.scale.labels))
    counts = [(pl.col("label") == label).sum().alias(str(label)) for label in labels]
    return rows.group_by("post", "group").agg(counts).sort("post", "group")


def post_tests(judgements: Judgements, group: Array, trait_p_value: float, seed: int) -> list[PostTest]:
    """A permutation test for each post that two groups judged, the most significant first.

    The false discovery rate is Benjamini and Hochberg's (1995). The same people judge many posts, so the
    tests are dependent, and it is never put below the trait's p-value. No post is then reported for groups
    that were not shown to differ.
    """
    cells = _votes_by_post_and_group(judgements, group)
    if cells.is_empty():
        return []
    values, random = judgements.scale.values, np.random.default_rng(seed)
    votes = cells.drop("post", "group").to_numpy().astype(np.int64)  # (cells, labels)
    posts, starts = np.unique(cells["post"].to_numpy(), return_index=True)
    votes_of_post = np.split(votes, starts[1:])
    groups_of_post = np.split(cells["group"].to_numpy(), starts[1:])
    # The more posts are tested, the smaller the p-values that the correction needs to resolve.
    rounds = [draws for draws in _ROUNDS if draws <= max(2_000, 200 * len(posts))]

    @cache
    def p_value_of_sorted(rows: tuple[tuple[int, ...], ...]) -> float:
        return _p_value(np.array(rows), values, rounds, random)

    def p_value(post_votes: Array) -> float:
        """Many posts have the same votes but for the order of the groups, and are tested once."""
        return p_value_of_sorted(tuple(sorted(map(tuple, post_votes.tolist()))))

    p_values = np.array(list(map(p_value, track(votes_of_post, "Testing posts", len(posts)))))
    rates = np.maximum(stats.false_discovery_control(p_values), trait_p_value)
    means = votes @ values / votes.sum(axis=1, keepdims=True)  # (cells, columns)
    gaps = (np.maximum.reduceat(means, starts) - np.minimum.reduceat(means, starts)).max(axis=1)
    return [
        PostTest(int(posts[i]), groups_of_post[i], votes_of_post[i], gaps[i], p_values[i], rates[i])
        for i in np.lexsort((-gaps, p_values))
    ]


def describe_votes(test: PostTest, groups: list[str], labels: list[str]) -> str:
    """Each group's count of each label, in words."""
    parts = []
    for group, votes in zip(test.groups, test.votes.tolist(), strict=True):
        counts = (f"{count} × {label}" for label, count in zip(labels, votes, strict=True) if count)
        parts.append(f"{groups[group]}: {', '.join(counts)}")
    return "; ".join(parts)
