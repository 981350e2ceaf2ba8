"""`manyviews train`: annotations in, a run out."""

from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyviews_score.arrays import array_digest
from manyviews_score.errors import ManyviewsError, log
from manyviews_score.folders import checksum, digest, staged_folder
from manyviews_score.format.manifest import Provenance
from manyviews_score.format.text_tables import NO_BETTER_THAN_CHANCE, perspective_table
from manyviews_score.names import tidy
from manyviews_train.config import (
    EXAMPLE_DATA,
    Config,
    NetworkConfig,
    make_config,
)
from manyviews_train.config.presets import TEACHER
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.languages import find_languages, usual_encoder, with_encoder
from manyviews_train.data.perspectives import make_dataset, warn_if_anonymous
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.familiarity import fit_familiarity
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit.decisions import fit_decision
from manyviews_train.fit.distillation import OwnTeacher, sample_unlabelled, with_echoes
from manyviews_train.fit.fitting import Fit, fit_network
from manyviews_train.fit.lessons import Teacher
from manyviews_train.fit.scale import settle_scale
from manyviews_train.people.study import Study
from manyviews_train.runs.figures import Trial, table_quality, teaching_figures
from manyviews_train.runs.history import RUN, keep_replaced, make_private
from manyviews_train.runs.model import Model
from manyviews_train.runs.questions import Subject, question_of
from manyviews_train.runs.replacing import check_successor, model_to_replace
from manyviews_train.runs.run import Run, save_run
from manyviews_train.runs.run_record import RunRecord
from manyviews_train.runs.teacher import RunTeacher

TUNING_POSTS = 10_000
_NETWORK_KEYS = {"encoder", *NetworkConfig.model_fields} - {"seed", "device", "epochs"}


def _is_example(location: str) -> bool:
    path = Path(location)
    alike = path.is_file() and path.stat().st_size == EXAMPLE_DATA.stat().st_size
    return alike and checksum(path) == checksum(EXAMPLE_DATA)


class _Candidate(NamedTuple):
    config: Config
    encoder: Encoder
    fit: Fit
    trial: Trial


def _teacher(dataset: Dataset, config: Config, languages: dict[str, float], work: Path) -> Teacher | None:
    if config.unlabelled is None:
        return None
    posts, cache = sample_unlabelled(config, dataset.posts["text"]), config.cache or str(work / "features")
    posts = with_echoes(posts, dataset.posts) if config.model == "tuned" else posts
    if config.teacher:
        return RunTeacher(Run.open(config.teacher), posts, dataset, config.device, cache)
    encoder = Encoder(config.teacher_encoder or usual_encoder("teacher", languages))
    return OwnTeacher(
        posts, dataset, config.model_copy(update=TEACHER), Embedder(encoder, config.device, cache)
    )


def _candidate(
    dataset: Dataset, config: Config, embedder: Embedder, work: Path, teacher: Teacher | None
) -> _Candidate:
    if dataset.has_split:  # the run records how it was in fact validated
        config = config.model_copy(update={"validation": "holdout"})
    fit = fit_network(dataset, config, embedder, work, teacher)
    return _Candidate(config, embedder.encoder, fit, Trial(dataset, fit.held, fit.held_rows, config))


def _tuned_rival(given: Config, dataset: Dataset, languages: dict[str, float]) -> Config | None:
    """On a large corpus, unless the user has said anything about the network."""
    said = given.model_dump(exclude_unset=True)
    if len(dataset.posts) < TUNING_POSTS or given.preset != "default" or said.keys() & _NETWORK_KEYS:
        return None
    return make_config(said | {"model": "tuned", "encoder": usual_encoder("fast", languages)})


def _better(frozen: _Candidate, tuned: _Candidate) -> _Candidate:
    shared = np.intersect1d(frozen.fit.held_rows, tuned.fit.held_rows)
    losses = [each.trial.log_loss(shared) for each in (frozen, tuned)]
    log.info("Held-out log loss: %.4f with a frozen encoder, %.4f with a fine-tuned one", *losses)
    return tuned if losses[1] < losses[0] else frozen


def _source_id(locations: list[str], table: pl.DataFrame | None) -> str:
    if table is not None:
        return array_digest(table.hash_rows().to_numpy())
    ids = {digest(each if "://" in each else str(Path(each).resolve())) for each in locations}
    return "+".join(sorted(ids))


def _source_name(locations: list[str]) -> str:
    return ", ".join(dict.fromkeys(PurePosixPath(Path(each).as_posix()).name for each in locations))


def _check_replaceable(out: Path, source_id: str, subject: Subject, overwrite: bool) -> None:
    if (old := model_to_replace(RUN, out, out)) and not overwrite:
        check_successor(out, old, source_id, subject)


def train_run(config: Config, table: pl.DataFrame | None, out: Path, overwrite: bool) -> Run:
    if config.teacher and Path(config.teacher).resolve() == out.resolve():
        raise ManyviewsError("The student would replace its teacher. Choose another --out.")
    dataset = make_dataset(read_annotations(config, usual_split=config.published_split, table=table), config)
    source_id = _source_id(config.locations, table)
    asked = dataset.annotations.export_question
    subject = Subject(
        question_of(config.model_dump(), asked), dataset.annotations.labels, from_export=bool(asked)
    )
    _check_replaceable(out, source_id, subject, overwrite)
    warn_if_anonymous(dataset)
    if config.has_target and len(dataset.labels) > 2:
        raise ManyviewsError("A target precision or recall needs two classes.")
    given, languages = config, find_languages(dataset.posts["text"])
    config = with_encoder(config, languages)
    embedder = Embedder(Encoder(config.encoder), config.device, config.cache)
    log.info("%s", perspective_table(dataset.perspectives, dataset.labels))
    log.info("Training on %s posts, on %s", f"{len(dataset.posts):,}", embedder.device)
    dataset = settle_scale(dataset, config, config, embedder)
    findings = Study(dataset.annotations, dataset.ordinal, config.seed).traits
    groups = {trait: own.stored() for trait, own in findings.items()}
    with staged_folder(out) as staged:
        make_private(staged.parent)
        work = staged.with_name("fine-tuned")
        teacher = _teacher(dataset, config, languages, work)
        chosen = _candidate(dataset, config, embedder, work, teacher)
        if rival := _tuned_rival(given, dataset, languages):
            embedder = Embedder(Encoder(rival.encoder), rival.device)
            chosen = _better(chosen, _candidate(dataset, rival, embedder, work, teacher))
        record = _save(
            staged,
            chosen,
            source_id,
            question=subject.question,
            question_from_export=subject.from_export,
            languages=languages,
            groups=groups,
        )
        make_private(staged)
        _check_replaceable(out, source_id, subject, overwrite)  # the folder may have changed meanwhile
        keep_replaced(RUN, out, out, record)
    if not record.beats_chance:
        log.warning(NO_BETTER_THAN_CHANCE)
    return Run(out, record)


def _save(folder: Path, chosen: _Candidate, source_id: str, **described: Any) -> RunRecord:
    config, encoder, fit, trial = chosen
    network, dataset = fit.network, fit.lessons.dataset
    provenance = Provenance(
        manyviews_version=metadata.version("manyviews"),
        model=config.model,
        encoder=encoder.name,
        layers=network.setting.layers,
        flops_per_token=sum(each.flops_per_token(network.setting.layers) for each in network.encoders),
        seed=config.seed,
        source=tidy(config.source or _source_name(config.locations)),
        licence=config.licence,
        example=all(map(_is_example, config.locations)),
        source_id=source_id,
    )
    familiarity, unfamiliar = fit_familiarity(network.setting.tokenizer, dataset.posts["text"])
    model = Model(network, *fit_decision(fit.held, config), familiarity)
    return save_run(
        folder,
        model,
        dataset.posts.with_columns(targets=pl.Series(fit.lessons.targets), fitted=pl.Series(fit.fitted)),
        labels=dataset.labels,
        merged_labels=dataset.annotations.labels.merged,
        perspectives=dataset.perspectives,
        default_rule=config.aggregation,
        provenance=provenance,
        choices=fit.choices,
        config=config.model_dump(mode="json"),
        pseudonyms=dataset.pseudonyms,
        table_quality=None if config.model == "table" else table_quality(fit, config),
        teaching=teaching_figures(model, fit.lessons, config.device),
        **trial.figures(unfamiliar),
        **described,
    )
