"""`manyviews train`: annotations in, a run out."""

import logging
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import checksum, digest, staged_folder
from manyviews_score.manifest import Provenance
from manyviews_score.options import DEFAULT_RUN
from manyviews_score.text_tables import perspective_table
from manyviews_train.annotations import read_annotations
from manyviews_train.config import EXAMPLE_DATA, Config, given_settings, make_config
from manyviews_train.decisions import cross_fitted_quality, fit_decision
from manyviews_train.distillation import RunTeacher
from manyviews_train.encoders import Encoder
from manyviews_train.features import Embedder
from manyviews_train.fitting import fit_network
from manyviews_train.model import Model
from manyviews_train.perspectives import make_dataset
from manyviews_train.replacing import check_replaceable
from manyviews_train.run import Run, save_run
from manyviews_train.run_record import RUN_FILE, RunRecord
from manyviews_train.splits import FOLDS, families

log = logging.getLogger("manyviews")


def _is_example(location: str) -> bool:
    path = Path(location)
    return (
        path.is_file()
        and path.stat().st_size == EXAMPLE_DATA.stat().st_size
        and checksum(path) == checksum(EXAMPLE_DATA)
    )


def train(
    data: str | Path | None = None,
    *,
    config: str | Path | None = None,
    out: str | Path = DEFAULT_RUN,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Train on annotations and save the run. Settings are the config's keys, and unknown ones are refused."""
    return train_with(make_config(given_settings(config, {"data": data, **settings})), Path(out), overwrite)


def train_with(config: Config, out: Path, overwrite: bool) -> Run:
    source_id = digest(config.data if "://" in config.data else str(Path(config.data).resolve()))
    check_replaceable(out, RunRecord, RUN_FILE, source_id, overwrite)
    if config.teacher and Path(config.teacher).resolve() == out.resolve():
        raise ManyviewsError("The student would replace its teacher. Choose another --out.")
    dataset = make_dataset(read_annotations(config, usual_split=config.published_split))
    if (config.target_precision or config.target_recall) and len(dataset.labels) > 2:
        raise ManyviewsError("A target precision or recall needs two classes.")
    embedder = Embedder(Encoder(config.encoder), config.device, config.cache)
    log.info("%s", perspective_table(dataset.perspectives, dataset.labels))
    log.info("Training on %s posts, on %s", f"{len(dataset.posts):,}", embedder.device)
    if dataset.validation is not None and dataset.validation.shape[1] > 1:
        log.warning(
            "The data's own split lets one group's held-out post train another: quality is optimistic"
        )

    with staged_folder(out) as staged:
        teacher = RunTeacher(config, dataset) if config.teacher else None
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
        record = save_run(
            staged,
            Model(network, *fit_decision(fit.held, config)),
            dataset.posts.with_columns(targets=pl.Series(dataset.targets), fitted=pl.Series(fit.fitted)),
            labels=dataset.labels,
            perspectives=dataset.perspectives,
            default_rule=config.aggregation,
            quality=cross_fitted_quality(fit.held, families(dataset.posts[fit.held_rows]) % FOLDS, config),
            provenance=provenance,
            choices=fit.choices,
            config=config.model_dump(mode="json"),
            pseudonyms=dataset.pseudonyms,
        )
        check_replaceable(out, RunRecord, RUN_FILE, source_id, overwrite)
    return Run(out, record)
