"""From a dataset to a network and its held-out scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, log
from manyviews_train.config import HeadConfig, NetworkConfig
from manyviews_train.data.perspectives import NO_LABEL, Dataset, one_hot
from manyviews_train.data.splits import assign_folds, held_out_masks
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.encoding.setting import Setting
from manyviews_train.fit.decisions import HeldOut
from manyviews_train.fit.distillation import Teacher
from manyviews_train.fit.finetuning import fine_tune
from manyviews_train.fit.heads import LEARNERS
from manyviews_train.fit.heads.base import Choices, Problem, Split
from manyviews_train.fit.network import Network
from manyviews_train.fit.search import candidates, choose_setting


@dataclass(frozen=True)
class Fit:
    network: Network
    choices: Choices
    held: HeldOut
    held_rows: Array
    fitted: Array  # per post, whether the final network saw its labels


@dataclass(frozen=True)
class _Lessons:
    """The dataset's posts and then a teacher's, with the labels that each split may see."""

    dataset: Dataset
    teacher: Teacher | None

    @property
    def posts(self) -> pl.DataFrame:
        return pl.concat([self.dataset.posts, self.teacher.posts]) if self.teacher else self.dataset.posts

    def labels(self, mask: Array) -> Array:
        """The annotators' labels inside the mask, one-hot."""
        return one_hot(np.where(mask, self.dataset.targets, NO_LABEL), len(self.dataset.labels))

    def targets_without(self, mask: Array) -> Array:
        if self.teacher is None:
            return self.labels(~mask)
        unseen = self.dataset.posts["text"].gather(_held_rows(mask))
        return np.concatenate([self.labels(~mask), self.teacher.targets(unseen)])


def _held_rows(mask: Array) -> Array:
    return np.flatnonzero(mask.any(axis=1))


def _held_out(dataset: Dataset, masks: Sequence[Array], scores: Sequence[Array]) -> tuple[HeldOut, Array]:
    rows = np.concatenate([_held_rows(mask) for mask in masks])
    targets = [np.where(mask, dataset.targets, NO_LABEL)[_held_rows(mask)] for mask in masks]
    return HeldOut(np.concatenate(scores), np.concatenate(targets), dataset.overall[rows]), rows


def _fitted_outside(dataset: Dataset, mask: Array) -> Array:
    return np.asarray(((dataset.targets != NO_LABEL) & ~mask).any(axis=1) | ~mask.any(axis=1))


def _fit_encoder(lessons: _Lessons, mask: Array, config: NetworkConfig, encoder: Encoder, work: Path) -> Fit:
    dataset, posts = lessons.dataset, lessons.posts
    setting = candidates(dataset, config, encoder)[-1]
    log.info("Fine-tuning %s", setting)
    held = np.pad(lessons.labels(mask), [(0, len(posts) - len(mask)), (0, 0), (0, 0)])
    network = fine_tune(encoder, setting, posts, lessons.targets_without(mask), held, config, work)
    scores = network.head.scores(network.features(posts[_held_rows(mask)], config.device))
    return Fit(network, {}, *_held_out(dataset, [mask], [scores]), _fitted_outside(dataset, mask))


def _fit_heads(
    lessons: _Lessons, masks: list[Array], setting: Setting, config: HeadConfig, embedder: Embedder
) -> Fit:
    log.info("Using %s", setting)
    features, splits = embedder.features(lessons.posts, *setting), []
    for mask in masks:
        held = Problem(features[_held_rows(mask)], lessons.labels(mask)[_held_rows(mask)])
        splits.append(Split(Problem(features, lessons.targets_without(mask)), held))
    learner = LEARNERS[config.model](config, setting.emphasis(features.shape[1]))
    choices = learner.choose(splits)
    log.info("Fitting %s heads with %s", config.model, ", ".join(f"{k} {v}" for k, v in choices.items()))
    problems, unseen = [split.fit for split in splits], masks[0]
    if len(splits) > 1:  # after cross-validation, the served heads learn from every post
        unseen = np.zeros_like(unseen)
        problems.append(Problem(features, lessons.targets_without(unseen)))
    heads = learner.fit_each(problems, choices)
    scores = [head.scores(split.held.features) for head, split in zip(heads, splits, strict=False)]
    network, dataset = Network([embedder.encoder], setting, heads[-1]), lessons.dataset
    return Fit(network, choices, *_held_out(dataset, masks, scores), _fitted_outside(dataset, unseen))


def fit_network(
    dataset: Dataset, config: NetworkConfig, embedder: Embedder, work: Path, teacher: Teacher | None = None
) -> Fit:
    if (dataset.overall == NO_LABEL).all():
        raise ManyviewsError("Every post's labels are tied, so there is no majority to calibrate against.")
    folds = assign_folds(dataset, config.seed)
    masks = held_out_masks(dataset, folds, config.validation == "folds")
    masks, lessons = teacher.masks(dataset, masks) if teacher else masks, _Lessons(dataset, teacher)
    if config.fine_tunes:
        return _fit_encoder(lessons, masks[0], config, embedder.encoder, work)
    return _fit_heads(lessons, masks, choose_setting(dataset, folds, config, embedder), config, embedder)
