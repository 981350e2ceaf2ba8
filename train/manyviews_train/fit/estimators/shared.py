"""`--model roberta-shared`: one encoder for all perspectives, fine-tuned with early stopping."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import Split
from manyviews_train.fit.estimators.base import Estimator, Fit, holdout_fits
from manyviews_train.fit.estimators.training_set import PseudoLabels, TrainingSet
from manyviews_train.fit.heads.linear import LinearHead
from manyviews_train.fit.network import Network
from manyviews_train.fit.search import largest_setting
from manyviews_train.fit.trunks.early_stopping import Recipe, TrunkTargets, fine_tune

Assignment = dict[int, Array]  # an encoder's questions, by number, and the outputs of each that it serves


def _joined_head(
    number: int, shape: tuple[int, ...], assignments: Sequence[Assignment], heads: Sequence[list[LinearHead]]
) -> LinearHead:
    """One question's head on all the encoders' features. Each output reads only its own encoder's."""
    width = len(heads[0][0].centre)
    weights, bias = np.zeros((len(heads), width, *shape), np.float32), np.zeros(shape, np.float32)
    for of_encoder, assignment, its_heads in zip(weights, assignments, heads, strict=True):
        if head := dict(zip(assignment, its_heads, strict=True)).get(number):
            of_encoder[:, assignment[number]], bias[assignment[number]] = head.weights, head.bias
    return LinearHead(np.zeros(len(heads) * width, np.float32), weights.reshape(-1, *shape), bias)


class SharedEncoder(Estimator):
    cross_validates = False
    recipe: ClassVar[Recipe] = Recipe(head_rate=10, transform_loss=lambda cross_entropy: cross_entropy)

    def assignments(self, training_sets: Sequence[TrainingSet]) -> list[Assignment]:
        """One for each encoder."""
        return [{number: np.arange(each.targets.shape[1]) for number, each in enumerate(training_sets)}]

    def fit(self, dataset: Dataset, split: Split, pseudo_labels: Sequence[PseudoLabels] = ()) -> list[Fit]:
        training_sets = self.training_sets(dataset, pseudo_labels)
        split, encoder = split.holdout(), self.embedder.encoder
        setting, assignments = largest_setting(dataset, self.config, encoder), self.assignments(training_sets)
        train = [each.train_targets(split.served) for each in training_sets]
        test = [each.test_targets(split.served) for each in training_sets]
        targets = [
            TrunkTargets(
                *([side[number][:, outputs] for number, outputs in each.items()] for side in (train, test))
            )
            for each in assignments
        ]
        log.info("Fine-tuning %s: %s", encoder.name, setting)
        posts = training_sets[0].posts
        encoders, heads = zip(
            *fine_tune(encoder, setting, posts, targets, self.recipe, self.config, self.work), strict=True
        )
        networks = [
            Network(encoders, setting, _joined_head(number, each.shape[1:], assignments, heads))
            for number, each in enumerate(train)
        ]
        return holdout_fits(networks, training_sets, split, self.config.device)
