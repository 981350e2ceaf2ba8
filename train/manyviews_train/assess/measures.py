"""One bundle's figures on labelled posts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from manyviews_score.arrays import Array, last_argmax
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.aggregation import TINY, median
from manyviews_score.format.manifest import Label, Perspective
from manyviews_score.runtime.scorer import Scorer
from manyviews_train.assess.predictions import Predictions, predict
from manyviews_train.assess.results import Evaluation, LabelResult, PerspectiveResult, Slice
from manyviews_train.data.annotations import Annotations
from manyviews_train.data.annotators import match_ids
from manyviews_train.data.perspectives import memberships_of, trait_columns
from manyviews_train.data.splits import among
from manyviews_train.data.votes import NO_GROUP, NO_LABEL, Cells, consensus, count_cells, tally
from manyviews_train.fit.metrics import (
    auc,
    bootstrap_f1,
    calibration_error,
    confusion,
    decision_shares,
    guessing_f1,
    interval,
    macro_f1,
    quality,
)
from manyviews_train.runs.run_record import RunFolder

MAX_SLICES = 1000


@dataclass(frozen=True)
class Measured:
    scorer: Scorer
    result: Evaluation
    said: Predictions

    @property
    def predicted(self) -> Array:
        return self.said.labels[self.scorer.rule]


def _soft_distance(probabilities: Array, counts: Array, weights: Array) -> float:
    """Mean total variation between predicted and observed label shares."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    return float(np.average(np.abs(probabilities - shares).sum(axis=1) / 2, weights=weights))


def _memberships(chosen: list[Perspective], annotations: Annotations, pseudonyms: dict[str, str]) -> Array:
    """(judgements, traits): the place of each judgement's group among the scorer's perspectives."""
    traits = trait_columns(annotations)
    places: dict[tuple[str, str], int] = {}
    for trait in traits:
        known = {
            pseudonyms.get(each.name, each.value): place
            for place, each in enumerate(chosen)
            if each.trait == trait.name
        }
        matches = match_ids(trait.drop_nulls().unique(), known)
        places |= {(trait.name, value): known[spelled] for value, spelled in matches.items()}
    return memberships_of(traits, lambda trait, value: places.get((trait, value), NO_GROUP))


def _against_own_votes(
    counts: Array, probabilities: Array, votes: Array, weights: Array, ordinal: bool
) -> dict[str, Any]:
    labels = consensus(counts, ordinal)
    decided, (cell, label) = labels != NO_LABEL, np.nonzero(counts)
    vote_weights = counts[cell, label] * weights[cell]
    return {
        "own_posts": int(decided.sum()),
        "own_macro_f1": macro_f1(labels[decided], votes[decided], weights[decided])
        if decided.any()
        else None,
        "own_soft_distance": _soft_distance(probabilities, counts, weights),
        "own_log_loss": -float(np.average(np.log(probabilities[cell, label] + TINY), weights=vote_weights)),
        "own_calibration_error": calibration_error(label, probabilities[cell], vote_weights),
    }


def _per_perspective(
    said: Predictions, truth: Array, cells: Cells, weights: Array
) -> Iterator[PerspectiveResult]:
    verdicts, known = said.calibrated, truth[said.sample] != NO_LABEL
    posts = said.sample[known]
    for place, own in enumerate(cells.by_perspective(verdicts.votes.shape[1])):
        votes = (
            cells.counts[own],
            said.cell_probabilities[own],
            said.cell_votes[own],
            weights[cells.post[own]],
        )
        yield PerspectiveResult(
            macro_f1=macro_f1(truth[posts], verdicts.votes[known, place], weights[posts]),
            auc=auc(truth[posts], verdicts.probabilities[known, place], weights[posts]),
            **(_against_own_votes(*votes, verdicts.decision.ordinal) if len(own) else {}),
        )


def _annotator_error(
    said: Predictions, cells: Cells, annotations: Annotations, person: Array, ratings: Array | None
) -> float:
    """The mean over posts of the mean error in its annotators' labels. A newcomer is taken as the average."""
    post, label, weight = (annotations.judgements[name].to_numpy() for name in ("post", "label", "weight"))
    probabilities, known = said.mean_probabilities[post], person != NO_GROUP
    probabilities[known] = said.cell_probabilities[cells.find(post[known], person[known])]
    if ratings is None:
        errors = last_argmax(probabilities) != label
    else:
        span = np.ptp(ratings) + np.diff(ratings).min()  # a scale from 1 to 6 has six steps
        errors = np.abs(ratings[median(probabilities)] - ratings[label]) / span
    post_errors = np.bincount(post, weight * errors) / np.bincount(post, weight)
    return float(np.average(post_errors, weights=annotations.post_weights()))


def _per_label(labels: list[Label], truth: Array, predicted: Array, weights: Array) -> dict[str, LabelResult]:
    posts = np.bincount(truth, minlength=len(labels))
    outcomes = confusion(truth, predicted, len(labels), weights)
    sides = zip(labels, posts, outcomes.diagonal(), outcomes.sum(axis=0), outcomes.sum(axis=1), strict=True)
    return {
        str(label): LabelResult(
            posts=count, precision=hits / said if said else None, recall=hits / true if true else None
        )
        for label, count, hits, said, true in sides
    }


def _slices(
    annotations: Annotations, column: pl.Series, scorer: Scorer, said: Predictions, old: Array | None
) -> Iterator[tuple[str, Slice]]:
    """A slice's labels come from its own judgements, so the column may be about posts or annotators."""
    if column.n_unique() > MAX_SLICES:
        raise ManyviewsError(f"--by {column.name} gives more slices than the limit of {MAX_SLICES:,}.")
    manifest, ordinal, judgements = (
        scorer.manifest,
        scorer.decision.ordinal,
        annotations.judgements.with_columns(value=column),
    )
    post_weights = annotations.post_weights()
    for (value,), own in judgements.sort(
        pl.col("value").cast(pl.Float64, strict=False), "value", nulls_last=True
    ).group_by("value", maintain_order=True):
        posts, place = np.unique(own["post"].to_numpy(), return_inverse=True)
        truth = consensus(
            tally(place, own["label"].to_numpy(), own["weight"].to_numpy(), len(posts), len(manifest.labels)),
            ordinal,
        )
        if not len(posts := posts[truth != NO_LABEL]):
            continue
        truth, labels = truth[truth != NO_LABEL], said.labels[scorer.rule][posts]
        weights, ratings = post_weights[posts], manifest.ratings if ordinal else None
        figures = quality(truth, labels, said.probability[posts], ratings, weights)
        resampled = bootstrap_f1(truth, labels, weights)
        gains: dict[str, Any] = {}
        if old is not None:
            gains = {
                "gain": figures.macro_f1 - macro_f1(truth, old[posts], weights),
                "gain_interval": interval(resampled - bootstrap_f1(truth, old[posts], weights)),
            }
        yield (
            "(missing)" if value is None else str(value),
            Slice(**dict(figures), **gains, macro_f1_interval=interval(resampled)),
        )


def measure(
    scorer: Scorer, annotations: Annotations, truth: Array, run: RunFolder | None, old: Array | None = None
) -> Measured:
    """`old` holds another bundle's labels, against which each slice gets its gain."""
    manifest, names, pseudonyms = scorer.manifest, scorer.perspectives, run.record.pseudonyms if run else {}
    chosen = [manifest.perspectives[index] for index in scorer.chosen]
    memberships = _memberships(chosen, annotations, pseudonyms)
    counts, known = annotations.label_counts(), truth != NO_LABEL
    cells = count_cells(annotations.judgements, memberships, len(manifest.labels))
    said = predict(scorer, annotations.posts, cells)
    ratings = manifest.ratings if scorer.decision.ordinal else None
    personal, annotator_error = {each.trait for each in chosen if each.name in pseudonyms}, None
    if people := [place for place, trait in enumerate(annotations.traits.columns) if trait in personal]:
        person = memberships[:, people[0]]
        annotator_error = _annotator_error(said, cells, annotations, person, ratings)
    seen = among(annotations.posts["text"], run.posts()["text"]) if run else None
    predicted, weights = said.labels[scorer.rule], annotations.post_weights()
    has_several_votes = counts.sum() > len(counts)
    shares, uncalibrated_shares = (
        dict(zip(names, decision_shares(verdicts, weights[said.sample]), strict=True))
        for verdicts in (said.calibrated, said.uncalibrated)
    )
    result = Evaluation(
        **quality(truth, predicted, said.probability, ratings, weights).model_dump(),
        macro_f1_interval=interval(bootstrap_f1(truth[known], predicted[known], weights[known])),
        weighted=annotations.sample_weights is not None,
        bundle=str(scorer.bundle.folder),
        bundle_id=manifest.id,
        baseline_macro_f1=guessing_f1(truth[known]),
        labels=_per_label(manifest.labels, truth[known], predicted[known], weights[known]),
        confusion=confusion(truth[known], predicted[known], len(manifest.labels)).tolist(),
        empty_rows=annotations.empty_rows,
        slices={own.name: dict(_slices(annotations, own, scorer, said, old)) for own in annotations.slices},
        aggregation=scorer.rule,
        precision=scorer.precision,
        threshold=scorer.threshold,
        unfamiliar_posts=int(said.unfamiliar[known].sum()),
        tied_posts=int((~known).sum()),
        seen_in_training=None if seen is None else int(seen[known].sum()),
        soft_distance=_soft_distance(said.mean_probabilities, counts, weights) if has_several_votes else None,
        annotator_error=annotator_error,
        rules={
            rule: macro_f1(truth[known], labels[known], weights[known])
            for rule, labels in said.labels.items()
        },
        perspectives=dict(zip(names, _per_perspective(said, truth, cells, weights), strict=True)),
        decision_share=shares,
        decision_share_uncalibrated=uncalibrated_shares,
    )
    return Measured(scorer, result, said)
