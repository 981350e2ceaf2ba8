"""`--model roberta-shared`: one encoder for all perspectives, fine-tuned with early stopping."""

from typing import ClassVar

import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import Split
from manyviews_train.fit.estimators.base import Estimator, Fit, holdout_fit
from manyviews_train.fit.estimators.training_set import PseudoLabels
from manyviews_train.fit.search import largest_setting
from manyviews_train.fit.trunks.early_stopping import Recipe, fine_tune


class SharedEncoder(Estimator):
    cross_validates = False
    recipe: ClassVar[Recipe] = Recipe(head_rate=10, transform_loss=lambda cross_entropy: cross_entropy)

    def outputs_per_encoder(self, outputs: int) -> list[Array]:
        return [np.arange(outputs)]

    def fit(self, dataset: Dataset, split: Split, pseudo_labels: PseudoLabels | None = None) -> Fit:
        training_set = self.training_set(dataset, pseudo_labels)
        split, encoder = split.holdout(), self.embedder.encoder
        setting = largest_setting(dataset, self.config, encoder)
        train, test = training_set.train_targets(split.served), training_set.test_targets(split.served)
        targets = [(train[:, part], test[:, part]) for part in self.outputs_per_encoder(train.shape[1])]
        log.info("Fine-tuning %s: %s", encoder.name, setting)
        network = fine_tune(
            encoder, setting, training_set.posts, targets, self.recipe, self.config, self.work
        )
        return holdout_fit(network, training_set, split, self.config.device)
