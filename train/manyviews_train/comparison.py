"""`manyviews compare`: models x groupings x seeds, each fitted once and kept, so that it can continue."""

import logging
import re
import time
from collections.abc import Sequence
from dataclasses import fields, replace
from importlib import metadata
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from manyviews_score.aggregation import RULES, Verdicts
from manyviews_score.arrays import Array, array_digest
from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import digest, remove, whole_file
from manyviews_score.manifest import write_record
from manyviews_score.options import Calibration, check_choice
from manyviews_train.annotations import Annotations, read_annotations
from manyviews_train.config import Config, DataConfig, given_settings, make_config
from manyviews_train.decisions import HeldOut, fit_decision
from manyviews_train.encoders import Encoder
from manyviews_train.features import Embedder
from manyviews_train.fitting import fit_network
from manyviews_train.metrics import decision_shares
from manyviews_train.perspectives import NO_LABEL, Dataset, majority, make_dataset
from manyviews_train.significance import Arm, Comparison, Outcomes, summarise
from manyviews_train.splits import among

log = logging.getLogger("manyviews")

CLASSICAL_MODELS = ("logistic", "svm", "forest", "xgboost")
_STAGES = ("tokenising", "embedding", "training", "predicting")
_NOT_IN_THE_FIT = {*DataConfig.model_fields, "cache", "device", "calibration", "aggregation", "encoder"}


def parse_seeds(text: str) -> list[int]:
    ranges = [re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", part) for part in text.split(",")]
    spans = [range(int(found[1]), int(found[2] or found[1]) + 1) for found in ranges if found]
    if len(spans) < len(ranges) or not 0 < sum(map(len, spans)) <= 1000:
        raise ManyviewsError("--seeds takes up to 1,000 seeds, as a range like 10-20 or a list like 1,2,3.")
    return list(dict.fromkeys(seed for span in spans for seed in span))


def shuffle_groups(annotations: Annotations, seed: int) -> Annotations:
    """Random groups of the same sizes: annotators swap traits, or else a post's labels swap groups."""
    random, judgements = np.random.default_rng(seed), annotations.judgements
    if judgements["annotator"].null_count() or annotations.personal:
        post = judgements["post"].to_numpy()
        donors = np.empty(len(post), np.int64)
        donors[np.argsort(post, kind="stable")] = np.lexsort((random.random(len(post)), post))
    else:
        _, first_row, who = np.unique(
            judgements["annotator"].to_numpy(), return_index=True, return_inverse=True
        )
        donors = random.permutation(first_row)[who]
    swapped = judgements.with_columns(pl.col("validation").gather(donors))
    return replace(annotations, traits=annotations.traits[donors], judgements=swapped)


def _fit_once(
    dataset: Dataset, config: Config, embedder: Embedder, test: pl.DataFrame, out: Path
) -> dict[str, Array]:
    """Uncalibrated scores on held-out and test posts, and the seconds that each stage took."""
    arrays = (
        dataset.targets,
        dataset.counts,
        np.asarray(dataset.validation if dataset.validation is not None else 0),
    )
    content = [dataset.posts.rows(), test.rows(), *map(array_digest, arrays), embedder.encoder.identity]
    method = [metadata.version("manyviews"), config.model_dump(exclude=_NOT_IN_THE_FIT)]
    path = out / "fits" / f"{digest([content, method])}.safetensors"
    if not path.exists():
        started, embedded = time.perf_counter(), embedder.tokenising_seconds + embedder.embedding_seconds
        fit = fit_network(dataset, config, embedder, path.with_suffix(""))
        network, fitted = fit.network, time.perf_counter()
        training = fitted - started - (embedder.tokenising_seconds + embedder.embedding_seconds - embedded)
        # Predicting is timed without the frozen encoder's pass, which every model and seed shares.
        features = None if config.fine_tunes else embedder.features(test, *network.setting)
        started = time.perf_counter()
        scores = network.head.scores(network.features(test, config.device) if features is None else features)
        predicting, started = time.perf_counter() - started, time.perf_counter()
        posts = pl.concat([dataset.posts, test])
        network.setting.tokenizer.encode(posts["text"], posts["context"])
        tokenising = time.perf_counter() - started
        embedding = 0 if config.fine_tunes else embedder.seconds_spent_on(posts, *network.setting)
        seconds = np.array([tokenising, embedding, training, predicting])
        saved = {field.name: getattr(fit.held, field.name) for field in fields(HeldOut)}
        with whole_file(path) as temporary:
            saved |= {"test": scores, "seconds": seconds}
            save_file({name: np.ascontiguousarray(array) for name, array in saved.items()}, temporary)
        remove(path.with_suffix(""))
    return load_file(path)


def compare(
    test: str | Path,
    *,
    models: Sequence[str] | None = None,
    calibrations: Sequence[str] | None = None,
    seeds: Sequence[int] = range(10, 21),
    reference: str | None = None,
    control_data: str | Path | None = None,
    controls: bool = True,
    config: str | Path | None = None,
    out: str | Path = "artifacts/compare",
    **settings: Any,
) -> Comparison:
    out, given = Path(out), given_settings(config, settings)
    configs = {model: make_config(given | {"model": model}) for model in models or CLASSICAL_MODELS}
    base = next(iter(configs.values()))
    if base.teacher:
        raise ManyviewsError("compare does not distil: remove `teacher` from the config.")
    calibrations = list(dict.fromkeys(calibrations or ["none", base.calibration]))
    for calibration in calibrations:
        check_choice("calibration", calibration, Calibration)
    anchor = Arm.parse(reference, list(configs), calibrations)
    annotations = read_annotations(base)
    plain: dict[str, Any] = {"by": [], "bins": {}, "traits": None, "annotator_column": None}
    tested = read_annotations(
        base.model_copy(update=plain | {"data": str(test), "split_column": None}), annotations.labels
    )
    truth = majority(tested.label_counts())
    posts, truth = tested.posts.filter(truth != NO_LABEL), truth[truth != NO_LABEL]
    control = annotations.without_traits()
    if control_data is not None:
        control = read_annotations(
            base.model_copy(update=plain | {"data": str(control_data)}), annotations.labels
        )
    embedder = Embedder(Encoder(base.encoder), base.device, base.cache or out / "features")

    outcomes, groupings = Outcomes(), ["real", "none", "shuffled"] if controls and base.by else ["real"]
    for model, grouping, seed in product(configs, groupings, seeds):
        log.info("%s, groups: %s, seed %d", model, grouping, seed)
        source = (
            shuffle_groups(annotations, seed)
            if grouping == "shuffled"
            else control
            if grouping == "none"
            else annotations
        )
        dataset, seeded = make_dataset(source), configs[model].model_copy(update={"seed": seed})
        saved = _fit_once(dataset, seeded, embedder, posts, out)
        held, started = HeldOut(*(saved[field.name] for field in fields(HeldOut))), time.perf_counter()
        for calibration in calibrations:
            calibrators, decision = fit_decision(held, seeded.model_copy(update={"calibration": calibration}))
            verdicts = Verdicts(calibrators.apply(saved["test"]), decision)
            for rule in RULES if len(dataset.perspectives) > 1 else [anchor.rule]:
                outcomes.labels[Arm(model, grouping, calibration, rule)].append(verdicts.labels(rule))
            if grouping == "real":
                shares = zip((p.name for p in dataset.perspectives), decision_shares(verdicts), strict=True)
                outcomes.shares[f"{model}/{calibration}"].append(dict(shares))
        calibrating = (time.perf_counter() - started) / len(calibrations)
        outcomes.seconds[model, grouping].append(
            dict(zip(_STAGES, saved["seconds"], strict=True)) | {"calibrating": calibrating}
        )

    result = summarise(outcomes, truth, anchor, int(among(posts["text"], annotations.posts["text"]).sum()))
    with whole_file(out / "results.json") as temporary:
        write_record(result, temporary)
    return result
