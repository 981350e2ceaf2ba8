"""The interface of an estimator: a dataset and a split in, and a fit for each question out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_train.config import NetworkConfig
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.question import Question
from manyviews_train.data.splits import Split, make_split
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.encoding.features import Embedder
from manyviews_train.encoding.setting import Setting
from manyviews_train.fit.estimators.training_set import PseudoLabels, TrainingSet
from manyviews_train.fit.heads.base import Hyperparameters
from manyviews_train.fit.heads.linear import Logistic
from manyviews_train.fit.network import Network
from manyviews_train.fit.search import choose_setting


@dataclass(frozen=True)
class Fit:
    """One question's. The fits of a dataset's questions share their encoders, setting and split.

    Only the rows that a fold tests may be read from `scores` and `features`.
    """

    network: Network  # fitted on the served fold
    training_set: TrainingSet
    split: Split  # the one that was used, which may have a smaller holdout than the one passed
    scores: Array  # (posts, outputs, labels): logits from weights that were not fitted on the post
    features: Array  # (posts, width): the head's input, which likewise owes nothing to those labels
    hyperparameters: Hyperparameters = field(default_factory=dict)
    # Under cross-validation the served network has seen every post, and this one has not seen the first fold.
    first_fold_network: Network | None = None


class Probe(NamedTuple):
    """Features of some posts, and a quick linear model that suits them."""

    features: Any
    learner: Callable[..., Logistic]


class Estimator(ABC):
    # False only where `--model` names a head type, which can be refitted.
    trains_encoder: ClassVar[bool] = True
    cross_validates: ClassVar[bool] = True  # false where a fit is too slow to repeat for five folds
    separates_perspectives: ClassVar[bool] = False  # no perspective's labels reach another's weights
    relabelled_copies: ClassVar[int] = 0  # how often a teacher may add the labelled posts again

    def __init__(self, config: NetworkConfig, embedder: Embedder, work: Path) -> None:
        """`work` is a folder for weights and checkpoints, which a rerun after an interruption finds."""
        self.config, self.embedder, self.work = config, embedder, work
        self._searched: tuple[object, Setting] | None = None

    @abstractmethod
    def fit(self, dataset: Dataset, split: Split, pseudo_labels: Sequence[PseudoLabels] = ()) -> list[Fit]:
        """For each fold of `split.fits`, fit weights only on the `train_targets(fold)` of `training_sets`.

        Held-out labels may choose among a few settings, such as a depth, a penalty or an epoch.
        """

    def split(self, dataset: Dataset) -> Split:
        """The split that the config asks for."""
        cross_validate = self.config.validation == "folds"
        return make_split(dataset, self.config.seed, cross_validate, self.separates_perspectives)

    def training_sets(self, dataset: Dataset, pseudo_labels: Sequence[PseudoLabels]) -> list[TrainingSet]:
        """One for each question. All have the same posts."""
        return [self._training_set(dataset, *pair) for pair in zip_longest(dataset.questions, pseudo_labels)]

    def _training_set(
        self, dataset: Dataset, question: Question, pseudo_labels: PseudoLabels | None
    ) -> TrainingSet:
        if (question.consensus == NO_LABEL).all():
            raise ManyviewsError(
                f"Every post's votes on {question.name!r} are tied, so there is no majority to calibrate "
                "against."
            )
        is_pooled = not (question.by_majority or self.separates_perspectives)
        targets = question.pooled_targets() if is_pooled else question.perspective_targets()
        return TrainingSet(dataset, question, targets, is_pooled, pseudo_labels)

    def searched_setting(self, dataset: Dataset, split: Split) -> Setting:
        """The frozen encoder's best depth, context and pooling. The same posts are searched only once."""
        if self._searched is None or self._searched[0] is not dataset.posts:
            self._searched = dataset.posts, choose_setting(dataset, split, self.config, self.embedder)
        return self._searched[1]

    def probe(self, dataset: Dataset, split: Split, rows: Array) -> Probe:
        """A cheap stand-in for this estimator, to decide things that must be known before it is fitted."""
        setting = self.searched_setting(dataset, split)
        features = self.embedder.features(dataset.posts[rows], *setting)
        return Probe(features, partial(Logistic, emphasis=setting.emphasis(features.shape[1])))


def scatter(values: Array, rows: Array, posts: int) -> Array:
    """Some posts' values among those of all posts, with NaN for the rest."""
    whole = np.full((posts, *values.shape[1:]), np.nan, np.float32)
    whole[rows] = values
    return whole


def holdout_fits(
    networks: Sequence[Network], training_sets: Sequence[TrainingSet], split: Split, device: str
) -> list[Fit]:
    """The result of an estimator that trained once, on the split's served fold."""
    posts, rows = training_sets[0].dataset.posts, split.served.test_rows
    features = networks[0].features(posts[rows], device)
    of_all_posts = scatter(features, rows, len(posts))
    return [
        Fit(
            network,
            training_set,
            split,
            scatter(network.head.scores(features), rows, len(posts)),
            of_all_posts,
        )
        for network, training_set in zip(networks, training_sets, strict=True)
    ]
