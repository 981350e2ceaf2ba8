"""The steps of `manyviews train`, from annotations to a saved run. Start reading at `train_run`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyviews_score.errors import ManyviewsError, log
from manyviews_score.folders import staged_folder
from manyviews_score.format.text_tables import NO_BETTER_THAN_CHANCE, perspective_table
from manyviews_train.config import Config, NetworkConfig, make_config
from manyviews_train.data.annotations import Annotations, read_annotations
from manyviews_train.data.dataset import Dataset, usual_label_of
from manyviews_train.data.languages import find_languages, usual_encoder, with_encoder
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.data.splits import Split
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.familiarity import fit_familiarity
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit.decisions import fit_decision
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.estimators.base import Estimator, Fit
from manyviews_train.fit.estimators.distillation import Distilled, Teacher
from manyviews_train.fit.estimators.paper import published_split_column
from manyviews_train.fit.held_out import validate
from manyviews_train.fit.network import Network
from manyviews_train.fit.scale import is_ordinal
from manyviews_train.fit.unlabelled import sample_unlabelled
from manyviews_train.people.study import Study
from manyviews_train.runs.combination import learn_combination
from manyviews_train.runs.figures import CrossFitted, table_quality, teaching_figures
from manyviews_train.runs.history import RUN, keep_replaced, make_private
from manyviews_train.runs.model import Model
from manyviews_train.runs.provenance import provenance_of, source_id_of
from manyviews_train.runs.questions import Subject, question_of
from manyviews_train.runs.replacing import check_successor, model_to_replace
from manyviews_train.runs.run import Run, save_run
from manyviews_train.runs.run_record import RunRecord
from manyviews_train.runs.teacher import make_teacher

TUNING_POSTS = 10_000
_NETWORK_KEYS = {"encoder", *NetworkConfig.model_fields} - {"seed", "device", "epochs"}


class _Candidate(NamedTuple):
    """A fitted network, of which training may make two and keep one."""

    config: Config
    encoder_name: str
    fit: Fit
    network: Network  # with its group effects
    predictions: CrossFitted


def train_run(given: Config, table: pl.DataFrame | None, out: Path, overwrite: bool) -> Run:
    if given.teacher and Path(given.teacher).resolve() == out.resolve():
        raise ManyviewsError("The student would replace its teacher. Choose another --out.")
    usual_split = published_split_column(given, estimator_class(given))
    annotations = read_annotations(given, usual_split=usual_split, table=table)
    dataset = _checked_dataset(annotations, given)
    source_id, subject = source_id_of(given.locations, table), _subject(annotations, given)
    _check_replaceable(out, source_id, subject, overwrite)

    languages = find_languages(dataset.posts["text"])
    config = with_encoder(given, languages)
    embedder = Embedder(Encoder(config.encoder), config.device, config.cache)
    embedder.encoder.warn_of_unused(config.max_tokens if "max_tokens" in given.model_fields_set else None)
    log.info("%s", perspective_table(dataset.perspectives, dataset.question.labels))
    log.info("Training on %s posts, on %s", f"{len(dataset.posts):,}", embedder.device)

    with staged_folder(out) as staged:
        make_private(staged.parent)
        estimator = estimator_class(config)(config, embedder, staged.with_name("fine-tuned"))
        if dataset.question.ordinal and not is_ordinal(dataset, config, estimator):
            nominal = config.model_copy(update={"scale": "nominal"})
            dataset = _checked_dataset(annotations, nominal, already_logged=dataset.warnings)
        findings = Study(annotations, dataset.question.ordinal, config.seed).traits
        chosen = _best_candidate(
            dataset, estimator, config, _tuned_rival(given, dataset, languages), languages
        )
        record = _save(
            staged,
            chosen,
            source_id,
            question=subject.question,
            question_from_export=subject.from_export,
            merged_labels=annotations.labels.merged,
            languages=languages,
            groups={trait: finding.stored() for trait, finding in findings.items()},
        )
        make_private(staged)
        _check_replaceable(out, source_id, subject, overwrite)  # the folder may have changed meanwhile
        keep_replaced(RUN, out, out, record)
    if not record.beats_chance:
        log.warning(NO_BETTER_THAN_CHANCE)
    return Run(out, record)


def _checked_dataset(
    annotations: Annotations, config: Config, already_logged: tuple[str, ...] = ()
) -> Dataset:
    dataset = make_dataset(annotations, config)
    for warning in dataset.warnings:
        if warning not in already_logged:
            log.warning("%s", warning)
    if config.has_target and len(dataset.question.labels) > 2:
        raise ManyviewsError("A target precision or recall needs two classes.")
    usual_label_of(dataset, config)  # so that a wrong name is refused before the training
    return dataset


def _subject(annotations: Annotations, config: Config) -> Subject:
    asked = annotations.export_question
    return Subject(question_of(config.model_dump(), asked), annotations.labels, from_export=bool(asked))


def _check_replaceable(out: Path, source_id: str, subject: Subject, overwrite: bool) -> None:
    if (old := model_to_replace(RUN, out, out)) and not overwrite:
        check_successor(out, old, source_id, subject)


def _tuned_rival(given: Config, dataset: Dataset, languages: dict[str, float]) -> Config | None:
    """A fine-tuned trunk is tried too on a large corpus, unless the user set anything about the network."""
    settings = given.model_dump(exclude_unset=True)
    if len(dataset.posts) < TUNING_POSTS or given.preset != "default" or settings.keys() & _NETWORK_KEYS:
        return None
    return make_config(settings | {"model": "tuned", "encoder": usual_encoder("fast", languages)})


def _best_candidate(
    dataset: Dataset, estimator: Estimator, config: Config, rival: Config | None, languages: dict[str, float]
) -> _Candidate:
    split, teaching = estimator.split(dataset), None
    if config.unlabelled:
        unlabelled = sample_unlabelled(config, dataset.posts["text"])
        teaching = make_teacher(config, dataset, languages, estimator.work), unlabelled
    first = _candidate(dataset, split, estimator, config, teaching)
    if rival is None:
        return first
    embedder = Embedder(Encoder(rival.encoder), rival.device)
    second = _candidate(
        dataset, split, estimator_class(rival)(rival, embedder, estimator.work), rival, teaching
    )
    common_rows = np.intersect1d(first.predictions.rows, second.predictions.rows)
    first_loss, second_loss = (each.predictions.log_loss(common_rows) for each in (first, second))
    log.info(
        "Log loss on %s held-out posts: %.4f with a frozen encoder, %.4f with a fine-tuned one",
        *(f"{len(common_rows):,}", first_loss, second_loss),
    )
    return second if second_loss < first_loss else first


def _candidate(
    dataset: Dataset,
    split: Split,
    estimator: Estimator,
    config: Config,
    teaching: tuple[Teacher, pl.DataFrame] | None,
) -> _Candidate:
    fit = (Distilled(estimator, *teaching) if teaching else estimator).fit(dataset, split)
    if len(fit.split.folds) == 1:  # the run records how it was in fact validated
        config = config.model_copy(update={"validation": "holdout"})
    network, held_out, rows = validate(fit)
    predictions = CrossFitted(fit, held_out, rows, config)
    return _Candidate(config, estimator.embedder.encoder.name, fit, network, predictions)


def _save(folder: Path, chosen: _Candidate, source_id: str, **described: Any) -> RunRecord:
    config, encoder_name, fit, network, predictions = chosen
    dataset = fit.training_set.dataset
    calibrators, decision = fit_decision(predictions.held_out, config)
    familiarity, unfamiliar = fit_familiarity(network.setting.tokenizer, dataset.posts["text"])
    model = Model(network, calibrators, decision, familiarity, None, usual_label_of(dataset, config))
    model = replace(model, combination=learn_combination(model, fit, config))
    posts = dataset.posts.with_columns(
        targets=pl.Series(fit.training_set.targets), fitted=pl.Series(~fit.split.served.unseen)
    )
    return save_run(
        folder,
        model,
        posts,
        labels=dataset.question.labels,
        perspectives=dataset.perspectives,
        pseudonyms=dataset.pseudonyms,
        default_rule=config.aggregation,
        provenance=provenance_of(network, encoder_name, config, source_id),
        choices=fit.hyperparameters,
        config=config.model_dump(mode="json"),
        quality=predictions.quality,
        beats_chance=predictions.beats_chance,
        baseline=predictions.baseline(unfamiliar),
        table_quality=None if config.model == "table" else table_quality(fit, predictions, config),
        teaching=teaching_figures(model, fit, config.device),
        **described,
    )
