"""The steps of `manyviews train`, from annotations to a saved run. Start reading at `train_run`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from manyviews_score.errors import ManyviewsError, listing, log, naming_question
from manyviews_score.folders import staged_folder
from manyviews_score.format.naming import numbered
from manyviews_score.format.text_tables import chance_warning, perspective_table
from manyviews_train.candidates import Candidate, best_candidate, tuned_rival
from manyviews_train.config import Config
from manyviews_train.data.annotations import Annotations, AnnotationSet, read_questions
from manyviews_train.data.answers.questions import OWN_SETTINGS
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.languages import find_languages, with_encoder
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.familiarity import Familiarity, fit_familiarity
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit.decisions import fit_decision
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.estimators.paper import published_split_column
from manyviews_train.fit.scale import found_nominal
from manyviews_train.people.study import Study
from manyviews_train.progress import track
from manyviews_train.runs.combination import learn_combination
from manyviews_train.runs.figures import check_features, table_quality, table_scores, teaching_figures
from manyviews_train.runs.history import RUN, keep_replaced, make_private
from manyviews_train.runs.model import Model
from manyviews_train.runs.provenance import provenance_of, source_id_of
from manyviews_train.runs.questions import Subject, named_question, question_of
from manyviews_train.runs.replacing import check_successor, model_to_replace
from manyviews_train.runs.run import Run, save_run
from manyviews_train.runs.run_record import FittedQuestion, RunRecord


def train_run(given: Config, table: pl.DataFrame | None, out: Path, overwrite: bool) -> Run:
    if given.teacher and Path(given.teacher).resolve() == out.resolve():
        raise ManyviewsError("The student would replace its teacher. Choose another --out.")
    usual_split = published_split_column(given, estimator_class(given))
    annotations = read_questions(given, usual_split=usual_split, table=table)
    dataset = _checked_dataset(annotations, given)
    source_id = source_id_of(given.locations, table)
    _check_replaceable(out, source_id, _subjects(annotations, dataset, given), overwrite)

    languages = find_languages(dataset.posts["text"])
    config = with_encoder(given, languages)
    embedder = Embedder(Encoder(config.encoder), config.device, config.cache)
    embedder.encoder.warn_of_unused(config.max_tokens if "max_tokens" in given.model_fields_set else None)
    log.info("%s", _describe(dataset))
    log.info("Training on %s posts, on %s", f"{len(dataset.posts):,}", embedder.device)

    with staged_folder(out) as staged:
        make_private(staged.parent)
        estimator = estimator_class(config)(config, embedder, staged.with_name("fine-tuned"))
        if nominal := found_nominal(dataset, config, estimator):
            dataset = _checked_dataset(annotations, config, nominal, already_logged=dataset.warnings)
        subjects = _subjects(annotations, dataset, given)
        described = list(map(_described, subjects, _studies(annotations, dataset, config.seed)))
        chosen = best_candidate(dataset, estimator, config, tuned_rival(given, dataset, languages), languages)
        record = _save(staged, chosen, described, source_id, languages)
        make_private(staged)
        _check_replaceable(out, source_id, subjects, overwrite)  # the folder may have changed meanwhile
        keep_replaced(RUN, out, out, record)
    if warning := chance_warning(record, record.questions):
        log.warning("%s", warning)
    return Run(out, record)


def _checked_dataset(
    annotations: AnnotationSet,
    config: Config,
    nominal: Sequence[str] = (),
    already_logged: Sequence[str] = (),
) -> Dataset:
    dataset = make_dataset(annotations, config, nominal)
    for warning in dataset.warnings:
        if warning not in already_logged:
            log.warning("%s", warning)
    for question in dataset.questions:
        settings = config.for_question(question.name)
        with naming_question(question.name, dataset.has_several_questions, OWN_SETTINGS):
            if settings.has_target and len(question.labels) > 2:
                raise ManyviewsError("A target precision or recall needs two classes.")
            question.usual_label(settings.usual_label)  # so that a wrong name is refused before the training
    return dataset


def _describe(dataset: Dataset) -> str:
    if not dataset.has_several_questions:
        return perspective_table(dataset.question.perspectives, dataset.question.labels)
    names = [question.name for question in dataset.questions]
    return f"{len(names)} questions: {listing(names, len(names))}"


def _learnt(annotations: AnnotationSet, dataset: Dataset) -> list[Annotations]:
    """Those of the dataset's questions, in its order."""
    names = {question.name for question in dataset.questions}
    return [each for each in annotations.questions if each.spec.name in names]


def _subjects(annotations: AnnotationSet, dataset: Dataset, config: Config) -> list[Subject]:
    subjects = []
    for each in _learnt(annotations, dataset):
        name, labels, listed_in = each.spec
        identity = named_question(name, listed_in)
        if not (dataset.has_several_questions or each.from_export or listed_in):
            identity = question_of(config.model_dump() | {"label_column": name})
        subjects.append(Subject(identity, labels, each.from_export))
    return subjects


def _studies(annotations: AnnotationSet, dataset: Dataset, seed: int) -> Iterator[Study]:
    for each, question in zip(_learnt(annotations, dataset), dataset.questions, strict=True):
        yield Study(each, question.ordinal, seed, questions_tested=len(dataset.questions))


def _described(subject: Subject, study: Study) -> dict[str, Any]:
    """The fields of a question's record that come from its annotations alone."""
    return {
        "question": subject.question,
        "question_from_export": subject.from_export,
        "labels": subject.labels.names,
        "merged_labels": subject.labels.merged,
        "groups": {trait: finding.stored() for trait, finding in study.traits.items()},
    }


def _check_replaceable(out: Path, source_id: str, subjects: Sequence[Subject], overwrite: bool) -> None:
    if (old := model_to_replace(RUN, out, out)) and not overwrite:
        check_successor(out, old, source_id, subjects)


def _models(chosen: Candidate, familiarity: Familiarity | None) -> list[Model]:
    models = []
    for fit, network, predictions in chosen.questions:
        question = fit.training_set.question
        config = chosen.config.for_question(question.name)
        with naming_question(question.name, len(chosen.questions) > 1):
            calibrators, decision = fit_decision(predictions.held_out, config)
        models.append(
            Model(network, calibrators, decision, familiarity, None, question.usual_label(config.usual_label))
        )
    # After every decision, so that a target which is out of reach fails before this slower step.
    steps = zip(models, chosen.questions, strict=True)
    return [
        replace(
            model,
            combination=learn_combination(
                model, fit, chosen.config.for_question(fit.training_set.question.name)
            ),
        )
        for model, (fit, _, _) in track(steps, "Learning how to read long posts", len(models))
    ]


def _save(
    folder: Path,
    chosen: Candidate,
    described: Sequence[dict[str, Any]],
    source_id: str,
    languages: dict[str, float],
) -> RunRecord:
    config, fits = chosen.config, [each.fit for each in chosen.questions]
    dataset, trunk = fits[0].training_set.dataset, fits[0].network
    familiarity, unfamiliar = fit_familiarity(trunk.setting.tokenizer, dataset.posts["text"])
    models, checks = _models(chosen, familiarity), check_features(fits[0], config.device)
    of_tables = [] if config.model == "table" else table_scores(fits)
    questions = []
    for number, (model, (fit, network, predictions)) in enumerate(zip(models, chosen.questions, strict=True)):
        question = fit.training_set.question
        settings = config.for_question(question.name)
        questions.append(
            FittedQuestion(
                **described[number],
                perspectives=question.perspectives,
                usual_label=model.usual_label,
                head=network.head.kind,
                choices=fit.hyperparameters,
                decision=model.decision,
                combination=model.combination,
                quality=predictions.quality,
                beats_chance=predictions.beats_chance,
                baseline=predictions.baseline(unfamiliar),
                table_quality=table_quality(of_tables[number], fit, predictions, settings)
                if of_tables
                else None,
                teaching=teaching_figures(model, fit, checks),
            )
        )
    targets = map(pl.Series, numbered("targets", len(fits)), (fit.training_set.targets for fit in fits))
    return save_run(
        folder,
        models,
        dataset.posts.with_columns(*targets, fitted=pl.Series(~fits[0].split.served.unseen)),
        questions=questions,
        left_out_questions=dataset.left_out,
        pseudonyms=dataset.pseudonyms,
        default_rule=config.aggregation,
        languages=languages,
        provenance=provenance_of(trunk, chosen.encoder_name, config, source_id),
        config=config.model_dump(mode="json"),
    )
