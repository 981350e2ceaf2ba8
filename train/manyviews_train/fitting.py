"""From a dataset to a network and its held-out scores."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_train.config import Config
from manyviews_train.decisions import HeldOut
from manyviews_train.features import Embedder
from manyviews_train.finetuning import fine_tune
from manyviews_train.heads import LEARNERS
from manyviews_train.heads.base import Choices, Problem, Split
from manyviews_train.model import Network
from manyviews_train.perspectives import NO_LABEL, Dataset, one_hot
from manyviews_train.search import candidates, choose_setting
from manyviews_train.splits import assign_folds, held_out_masks

log = logging.getLogger("manyviews")


class Teacher(Protocol):
    """A source of extra posts with soft labels."""

    posts: pl.DataFrame

    def masks(self, dataset: Dataset, proposed: list[Array]) -> list[Array]:
        """The splits that it can teach without having seen their held-out posts."""

    def targets(self, unseen: pl.Series) -> Array:
        """Soft labels for its posts that owe nothing to these texts."""


@dataclass(frozen=True)
class Fit:
    network: Network
    choices: Choices
    held: HeldOut
    held_rows: Array
    fitted: Array  # per post, whether the final network saw its labels


def fit_network(
    dataset: Dataset, config: Config, embedder: Embedder, work: Path, teacher: Teacher | None = None
) -> Fit:
    if (dataset.overall == NO_LABEL).all():
        raise ManyviewsError("Every post's labels are tied, so there is no majority to calibrate against.")
    folds = assign_folds(dataset, config.seed)
    masks = held_out_masks(dataset, folds, config.validation == "folds")
    masks = teacher.masks(dataset, masks) if teacher else masks
    known = one_hot(dataset.targets, len(dataset.labels))
    posts = pl.concat([dataset.posts, teacher.posts]) if teacher else dataset.posts

    def visible(mask: Array) -> Array:
        targets = known * ~mask[..., None]
        if teacher is None:
            return targets
        return np.concatenate(
            [targets, teacher.targets(dataset.posts["text"].gather(np.flatnonzero(mask.any(axis=1))))]
        )

    rows = [np.flatnonzero(mask.any(axis=1)) for mask in masks]
    choices: Choices = {}
    if config.fine_tunes:
        setting = candidates(dataset, config, embedder.encoder)[-1]
        log.info("Fine-tuning %s", setting)
        held = np.zeros((len(posts), *known.shape[1:]), np.float32)
        held[: len(known)] = known * masks[0][..., None]
        network = fine_tune(embedder.encoder, setting, posts, visible(masks[0]), held, config, work)
        scores = [network.head.scores(network.features(posts[rows[0]], config.device))]
    else:
        setting = choose_setting(dataset, folds, config, embedder)
        log.info("Using %s", setting)
        features = embedder.features(posts, *setting)
        splits = [
            Split(Problem(features, visible(mask)), Problem(features[held], (known * mask[..., None])[held]))
            for mask, held in zip(masks, rows, strict=True)
        ]
        learner = LEARNERS[config.model](config, setting.emphasis(features.shape[1]))
        choices = learner.choose(splits)
        log.info("Fitting %s heads with %s", config.model, ", ".join(f"{k} {v}" for k, v in choices.items()))
        # After cross-validation, the served heads learn from every post.
        everything = [Problem(features, visible(masks[0] & False))] if len(splits) > 1 else []
        heads = learner.fit_each([split.fit for split in splits] + everything, choices)
        scores = [head.scores(split.held.features) for head, split in zip(heads, splits, strict=False)]
        network = Network([embedder.encoder], setting, heads[-1])
    taught = (dataset.targets != NO_LABEL) & ~masks[0]
    fitted = np.asarray(taught.any(axis=1) | ~masks[0].any(axis=1) | (len(masks) > 1))
    return Fit(network, choices, _gather(dataset, masks, rows, scores), np.concatenate(rows), fitted)


def _gather(
    dataset: Dataset, masks: Sequence[Array], rows: Sequence[Array], scores: Sequence[Array]
) -> HeldOut:
    targets = [
        np.where(mask, dataset.targets, NO_LABEL)[held] for mask, held in zip(masks, rows, strict=True)
    ]
    return HeldOut(np.concatenate(scores), np.concatenate(targets), dataset.overall[np.concatenate(rows)])
