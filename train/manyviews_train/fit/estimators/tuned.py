"""`--model tuned`: the first layers of an encoder, fine-tuned with the head on a fixed schedule."""

from collections.abc import Sequence

from manyviews_score.errors import log
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import Split
from manyviews_train.fit.estimators.base import Estimator, Fit, holdout_fits
from manyviews_train.fit.estimators.table import TokenTableEstimator
from manyviews_train.fit.estimators.training_set import PseudoLabels
from manyviews_train.fit.search import largest_setting
from manyviews_train.fit.trunks.blending import best_blend
from manyviews_train.fit.trunks.shallow import tune_shallow

HOLDOUT_POSTS = 2500  # enough to calibrate on, so a large corpus need not give up a fifth


class TunedTrunk(Estimator):
    cross_validates = False
    relabelled_copies = 3  # a small corpus's labels are noisy, and the teacher's are smoother

    def fit(self, dataset: Dataset, split: Split, pseudo_labels: Sequence[PseudoLabels] = ()) -> list[Fit]:
        training_sets = self.training_sets(dataset, pseudo_labels)
        split, encoder = split.holdout(HOLDOUT_POSTS), self.embedder.encoder
        setting = largest_setting(dataset, self.config, encoder)
        targets = [each.train_targets(split.served) for each in training_sets]
        checks = [each.check_targets(split.served) for each in training_sets]
        log.info("Fine-tuning %s: %s", encoder.name, setting)
        networks = tune_shallow(
            encoder, setting, training_sets[0].posts, targets, checks, self.config, self.work
        )
        if self.config.with_token_table:
            fits = TokenTableEstimator(self.config, self.embedder, self.work).fit(
                dataset, split, pseudo_labels
            )
            tables, rows = [fit.network for fit in fits], split.served.test_rows
            held_out = [each.test_targets(split.served)[rows] for each in training_sets]
            networks = best_blend(networks, tables, dataset.posts[rows], held_out, self.config.device)
        return holdout_fits(networks, training_sets, split, self.config.device)
