"""On which posts the groups part, going by the votes that each post got."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import stats

from manyviews_score.arrays import Array
from manyviews_train.people.judgements import NO_GROUP, Judgements
from manyviews_train.progress import track

_ROUNDS = 200, 2_000, 20_000, 200_000
_ENOUGH_EXCEEDANCES = 20
_CELLS_AT_ONCE = 4_000_000


class PostTest(NamedTuple):
    post: int  # its row in the annotations' posts
    groups: Array  # those that judged it
    votes: Array  # (those groups, labels)
    gap: float  # the widest between two groups' shares of a class, or their mean ratings
    p_value: float
    false_discovery_rate: float


def _spread(votes: Array, values: Array) -> Array:
    """Of (..., groups, labels): the sum of squares between groups, but for a constant."""
    return (np.square(votes @ values).sum(axis=-1) / votes.sum(axis=-1)).sum(axis=-1)


def _p_value(votes: Array, values: Array, rounds: list[int], random: np.random.Generator) -> float:
    """The permutation p-value of the sum of squares between the post's groups (Fisher, 1935)."""
    if not (observed := _spread(votes, values)) or np.count_nonzero(votes.sum(axis=0)) < 2:
        return 1.0
    used, exceeded, drawn = votes.any(axis=0), 0, 0
    for draws in rounds:
        while drawn < draws:
            batch = min(draws - drawn, 1 + _CELLS_AT_ONCE // votes.size)
            tables = stats.random_table.rvs(
                votes.sum(axis=1), votes.sum(axis=0)[used], size=batch, random_state=random
            )
            exceeded += int((_spread(tables, values[used]) >= observed - 1e-9 * abs(observed)).sum())
            drawn += batch
        if exceeded >= _ENOUGH_EXCEEDANCES:
            break
    return (exceeded + 1) / (drawn + 1)


def post_tests(judgements: Judgements, group: Array, trait_p_value: float, seed: int) -> list[PostTest]:
    """A permutation test for each post that two groups judged, the clearest first.

    The false discovery rate is Benjamini and Hochberg's (1995). The same people judge many posts, so it is
    never put below the trait's own p-value: groups that were not shown to differ do not differ on any post.
    """
    values, random = judgements.scale.values, np.random.default_rng(seed)
    rows = pl.DataFrame(
        {"post": judgements.post, "group": group[judgements.annotator], "label": judgements.label}
    )
    rows = rows.filter(pl.col("group") != NO_GROUP).filter(pl.col("group").n_unique().over("post") > 1)
    if rows.is_empty():
        return []
    counts = ((pl.col("label") == label).sum().alias(str(label)) for label in range(len(values)))
    cells = rows.group_by("post", "group").agg(counts).sort("post", "group")
    posts, starts = np.unique(cells["post"].to_numpy(), return_index=True)
    groups, votes = cells["group"].to_numpy(), cells.drop("post", "group").to_numpy().astype(np.int64)
    rounds = [draws for draws in _ROUNDS if draws <= max(2_000, 200 * len(posts))]

    @cache
    def p_value(table: tuple[tuple[int, ...], ...]) -> float:
        return _p_value(np.array(table), values, rounds, random)

    tables = np.split(votes, starts[1:])
    p_values = np.array(
        [
            p_value(tuple(sorted(map(tuple, own.tolist()))))
            for own in track(tables, "Testing posts", len(posts))
        ]
    )
    means = votes @ values / votes.sum(axis=1, keepdims=True)
    gaps = (np.maximum.reduceat(means, starts) - np.minimum.reduceat(means, starts)).max(axis=1)
    rates = np.maximum(stats.false_discovery_control(p_values), trait_p_value)
    groups_of = np.split(groups, starts[1:])
    return [
        PostTest(int(posts[at]), groups_of[at], tables[at], gaps[at], p_values[at], rates[at])
        for at in np.lexsort((-gaps, p_values))
    ]


def describe_votes(test: PostTest, groups: list[str], labels: list[str]) -> str:
    """Each group's count of each label, in words."""
    parts = []
    for group, votes in zip(test.groups, test.votes.tolist(), strict=True):
        counts = (f"{count} × {label}" for label, count in zip(labels, votes, strict=True) if count)
        parts.append(f"{groups[group]}: {', '.join(counts)}")
    return "; ".join(parts)
