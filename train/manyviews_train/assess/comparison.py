"""`manyviews compare`: models x groupings x seeds, each fitted once and kept, so that it can continue."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product, starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyviews_score.errors import ManyviewsError, log
from manyviews_score.folders import whole_file
from manyviews_score.format.aggregation import RULES, Verdicts
from manyviews_score.format.labels import Label
from manyviews_score.format.records import write_record
from manyviews_score.options import (
    FileFormat,
    Names,
    Rule,
    as_names,
    check_choice,
    checks_keywords,
    is_location,
    select_arguments,
)
from manyviews_train.assess.significance import Arm, Comparison, Outcomes, family_of, summarise, too_few_seeds
from manyviews_train.assess.timed_fits import TimedEmbedder, TimedFit, TimedFits
from manyviews_train.config import Config, DecisionConfig, given_settings, make_config
from manyviews_train.data.annotations import Annotations, Terms, read_annotations
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.languages import find_languages, with_encoder
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.data.splits import has_duplicate_in, has_given_split
from manyviews_train.data.votes import NO_LABEL, consensus
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.fit.decisions import fit_decision
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.metrics import decision_shares
from manyviews_train.fit.scale import found_nominal
from manyviews_train.options import (
    DEFAULT_COMPARISON,
    Bins,
    Calibration,
    Kernel,
    LearnFrom,
    LongPosts,
    Preset,
    Scale,
    SettingsByQuestion,
    Span,
    TrainingDevice,
    Validation,
)

CLASSICAL_MODELS = ("logistic", "svm", "forest", "xgboost")
_WITHOUT_GROUPS: dict[str, Any] = {"by": [], "bins": {}, "traits": None, "annotator_column": None}


def parse_seeds(text: str) -> list[int]:
    ranges = [re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", part) for part in text.split(",")]
    spans = [range(int(found[1]), int(found[2] or found[1]) + 1) for found in ranges if found]
    if len(spans) < len(ranges) or not 0 < sum(map(len, spans)) <= 1000:
        raise ManyviewsError("--seeds takes up to 1,000 seeds, as a range like 10-20 or a list like 1,2,3.")
    return list(dict.fromkeys(seed for span in spans for seed in span))


def shuffle_groups(annotations: Annotations, seed: int) -> Annotations:
    """Random groups of the same sizes: annotators swap traits, or else a post's judgements swap groups.

    Either way, a given split holds out the same posts as before.
    """
    random, judgements = np.random.default_rng(seed), annotations.judgements
    if judgements["annotator"].null_count() or annotations.personal:
        post = judgements["post"].to_numpy()
        donors = np.empty(len(post), np.int64)
        donors[np.argsort(post, kind="stable")] = np.lexsort((random.random(len(post)), post))
        # A split may differ by group, so it moves with the traits. Donors are rows of the same post.
        judgements = judgements.with_columns(pl.col("validation").gather(donors))
    else:
        annotators = judgements["annotator"].to_numpy()
        _, first_row, annotator = np.unique(annotators, return_index=True, return_inverse=True)
        donors = random.permutation(first_row)[annotator]
    return replace(annotations, traits=annotations.traits[donors], judgements=judgements)


def _record(
    outcomes: Outcomes, arm: Arm, dataset: Dataset, fit: TimedFit, decisions: Sequence[DecisionConfig]
) -> None:
    """Add one fit's labels under each calibration and rule."""
    started = time.perf_counter()
    for config in decisions:
        calibrators, decision = fit_decision(fit.held_out, config)
        verdicts = Verdicts(calibrators.apply(fit.test_scores), decision)
        rules_differ = len(dataset.question.perspectives) > 1 and not config.has_target
        for rule in RULES if rules_differ else [arm.rule]:
            variation = arm._replace(calibration=config.calibration, rule=rule)
            outcomes.labels[variation].append(verdicts.labels(rule))
        if arm.groups == "real":
            names = [perspective.name for perspective in dataset.question.perspectives]
            shares = dict(zip(names, decision_shares(verdicts), strict=True))
            outcomes.shares[f"{arm.model}/{config.calibration}"].append(shares)
    calibrating = (time.perf_counter() - started) / len(decisions)
    outcomes.seconds[arm.model, arm.groups].append(fit.seconds | {"calibrating": calibrating})


class _Inputs(NamedTuple):
    train: Annotations
    control: Annotations  # without perspectives
    test: Annotations


def _read_inputs(config: Config, test: str | Path, control_data: str | Path | None) -> _Inputs:
    """The test and control sets are read with the training set's labels and cleaning."""
    annotations = read_annotations(config)
    has_context = annotations.posts["context"].count() > 0 and any(config.context_tokens)
    terms = Terms([annotations.spec], annotations.cleaning, has_context)
    ungrouped = config.model_copy(update=_WITHOUT_GROUPS)
    tested = read_annotations(ungrouped.model_copy(update={"data": str(test), "split_column": None}), terms)
    control = replace(annotations, traits=pl.DataFrame())
    if control_data is not None:
        control = read_annotations(ungrouped.model_copy(update={"data": str(control_data)}), terms)
    return _Inputs(annotations, control, tested)


def _run_arms(
    inputs: _Inputs,
    configs: dict[str, Config],
    groupings: Sequence[str],
    calibrations: Sequence[str],
    seeds: Sequence[int],
    anchor: Arm,
    out: Path,
) -> Comparison:
    # All models share the first one's encoder, so that the posts are embedded once.
    base = with_encoder(next(iter(configs.values())), find_languages(inputs.train.posts["text"]))
    embedder = TimedEmbedder(Encoder(base.encoder), base.device, base.cache or out / "features")
    real = make_dataset(inputs.train, base)
    for warning in real.warnings:
        log.warning("%s", warning)
    estimator = estimator_class(base)(base, embedder, out / "fits")
    ordinal = real.question.ordinal and not found_nominal(real, base, estimator)
    settled = {"encoder": base.encoder, "scale": "ordinal" if ordinal else "nominal"}

    truth = consensus(inputs.test.label_counts(), ordinal)
    posts, truth = inputs.test.posts.filter(truth != NO_LABEL), truth[truth != NO_LABEL]
    fits, outcomes = TimedFits(embedder, posts, out / "fits"), Outcomes()
    decisions = [base.model_copy(update={"calibration": calibration}) for calibration in calibrations]
    for model, grouping, seed in product(configs, groupings, seeds):
        log.info("%s, groups: %s, seed %d", model, grouping, seed)
        config = with_encoder(configs[model].model_copy(update=settled | {"seed": seed}), {})
        annotations = inputs.control if grouping == "none" else inputs.train
        if grouping == "shuffled":
            annotations = shuffle_groups(annotations, seed)
        dataset = make_dataset(annotations, config)
        arm = anchor._replace(model=model, groups=grouping)
        _record(outcomes, arm, dataset, fits.get(dataset, config), decisions)

    seen_in_training = int(has_duplicate_in(posts["text"], inputs.train.posts["text"]).sum())
    return summarise(outcomes, truth, anchor, seen_in_training, redrawn=not has_given_split(real))


@checks_keywords(ignored=("model", "source", "licence", "teacher_encoder", "unlabelled_posts", "usual_label"))
def compare(
    test: str | Path,
    *,
    models: Names | None = None,
    calibrations: Names | None = None,
    seeds: Sequence[int] | int | str = range(10, 21),
    reference: str | None = None,
    control_data: str | Path | None = None,
    controls: bool = True,
    config: str | Path | None = None,
    out: str | Path = DEFAULT_COMPARISON,
    data: str | Path | Sequence[str | Path] | None = None,
    # Reading the annotations
    by: Names | None = None,
    positive: Label | Sequence[Label] | None = None,
    text_column: str | None = None,
    context_column: str | None = None,
    id_column: str | None = None,
    label_column: Names | None = None,
    label_separator: str | None = None,
    questions: Names | None = None,
    per_question: SettingsByQuestion | None = None,
    annotator_column: str | None = None,
    label_columns: Names | None = None,
    count_columns: Names | None = None,
    judgements: str | None = None,
    no_context: bool | None = None,
    clean: bool | None = None,
    traits: str | Path | None = None,
    traits_key: str | None = None,
    bins: Bins | None = None,
    missing_traits: Sequence[str] | None = None,
    missing_labels: Sequence[str] | None = None,
    split_column: str | None = None,
    # Reading a table
    encoding: str | None = None,
    delimiter: str | None = None,
    skip_rows: int | None = None,
    quoting: bool | None = None,
    escape: str | None = None,
    multiline: bool | None = None,
    sheet: str | None = None,
    format: FileFormat | None = None,
    # The model
    preset: Preset | None = None,
    encoder: str | Path | None = None,
    seed: int | None = None,
    device: TrainingDevice | None = None,
    cache: str | Path | None = None,
    learn_from: LearnFrom | None = None,
    scale: Scale | None = None,
    validation: Validation | None = None,
    layers: Sequence[int | float] | None = None,
    context_tokens: Sequence[int] | None = None,
    max_tokens: int | None = None,
    long_posts: LongPosts | None = None,
    pooling: Sequence[Sequence[Span]] | None = None,
    combine_layers: bool | None = None,
    prefer_cheap: bool | None = None,
    share_strength: bool | None = None,
    kernel: Kernel | None = None,
    # Fine-tuning
    epochs: int | None = None,
    patience: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    feed_forward_share: float | None = None,
    with_token_table: bool | None = None,
    # The decision
    calibration: Calibration | None = None,
    aggregation: Rule | None = None,
    target_precision: float | None = None,
    target_recall: float | None = None,
) -> Comparison:
    """Fit several models over several seeds, and test their differences on a test set.

    The arguments that are not listed below are keys of a config file, which docs/training.md describes.
    One that is None is left to `config`, then to the preset, then to its default.

    Args:
        test: Labelled posts to measure on.
        models: The models to fit. By default "logistic", "svm", "forest" and "xgboost".
        calibrations: The calibrations to try. By default "none" and the preset's.
        seeds: Each model is fitted once with each. Text is read as `--seeds` reads it.
        reference: MODEL[/CALIBRATION[/RULE]], which the others are tested against. By default, the first.
        control_data: Annotations for the control without perspectives. By default, `data`.
        controls: Also fit without perspectives, and with shuffled groups.
        config: A TOML file of settings, which the other arguments override.
        out: The folder that keeps embeddings, fits and results.json, so that a comparison can continue.
        data: Annotations to train on: a file, folder, glob, s3:// or hf:// location, or a list of those.

    Returns:
        What `manyviews compare --json` prints.

    Raises:
        ManyviewsError: A setting is unknown or wrong, or the data is unusable.
    """
    settings = select_arguments(locals(), Config.model_fields)
    if not all(is_location(each) for each in (test, data, control_data) if each is not None):
        raise ManyviewsError("compare reads its tables from files. Save the frame, and pass its path.")
    models, calibrations = as_names(models), as_names(calibrations)
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        seeds = ",".join(map(str, seeds))  # so that they are checked as text is, and a repeat counts once
    seeds = parse_seeds(str(seeds))
    out, given = Path(out), given_settings(config, settings)
    configs = {model: make_config(given | {"model": model}) for model in models or CLASSICAL_MODELS}
    base = next(iter(configs.values()))
    if base.unlabelled:
        raise ManyviewsError("compare does not distil: remove `unlabelled` from the config.")
    calibrations = list(dict.fromkeys(calibrations or ["none", base.calibration]))
    for name in calibrations:
        check_choice("calibration", name, Calibration)
    anchor = Arm.parse(reference, list(configs), calibrations)
    for each in configs.values():
        estimator_class(each)  # refuses a model that cannot be validated as asked, before any is fitted
    inputs = _read_inputs(base, test, control_data)
    name = inputs.train.spec.name
    configs = {
        model: each.for_question(name).model_copy(update={"per_question": {}})
        for model, each in configs.items()
    }
    base = next(iter(configs.values()))
    if base.has_target and anchor.rule != "sum-confidence":
        raise ManyviewsError("A target precision or recall is compared under sum-confidence alone.")

    groupings = ["real", "none", "shuffled"] if controls and base.by else ["real"]
    rules = RULES if base.by and not base.has_target else [anchor.rule]
    arms = starmap(Arm, product(configs, groupings, calibrations, rules))
    if not base.split_column:
        for warning in too_few_seeds(len(seeds), len(family_of(arms, anchor))):
            log.warning("%s", warning)
    result = _run_arms(inputs, configs, groupings, calibrations, seeds, anchor, out)
    with whole_file(out / "results.json") as temporary:
        write_record(result, temporary)
    return result
