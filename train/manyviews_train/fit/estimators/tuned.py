"""`--model tuned`: the first layers of an encoder, fine-tuned with the head on a fixed schedule."""

from manyviews_score.errors import log
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import Split
from manyviews_train.fit.estimators.base import Estimator, Fit, holdout_fit
from manyviews_train.fit.estimators.training_set import PseudoLabels
from manyviews_train.fit.search import largest_setting
from manyviews_train.fit.trunks.shallow import tune_shallow

_HOLDOUT_POSTS = 2500  # enough to calibrate on, so a large corpus need not give up a fifth


class TunedTrunk(Estimator):
    cross_validates = False
    relabelled_copies = 3  # a small corpus's labels are noisy, and the teacher's are smoother

    def fit(self, dataset: Dataset, split: Split, pseudo_labels: PseudoLabels | None = None) -> Fit:
        training_set = self.training_set(dataset, pseudo_labels)
        split, encoder = split.holdout(_HOLDOUT_POSTS), self.embedder.encoder
        setting = largest_setting(dataset, self.config, encoder)
        targets, checks = training_set.train_targets(split.served), training_set.check_targets(split.served)
        log.info("Fine-tuning %s: %s", encoder.name, setting)
        network = tune_shallow(encoder, setting, training_set.posts, targets, checks, self.config, self.work)
        return holdout_fit(network, training_set, split, self.config.device)
