"""A bundle's predictions on labelled posts, in memory that grows with the judgements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.arrays import Array, softmax
from manyviews_score.format.aggregation import RULES, Verdicts
from manyviews_score.options import Rule
from manyviews_score.runtime.questions import Inference, QuestionScorer
from manyviews_score.runtime.scorer import Scorer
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


class QuestionRows(NamedTuple):
    """The posts that answer one of a scorer's questions."""

    question: QuestionScorer
    post_rows: Array  # rising, among the posts of all questions
    cells: Cells  # numbered as `post_rows` is

    @property
    def rules(self) -> list[Rule]:
        return [rule for rule in RULES if self.question.selected.has_all_perspectives or rule != "stacking"]


def _keep(of_window: Inference, window: range, judged: QuestionRows, is_sampled: Array) -> _Kept:
    rows, cells = slice(*np.searchsorted(judged.post_rows, [window.start, window.stop])), judged.cells
    inference = of_window.take(judged.post_rows[rows] - window.start)
    assert inference.raw_scores is not None
    verdicts = inference.verdicts
    first_cell, end_cell = np.searchsorted(cells.post, [rows.start, rows.stop])
    cell_posts = cells.post[first_cell:end_cell] - rows.start
    cell_perspectives = cells.perspective[first_cell:end_cell]
    return _Kept(
        probability=verdicts.probability,
        mean_probabilities=verdicts.probabilities.mean(axis=1),
        unfamiliar=inference.is_unfamiliar,
        labels=np.column_stack([verdicts.labels(rule) for rule in judged.rules]),
        cell_probabilities=verdicts.probabilities[cell_posts, cell_perspectives],
        cell_votes=verdicts.votes[cell_posts, cell_perspectives],
        calibrated=verdicts.probabilities[is_sampled[rows]],
        uncalibrated=softmax(inference.raw_scores[is_sampled[rows]]),
    )


def _joined(windows: Sequence[_Kept], judged: QuestionRows, is_sampled: Array) -> Predictions:
    kept = _Kept(*(np.concatenate(parts) for parts in zip(*windows, strict=True)))
    _, perspectives, labels = kept.uncalibrated.shape
    return Predictions(
        probability=kept.probability,
        mean_probabilities=kept.mean_probabilities,
        unfamiliar=kept.unfamiliar,
        labels=dict(zip(judged.rules, kept.labels.T, strict=True)),
        cell_probabilities=kept.cell_probabilities,
        cell_votes=kept.cell_votes,
        sample=np.flatnonzero(is_sampled),
        calibrated=Verdicts(kept.calibrated, judged.question.decision),
        uncalibrated=Verdicts(kept.uncalibrated, neutral_decision(perspectives, labels)),
    )


def predict(scorer: Scorer, posts: pl.DataFrame, questions: Sequence[QuestionRows]) -> list[Predictions]:
    """From one pass of `Scorer.infer`, which also gives `score` its columns."""
    window_size = max(1, _CELLS_AT_ONCE // scorer.manifest.scores_per_post)
    sample_size = _MOST_SAMPLED_CELLS // scorer.manifest.scores_per_post
    samples = [np.random.default_rng(0).permutation(len(each.post_rows)) < sample_size for each in questions]
    texts, repeats = posts.select("text", "context"), scorer.repeats(len(posts), raw_scores=True)
    windows = []
    for start in range(0, len(posts), window_size):
        inferences = scorer.infer(texts.slice(start, window_size), repeats, raw_scores=True)
        by_question = dict(zip(scorer.questions, inferences, strict=True))
        window = range(start, start + window_size)
        windows.append(
            [
                _keep(by_question[each.question], window, each, is_sampled)
                for each, is_sampled in zip(questions, samples, strict=True)
            ]
        )
    return list(map(_joined, zip(*windows, strict=True), questions, samples))
