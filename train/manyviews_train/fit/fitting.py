"""From a dataset to a network and its held-out scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, log
from manyviews_train.config import HeadConfig, NetworkConfig
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import assign_folds, held_out_masks, unseen_posts
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.encoding.setting import Setting
from manyviews_train.fit.decisions import HeldOut
from manyviews_train.fit.distillation import Teacher
from manyviews_train.fit.finetuning import fine_tune
from manyviews_train.fit.groups.deviations import JudgementModel
from manyviews_train.fit.heads import LEARNERS
from manyviews_train.fit.heads.base import Choices, Problem, Split
from manyviews_train.fit.network import Network
from manyviews_train.fit.search import candidates, choose_setting
from manyviews_train.parallel import parallel_map

_MOST_HELD_CELLS, _FEWEST_HELD_POSTS = 4_000_000, 500  # calibrators and rules have few numbers to fit


@dataclass(frozen=True)
class Fit:
    network: Network
    choices: Choices
    held: HeldOut
    held_rows: Array
    targets: Array  # what the head learnt from
    fitted: Array  # per post, whether the final network saw its labels


@dataclass(frozen=True)
class _Lessons:
    """The dataset's posts and then a teacher's, with the labels that each split may see."""

    dataset: Dataset
    targets: Array  # (posts, the head's outputs, labels)
    masks: list[Array]
    teacher: Teacher | None

    @property
    def posts(self) -> pl.DataFrame:
        return pl.concat([self.dataset.posts, self.teacher.posts]) if self.teacher else self.dataset.posts

    @property
    def hidden_from_served(self) -> Array:
        """After cross-validation, the served model learns from every post."""
        return self.masks[0] if len(self.masks) == 1 else np.zeros_like(self.masks[0])

    def targets_within(self, mask: Array) -> Array:
        return self.targets * mask[..., None]

    def targets_without(self, mask: Array) -> Array:
        if self.teacher is None:
            return self.targets_within(~mask)
        taught = self.teacher.targets(self.dataset.posts["text"].gather(_held_rows(mask)))
        taught = taught.mean(axis=1, keepdims=True) if self.targets.shape[1] == 1 else taught
        return np.concatenate([self.targets_within(~mask), taught])


class _Learnt(NamedTuple):
    network: Network
    choices: Choices
    held_scores: list[Array]  # per split
    features: Callable[[], Array]  # of the dataset's posts


def _held_rows(mask: Array) -> Array:
    return np.flatnonzero(mask.any(axis=1))


def _fit_encoder(lessons: _Lessons, config: NetworkConfig, encoder: Encoder, work: Path) -> _Learnt:
    dataset, posts, (mask,) = lessons.dataset, lessons.posts, lessons.masks
    setting = candidates(dataset, config, encoder)[-1]
    log.info("Fine-tuning %s", setting)
    held = np.pad(lessons.targets_within(mask), [(0, len(posts) - len(mask)), (0, 0), (0, 0)])
    network = fine_tune(encoder, setting, posts, lessons.targets_without(mask), held, config, work)
    scores = network.head.scores(network.features(posts[_held_rows(mask)], config.device))
    return _Learnt(network, {}, [scores], partial(network.features, dataset.posts, config.device))


def _fit_heads(lessons: _Lessons, setting: Setting, config: HeadConfig, embedder: Embedder) -> _Learnt:
    log.info("Using %s", setting)
    features, splits = embedder.features(lessons.posts, *setting), []
    for mask in lessons.masks:
        held = Problem(features[_held_rows(mask)], lessons.targets_within(mask)[_held_rows(mask)])
        splits.append(Split(Problem(features, lessons.targets_without(mask)), held))
    learner = LEARNERS[config.model](config, setting.emphasis(features.shape[1]), lessons.dataset.ratings)
    choices = learner.choose(splits)
    log.info("Fitting %s heads with %s", config.model, ", ".join(f"{k} {v}" for k, v in choices.items()))
    problems = [split.fit for split in splits]
    if len(splits) > 1:
        problems.append(Problem(features, lessons.targets_without(lessons.hidden_from_served)))
    heads = learner.fit_each(problems, choices)
    scores = [head.scores(split.held.features) for head, split in zip(heads, splits, strict=False)]
    network = Network([embedder.encoder], setting, heads[-1])
    return _Learnt(network, choices, scores, lambda: features[: len(lessons.targets)])


def _held_out_apart(lessons: _Lessons, learnt: _Learnt) -> tuple[Network, HeldOut, Array]:
    """The head has an output per perspective, and each gets its own calibrator."""
    dataset, masks = lessons.dataset, lessons.masks
    rows = np.concatenate([_held_rows(mask) for mask in masks])
    targets = np.concatenate([lessons.targets_within(mask)[_held_rows(mask)] for mask in masks])
    unseen = np.concatenate([unseen_posts(lessons.targets, mask)[_held_rows(mask)] for mask in masks])
    scores, ties = np.concatenate(learnt.held_scores), np.arange(len(dataset.perspectives))
    return (
        learnt.network,
        HeldOut(scores, targets, dataset.overall[rows], unseen, ties, dataset.ordinal),
        rows,
    )


def _held_out_deviating(lessons: _Lessons, learnt: _Learnt, seed: int) -> tuple[Network, HeldOut, Array]:
    """Perspectives deviate from one shared score. Calibrators of their own would undo how little they do."""
    dataset, network, features = lessons.dataset, learnt.network, learnt.features()
    shared, splits = network.head.scores(features), [mask[:, 0] for mask in lessons.masks]
    for held, scores in zip(splits, learnt.held_scores, strict=True):
        shared[held] = scores
    log.info("Learning how far groups and annotators deviate")
    model = JudgementModel(dataset, features, shared, network.setting.emphasis(features.shape[1]))
    fitted = parallel_map(model.fit, [*splits, *[lessons.hidden_from_served[:, 0]] * (len(splits) > 1)])
    perspectives = len(dataset.perspectives)
    most = max(_FEWEST_HELD_POSTS, _MOST_HELD_CELLS // (perspectives * len(dataset.labels))) // len(splits)
    samples = [
        np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(held))[:most]) for held in splits
    ]
    scores = np.concatenate(
        [own.apply(features[at], shared[at]) for own, at in zip(fitted, samples, strict=False)]
    )
    rows = np.concatenate(samples)
    # A group's probability is an average over people, so it is flatter than a person's.
    ties = np.unique(dataset.personal, return_inverse=True)[1]
    votes, unseen = dataset.cells.dense(rows, perspectives), np.ones(len(rows), bool)
    held_out = HeldOut(scores, votes, dataset.overall[rows], unseen, ties, dataset.ordinal)
    return replace(network, deviations=fitted[-1]), held_out, rows


def fit_network(
    dataset: Dataset, config: NetworkConfig, embedder: Embedder, work: Path, teacher: Teacher | None = None
) -> Fit:
    if (dataset.overall == NO_LABEL).all():
        raise ManyviewsError("Every post's labels are tied, so there is no majority to calibrate against.")
    deviates = not (dataset.by_majority or config.fits_apart)
    folds = assign_folds(dataset, config.seed)
    masks = held_out_masks(dataset, folds, config.validation == "folds", config.fits_apart)
    targets = dataset.pooled_targets() if deviates else dataset.own_targets()
    lessons = _Lessons(dataset, targets, teacher.masks(dataset, masks) if teacher else masks, teacher)
    if config.fine_tunes:
        learnt = _fit_encoder(lessons, config, embedder.encoder, work)
    else:
        learnt = _fit_heads(lessons, choose_setting(dataset, folds, config, embedder), config, embedder)
    network, held, rows = (
        _held_out_deviating(lessons, learnt, config.seed) if deviates else _held_out_apart(lessons, learnt)
    )
    return Fit(
        network, learnt.choices, held, rows, targets, ~unseen_posts(targets, lessons.hidden_from_served)
    )
