"""`manyviews evaluate`: a bundle against labelled posts."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyviews_score.arrays import Array, last_argmax
from manyviews_score.errors import ManyviewsError, log
from manyviews_score.format.aggregation import TINY, median
from manyviews_score.names import name_key
from manyviews_score.options import DEFAULT_BUNDLE, ScorerOptions, take_options
from manyviews_score.runtime.scorer import Scorer
from manyviews_train.assess.predictions import Predictions, predict
from manyviews_train.assess.results import Evaluation, PerspectiveResult
from manyviews_train.config import given_settings, make_config
from manyviews_train.data.annotations import Annotations, Terms, read_annotations
from manyviews_train.data.labels import Labels
from manyviews_train.data.perspectives import memberships_of, trait_columns
from manyviews_train.data.splits import among
from manyviews_train.data.votes import NO_GROUP, NO_LABEL, Cells, consensus, count_cells
from manyviews_train.fit.metrics import (
    auc,
    bootstrap_f1,
    calibration_error,
    decision_shares,
    interval,
    macro_f1,
    quality,
)
from manyviews_train.options import DEFAULT_RUN
from manyviews_train.runs.run_record import RunFolder

_READ_AS_IN_TRAINING = ("bins", "missing_traits", "missing_labels")


def _soft_distance(probabilities: Array, counts: Array) -> float:
    """Mean total variation between predicted and observed label shares."""
    return float(np.abs(probabilities - counts / counts.sum(axis=1, keepdims=True)).sum(axis=1).mean() / 2)


def _find_run(scorer: Scorer, named: str | Path | None) -> RunFolder | None:
    if named is not None:
        if (run := RunFolder.open(named)).id != scorer.manifest.run_id:
            raise ManyviewsError(f"The bundle was not exported from {named}.")
        return run
    for folder in (scorer.bundle.folder.resolve().with_name("run"), DEFAULT_RUN):
        try:
            return _find_run(scorer, folder)
        except ManyviewsError:
            continue
    return None


def _memberships(scorer: Scorer, annotations: Annotations, pseudonyms: dict[str, str]) -> Array:
    """(judgements, traits): the place of each judgement's group among the scorer's perspectives."""
    chosen = (scorer.manifest.perspectives[index] for index in scorer.chosen)
    places = {(p.trait, name_key(pseudonyms.get(p.name, p.value))): place for place, p in enumerate(chosen)}
    return memberships_of(
        trait_columns(annotations), lambda trait, value: places.get((trait, name_key(value)), NO_GROUP)
    )


def _against_own_votes(counts: Array, probabilities: Array, votes: Array, ordinal: bool) -> dict[str, Any]:
    labels = consensus(counts, ordinal)
    decided, (cell, label) = labels != NO_LABEL, np.nonzero(counts)
    weights = counts[cell, label]
    return {
        "own_posts": int(decided.sum()),
        "own_macro_f1": macro_f1(labels[decided], votes[decided]) if decided.any() else None,
        "own_soft_distance": _soft_distance(probabilities, counts),
        "own_log_loss": -float(np.average(np.log(probabilities[cell, label] + TINY), weights=weights)),
        "own_calibration_error": calibration_error(label, probabilities[cell], weights),
    }


def _per_perspective(said: Predictions, truth: Array, cells: Cells) -> Iterator[PerspectiveResult]:
    verdicts, truth = said.calibrated, truth[said.sample]
    known = truth != NO_LABEL
    for place, own in enumerate(cells.by_perspective(verdicts.votes.shape[1])):
        votes = cells.counts[own], said.own_probabilities[own], said.own_votes[own]
        yield PerspectiveResult(
            macro_f1=macro_f1(truth[known], verdicts.votes[known, place]),
            auc=auc(truth[known], verdicts.probabilities[known, place]),
            **(_against_own_votes(*votes, verdicts.decision.ordinal) if len(own) else {}),
        )


def _annotator_error(
    said: Predictions, cells: Cells, judgements: pl.DataFrame, person: Array, ratings: Array | None
) -> float:
    """The mean over posts of the mean error in its annotators' labels. A newcomer is taken as the average."""
    post, label, weight = (judgements[name].to_numpy() for name in ("post", "label", "weight"))
    probabilities, known = said.mean_probabilities[post], person != NO_GROUP
    probabilities[known] = said.own_probabilities[cells.find(post[known], person[known])]
    if ratings is None:
        errors = last_argmax(probabilities) != label
    else:
        span = np.ptp(ratings) + np.diff(ratings).min()  # a scale from 1 to 6 has six steps
        errors = np.abs(ratings[median(probabilities)] - ratings[label]) / span
    return float(np.mean(np.bincount(post, weight * errors) / np.bincount(post, weight)))


def _measure(
    scorer: Scorer, annotations: Annotations, truth: Array, run: RunFolder | None
) -> tuple[Evaluation, Predictions]:
    manifest, names, pseudonyms = scorer.manifest, scorer.perspectives, run.record.pseudonyms if run else {}
    memberships = _memberships(scorer, annotations, pseudonyms)
    counts, known = annotations.label_counts(), truth != NO_LABEL
    cells = count_cells(annotations.judgements, memberships, len(manifest.labels))
    said = predict(scorer, annotations.posts, cells)
    ratings = np.array(manifest.labels, np.float32) if scorer.decision.ordinal else None
    chosen = (manifest.perspectives[index] for index in scorer.chosen)
    personal, annotator_error = {each.trait for each in chosen if each.name in pseudonyms}, None
    if people := [place for place, trait in enumerate(annotations.traits.columns) if trait in personal]:
        person = memberships[:, people[0]]
        annotator_error = _annotator_error(said, cells, annotations.judgements, person, ratings)
    seen = among(annotations.posts["text"], run.posts()["text"]) if run else None
    result = Evaluation(
        **quality(truth, said.labels[scorer.rule], said.probability, ratings).model_dump(),
        macro_f1_interval=interval(bootstrap_f1(truth[known], said.labels[scorer.rule][known])),
        aggregation=scorer.rule,
        precision=scorer.precision,
        threshold=scorer.threshold,
        unfamiliar_posts=int(said.unfamiliar[known].sum()),
        tied_posts=int((~known).sum()),
        seen_in_training=None if seen is None else int(seen[known].sum()),
        soft_distance=_soft_distance(said.mean_probabilities, counts) if counts.sum() > len(counts) else None,
        annotator_error=annotator_error,
        rules={rule: macro_f1(truth[known], labels[known]) for rule, labels in said.labels.items()},
        perspectives=dict(zip(names, _per_perspective(said, truth, cells), strict=True)),
        decision_share=dict(zip(names, decision_shares(said.calibrated), strict=True)),
        decision_share_uncalibrated=dict(zip(names, decision_shares(said.uncalibrated), strict=True)),
    )
    return result, said


def evaluate(
    data: str | Path,
    *,
    bundle: str | Path = DEFAULT_BUNDLE,
    report: str | Path | None = None,
    run: str | Path | None = None,
    config: str | Path | None = None,
    **settings: Any,
) -> Evaluation:
    """Measure a bundle against labelled posts.

    Args:
        data: Labelled posts, with one row per post or per judgement.
        bundle: The bundle's folder.
        report: Where to also write a self-contained HTML page.
        run: The bundle's run, if it is not beside it. It tells which posts were seen in training.
        config: A TOML file that says how to read the data.
        **settings: The options of `Scorer`, and a config file's keys for reading a table.

    Returns:
        Figures such as `macro_f1` and `auc`, under the names that `manyviews evaluate --json` prints.

    Raises:
        ManyviewsError: A setting is unknown or wrong, or the bundle or the data is unusable.
    """
    if report is not None and Path(report).suffix.lower() not in (".html", ".htm"):
        raise ManyviewsError("The report is a web page: end its name in .html.")
    scorer = Scorer(bundle, **asdict(take_options(ScorerOptions, settings)))
    manifest, found = scorer.manifest, _find_run(scorer, run)
    inherited = {key: found.record.config[key] for key in _READ_AS_IN_TRAINING} if found else {}
    traits = {"by": list(dict.fromkeys(p.trait for p in manifest.perspectives)), "split_column": None}
    reading = make_config(inherited | given_settings(config, {"data": data, **settings}) | traits)
    preprocessing, labels = manifest.preprocessing, Labels(manifest.labels, manifest.merged_labels)
    annotations = read_annotations(
        reading, Terms(labels, preprocessing.cleaning, preprocessing.reads_context)
    )
    truth = consensus(annotations.label_counts(), scorer.decision.ordinal)
    if (truth == NO_LABEL).all():
        raise ManyviewsError(f"No post in {data} has a majority label.")
    result, said = _measure(scorer, annotations, truth, found)
    if report is not None:
        from manyviews_train.assess.report import write_report

        posts = annotations.posts[said.sample]
        write_report(
            Path(report), result, manifest, posts, truth[said.sample], said.calibrated, said.uncalibrated
        )
        log.info("Report: %s", report)
    return result
