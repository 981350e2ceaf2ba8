"""`manyviews train`: annotations in, a run out."""

from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, log
from manyviews_score.folders import checksum, digest, staged_folder
from manyviews_score.format.manifest import Baseline, Provenance
from manyviews_score.format.text_tables import NO_BETTER_THAN_CHANCE, perspective_table
from manyviews_train.config import EXAMPLE_DATA, Config, DecisionConfig, given_settings, make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.languages import find_languages, with_encoder
from manyviews_train.data.perspectives import make_dataset, warn_if_anonymous
from manyviews_train.data.splits import FOLDS, families
from manyviews_train.data.votes import NO_LABEL, one_hot
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.familiarity import fit_familiarity
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit.decisions import cross_fitted, fit_decision
from manyviews_train.fit.distillation import read_unlabelled
from manyviews_train.fit.fitting import Fit, fit_network
from manyviews_train.fit.metrics import beats_chance, quality
from manyviews_train.fit.scale import settle_scale
from manyviews_train.options import DEFAULT_RUN
from manyviews_train.runs.model import Model
from manyviews_train.runs.replacing import check_replaceable
from manyviews_train.runs.run import Run, save_run
from manyviews_train.runs.run_record import RUN_FILE, RunRecord
from manyviews_train.runs.teacher import RunTeacher


def _is_example(location: str) -> bool:
    path = Path(location)
    alike = path.is_file() and path.stat().st_size == EXAMPLE_DATA.stat().st_size
    return alike and checksum(path) == checksum(EXAMPLE_DATA)


def _held_out_figures(
    fit: Fit, dataset: Dataset, unfamiliar: Array, config: DecisionConfig
) -> dict[str, Any]:
    held, family = fit.held, families(dataset.posts[fit.held_rows], dataset.annotations.cleaning)
    labels, probability = cross_fitted(held, family % FOLDS, config)
    truth, familiar = np.where(held.unseen, held.overall, NO_LABEL), held.unseen & ~unfamiliar[fit.held_rows]
    shares = {
        rule: one_hot(said[familiar], len(dataset.labels)).mean(axis=0) for rule, said in labels.items()
    }
    return {
        "quality": quality(truth, labels[config.aggregation], probability, dataset.ratings),
        "beats_chance": beats_chance(truth, probability, family),
        "baseline": Baseline(
            unfamiliar_share=float(unfamiliar.mean()),
            label_shares={rule: share.tolist() for rule, share in shares.items()},
            mean_probability=probability[familiar].mean(axis=0).tolist(),
        ),
    }


def train(
    data: str | Path | None = None,
    *,
    config: str | Path | None = None,
    out: str | Path = DEFAULT_RUN,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Train a calibrated model for each group of annotators, and save it as a run.

    Args:
        data: Annotations, one row per judgement: a file, folder, glob, s3:// or hf:// location.
        config: A TOML file of settings, which the other arguments override.
        out: The run's folder.
        overwrite: Replace a run that was trained on other data.
        **settings: Any key of a config file, such as `by=["gender"]` or `preset="fast"`.

    Returns:
        The run, which `export` takes. Its held-out quality is `run.record.quality`.

    Raises:
        ManyviewsError: A setting is unknown or wrong, the data is unusable, or `out` may not be replaced.
    """
    return train_with(make_config(given_settings(config, {"data": data, **settings})), Path(out), overwrite)


def train_with(config: Config, out: Path, overwrite: bool) -> Run:
    source_id = digest(config.data if "://" in config.data else str(Path(config.data).resolve()))
    check_replaceable(out, RunRecord, RUN_FILE, source_id, overwrite)
    if config.teacher and Path(config.teacher).resolve() == out.resolve():
        raise ManyviewsError("The student would replace its teacher. Choose another --out.")
    dataset = make_dataset(read_annotations(config, usual_split=config.published_split), config)
    warn_if_anonymous(dataset)
    if config.has_target and len(dataset.labels) > 2:
        raise ManyviewsError("A target precision or recall needs two classes.")
    languages = find_languages(dataset.posts["text"])
    config = with_encoder(config, languages)
    embedder = Embedder(Encoder(config.encoder), config.device, config.cache)
    log.info("%s", perspective_table(dataset.perspectives, dataset.labels))
    log.info("Training on %s posts, on %s", f"{len(dataset.posts):,}", embedder.device)
    dataset = settle_scale(dataset, config, config, embedder)
    if dataset.has_split:  # the run records how it was in fact validated
        config = config.model_copy(update={"validation": "holdout"})

    with staged_folder(out) as staged:
        teacher = None
        if config.teacher and config.unlabelled:
            unlabelled = read_unlabelled(config.unlabelled, config, dataset.posts["text"])
            teacher = RunTeacher(Run.open(config.teacher), unlabelled, dataset, config.device, config.cache)
        fit = fit_network(dataset, config, embedder, staged.with_name("fine-tuned"), teacher)
        network = fit.network
        provenance = Provenance(
            manyviews_version=metadata.version("manyviews"),
            model=config.model,
            encoder=embedder.encoder.name,
            layers=network.setting.layers,
            flops_per_token=len(network.encoders) * embedder.encoder.flops_per_token(network.setting.layers),
            seed=config.seed,
            source=config.source or PurePosixPath(Path(config.data).as_posix()).name,
            licence=config.licence,
            example=_is_example(config.data),
            source_id=source_id,
        )
        familiarity, unfamiliar = fit_familiarity(network.setting.tokenizer, dataset.posts["text"])
        record = save_run(
            staged,
            Model(network, *fit_decision(fit.held, config), familiarity),
            dataset.posts.with_columns(targets=pl.Series(fit.targets), fitted=pl.Series(fit.fitted)),
            labels=dataset.labels,
            merged_labels=dataset.annotations.labels.merged,
            perspectives=dataset.perspectives,
            default_rule=config.aggregation,
            provenance=provenance,
            choices=fit.choices,
            config=config.model_dump(mode="json"),
            languages=languages,
            pseudonyms=dataset.pseudonyms,
            **_held_out_figures(fit, dataset, unfamiliar, config),
        )
        check_replaceable(out, RunRecord, RUN_FILE, source_id, overwrite)
    if not record.beats_chance:
        log.warning(NO_BETTER_THAN_CHANCE)
    return Run(out, record)
