"""`manyviews evaluate`: a bundle against labelled posts."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyviews_score.arrays import Array, softmax
from manyviews_score.errors import ManyviewsError, log
from manyviews_score.format.aggregation import RULES, Verdicts
from manyviews_score.names import name_key
from manyviews_score.options import DEFAULT_BUNDLE, ScorerOptions, take_options
from manyviews_score.runtime.scorer import Scorer
from manyviews_train.assess.results import Evaluation, PerspectiveResult
from manyviews_train.config import given_settings, make_config
from manyviews_train.data.annotations import Annotations, read_annotations
from manyviews_train.data.perspectives import NO_LABEL, groups, majority
from manyviews_train.data.splits import among
from manyviews_train.fit.decisions import neutral_decision
from manyviews_train.fit.metrics import auc, bootstrap_f1, decision_shares, interval, macro_f1, quality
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


def _per_perspective(
    names: Sequence[str], verdicts: Verdicts, annotations: Annotations, pseudonyms: dict[str, str]
) -> dict[str, PerspectiveResult]:
    truth = majority(annotations.label_counts())
    known = truth != NO_LABEL
    members = {name_key(f"{trait}_{value}"): group for trait, value, group in groups(annotations)}
    results = {}
    for place, name in enumerate(names):
        votes, probabilities = verdicts.votes[:, place], verdicts.probabilities[:, place]
        own: dict[str, Any] = {}
        real_name = f"{name.rpartition('_')[0]}_{pseudonyms[name]}" if name in pseudonyms else name
        if group := members.get(name_key(real_name)):
            counts = group.label_counts()
            labels, judged = majority(counts), counts.any(axis=1)
            decided = labels != NO_LABEL
            own = {
                "own_posts": int(decided.sum()),
                "own_macro_f1": macro_f1(labels[decided], votes[decided]) if decided.any() else None,
                "own_soft_distance": _soft_distance(probabilities[judged], counts[judged]),
            }
        f1, area = macro_f1(truth[known], votes[known]), auc(truth[known], probabilities[known])
        results[name] = PerspectiveResult(macro_f1=f1, auc=area, **own)
    return results


def _verdicts(scorer: Scorer, posts: pl.DataFrame) -> tuple[Verdicts, Verdicts, Array]:
    """After calibration and before it, and which posts are unfamiliar."""
    sequences = scorer.tokenizer.encode(posts["text"], posts["context"])
    unfamiliar, probabilities, scores = scorer.run(sequences, ["probabilities", "scores"])
    if not sequences.lengths.all():
        raise ManyviewsError(
            f"A post has no text that the model can read: {posts['text'][int(sequences.lengths.argmin())]!r}."
        )
    calibrated, raw = probabilities[:, scorer.chosen], softmax(scores[:, scorer.chosen])
    return Verdicts(calibrated, scorer.decision), Verdicts(raw, neutral_decision(*raw.shape[1:])), unfamiliar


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
    annotations = read_annotations(reading, manifest.labels, manifest.preprocessing)
    counts = annotations.label_counts()
    truth = majority(counts)
    known = truth != NO_LABEL
    if not known.any():
        raise ManyviewsError(f"No post in {data} has a majority label.")

    verdicts, uncalibrated, unfamiliar = _verdicts(scorer, annotations.posts)
    predicted, names = verdicts.labels(scorer.rule), scorer.perspectives
    whole = len(names) == len(manifest.perspectives)
    result = Evaluation(
        **quality(truth, predicted, verdicts.probability).model_dump(),
        macro_f1_interval=interval(bootstrap_f1(truth[known], predicted[known])),
        aggregation=scorer.rule,
        precision=scorer.precision,
        threshold=scorer.threshold,
        unfamiliar_posts=int(unfamiliar[known].sum()),
        tied_posts=int((~known).sum()),
        seen_in_training=int(among(annotations.posts["text"], found.posts()["text"])[known].sum())
        if found
        else None,
        soft_distance=_soft_distance(verdicts.probabilities.mean(axis=1), counts)
        if counts.sum() > len(counts)
        else None,
        rules={
            r: macro_f1(truth[known], verdicts.labels(r)[known]) for r in RULES if whole or r != "stacking"
        },
        perspectives=_per_perspective(names, verdicts, annotations, found.record.pseudonyms if found else {}),
        decision_share=dict(zip(names, decision_shares(verdicts), strict=True)),
        decision_share_uncalibrated=dict(zip(names, decision_shares(uncalibrated), strict=True)),
    )
    if report is not None:
        from manyviews_train.assess.report import write_report

        write_report(Path(report), result, manifest, annotations.posts, truth, verdicts, uncalibrated)
        log.info("Report: %s", report)
    return result
