"""Fitting the network, or on a large corpus two kinds of network, of which the better is kept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.errors import log, naming_question
from manyviews_train.config import Config, NetworkConfig, make_config
from manyviews_train.config.presets import TRUNK_OF_SEVERAL_QUESTIONS
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.languages import usual_encoder
from manyviews_train.data.splits import Split
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.estimators.base import Estimator, Fit
from manyviews_train.fit.estimators.distillation import Distilled, Teacher
from manyviews_train.fit.estimators.tuned import HOLDOUT_POSTS
from manyviews_train.fit.held_out import validate
from manyviews_train.fit.network import Network
from manyviews_train.fit.unlabelled import sample_unlabelled
from manyviews_train.parallel import for_each_question
from manyviews_train.runs.figures import CrossFitted
from manyviews_train.runs.teacher import make_teacher

TUNING_POSTS = 10_000
_NETWORK_KEYS = {"encoder", *NetworkConfig.model_fields} - {"seed", "device", "epochs", "with_token_table"}


class ValidatedFit(NamedTuple):
    """A candidate's part for one question."""

    fit: Fit
    network: Network  # with its group effects
    predictions: CrossFitted


class Candidate(NamedTuple):
    config: Config
    encoder_name: str
    questions: list[ValidatedFit]


def tuned_rival(given: Config, dataset: Dataset, languages: dict[str, float]) -> Config | None:
    """A fine-tuned trunk is tried too on a large corpus, unless the user set anything about the network."""
    settings = given.model_dump(exclude_unset=True)
    if len(dataset.posts) < TUNING_POSTS or given.preset != "default" or settings.keys() & _NETWORK_KEYS:
        return None
    settings |= {"model": "tuned", "encoder": usual_encoder("fast", languages)}
    return make_config(TRUNK_OF_SEVERAL_QUESTIONS | settings if dataset.has_several_questions else settings)


def _candidate(
    dataset: Dataset,
    split: Split,
    estimator: Estimator,
    config: Config,
    teaching: tuple[Teacher, pl.DataFrame] | None,
) -> Candidate:
    fits = (Distilled(estimator, *teaching) if teaching else estimator).fit(dataset, split)
    if len(fits[0].split.folds) == 1:  # the run records how it was in fact validated
        config = config.model_copy(update={"validation": "holdout"})
    if any(fit.training_set.is_pooled for fit in fits):
        log.info("Learning how far groups and annotators deviate")

    def validated(fit: Fit) -> ValidatedFit:
        name = fit.training_set.question.name
        with naming_question(name, dataset.has_several_questions):
            network, held_out, rows = validate(fit)
            return ValidatedFit(fit, network, CrossFitted(fit, held_out, rows, config.for_question(name)))

    return Candidate(
        config, estimator.embedder.encoder.name, for_each_question(validated, fits, "Calibrating")
    )


def _is_better(tuned: Sequence[ValidatedFit], frozen: Sequence[ValidatedFit]) -> bool:
    """By the mean of the questions' log losses, on the posts that both held out."""
    losses, posts = [], 0
    for pair in zip(frozen, tuned, strict=True):
        common_rows = np.intersect1d(pair[0].predictions.rows, pair[1].predictions.rows)
        losses.append([each.predictions.log_loss(common_rows) for each in pair])
        posts = max(posts, len(common_rows))
    of_frozen, of_tuned = np.mean(losses, axis=0)
    log.info(
        "Log loss on %s held-out posts: %.4f with a frozen encoder, %.4f with a fine-tuned one",
        *(f"{posts:,}", of_frozen, of_tuned),
    )
    return bool(of_tuned < of_frozen)


def best_candidate(
    dataset: Dataset, estimator: Estimator, config: Config, rival: Config | None, languages: dict[str, float]
) -> Candidate:
    split, teaching = estimator.split(dataset), None
    if config.unlabelled:
        unlabelled = sample_unlabelled(config, dataset.posts["text"])
        teaching = make_teacher(config, dataset, languages, estimator.work), unlabelled
    if rival is None:
        return _candidate(dataset, split, estimator, config, teaching)
    # Five folds for each of several questions take long, so they are spent only on a winner.
    trial = split.holdout(HOLDOUT_POSTS) if dataset.has_several_questions else split
    frozen = _candidate(dataset, trial, estimator, config, teaching)
    trunk = estimator_class(rival)(rival, Embedder(Encoder(rival.encoder), rival.device), estimator.work)
    tuned = _candidate(dataset, split, trunk, rival, teaching)
    if _is_better(tuned.questions, frozen.questions):
        return tuned
    return frozen if trial is split else _candidate(dataset, split, estimator, config, teaching)
