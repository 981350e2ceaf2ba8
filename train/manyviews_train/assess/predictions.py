"""A bundle's predictions on labelled posts, in memory that grows with the judgements."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.arrays import Array, softmax
from manyviews_score.format.aggregation import RULES, Verdicts
from manyviews_score.options import Rule
from manyviews_score.runtime.scorer import Inference, Scorer
from manyviews_train.data.votes import Cells
from manyviews_train.fit.decisions import neutral_decision

_CELLS_AT_ONCE, _MOST_SAMPLED_CELLS = 2_000_000, 10_000_000  # posts x perspectives x classes


@dataclass(frozen=True)
class Predictions:
    # Per post:
    probability: Array
    mean_probabilities: Array  # over the perspectives
    unfamiliar: Array
    labels: dict[Rule, Array]  # also for an unfamiliar post, whose `prediction` in a scored file is null
    # Per cell, which is a post and a perspective that labelled it:
    cell_probabilities: Array
    cell_votes: Array
    # Every perspective's verdicts, after and before calibration, on as many posts as fit in memory:
    sample: Array
    calibrated: Verdicts
    uncalibrated: Verdicts


class _Kept(NamedTuple):
    """What is kept of a window of posts. Each array becomes the field of `Predictions` with its name."""

    probability: Array
    mean_probabilities: Array
    unfamiliar: Array
    labels: Array  # (posts, rules)
    cell_probabilities: Array
    cell_votes: Array
    calibrated: Array
    uncalibrated: Array


def _keep(inference: Inference, rows: slice, cells: Cells, is_sampled: Array, rules: list[Rule]) -> _Kept:
    """`rows` is the window's place among all posts, by which `cells` are sorted."""
    assert inference.raw_scores is not None
    verdicts = inference.verdicts
    first_cell, end_cell = np.searchsorted(cells.post, [rows.start, rows.stop])
    cell_posts = cells.post[first_cell:end_cell] - rows.start
    cell_perspectives = cells.perspective[first_cell:end_cell]
    return _Kept(
        probability=verdicts.probability,
        mean_probabilities=verdicts.probabilities.mean(axis=1),
        unfamiliar=inference.is_unfamiliar,
        labels=np.column_stack([verdicts.labels(rule) for rule in rules]),
        cell_probabilities=verdicts.probabilities[cell_posts, cell_perspectives],
        cell_votes=verdicts.votes[cell_posts, cell_perspectives],
        calibrated=verdicts.probabilities[is_sampled[rows]],
        uncalibrated=softmax(inference.raw_scores[is_sampled[rows]]),
    )


def predict(scorer: Scorer, posts: pl.DataFrame, cells: Cells) -> Predictions:
    """From `Scorer.infer`, which also gives `score` its columns."""
    cells_per_post = len(scorer.manifest.perspectives) * len(scorer.manifest.labels)
    window_size = max(1, _CELLS_AT_ONCE // cells_per_post)
    sample_size = _MOST_SAMPLED_CELLS // cells_per_post
    is_sampled = np.random.default_rng(0).permutation(len(posts)) < sample_size
    has_all_perspectives = len(scorer.chosen) == len(scorer.manifest.perspectives)
    rules = [rule for rule in RULES if has_all_perspectives or rule != "stacking"]

    texts = posts.select("text", "context")
    repeats = scorer.repeats(len(posts), raw_scores=True)
    windows = []
    for start in range(0, len(posts), window_size):
        rows = slice(start, start + window_size)
        inference = scorer.infer(texts[rows], repeats, raw_scores=True)
        windows.append(_keep(inference, rows, cells, is_sampled, rules))
    kept = _Kept(*(np.concatenate(parts) for parts in zip(*windows, strict=True)))

    _, perspectives, labels = kept.uncalibrated.shape
    return Predictions(
        probability=kept.probability,
        mean_probabilities=kept.mean_probabilities,
        unfamiliar=kept.unfamiliar,
        labels=dict(zip(rules, kept.labels.T, strict=True)),
        cell_probabilities=kept.cell_probabilities,
        cell_votes=kept.cell_votes,
        sample=np.flatnonzero(is_sampled),
        calibrated=Verdicts(kept.calibrated, scorer.decision),
        uncalibrated=Verdicts(kept.uncalibrated, neutral_decision(perspectives, labels)),
    )
