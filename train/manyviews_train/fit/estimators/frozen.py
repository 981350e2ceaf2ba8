"""`--model logistic`, `svm`, `forest` and `xgboost`: a head on a frozen encoder."""

from collections.abc import Sequence

from manyviews_score.errors import log
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import Split
from manyviews_train.fit.estimators.base import Estimator, Fit
from manyviews_train.fit.estimators.cross_validation import cross_validate, fit_each_question
from manyviews_train.fit.estimators.training_set import PseudoLabels, TrainingSet
from manyviews_train.fit.heads import LEARNERS
from manyviews_train.fit.network import Network


class FrozenEncoder(Estimator):
    trains_encoder = False

    def fit(self, dataset: Dataset, split: Split, pseudo_labels: Sequence[PseudoLabels] = ()) -> list[Fit]:
        training_sets = self.training_sets(dataset, pseudo_labels)
        setting = self.searched_setting(dataset, split)
        log.info("Fitting %s heads on %s", self.config.model, setting)
        features = self.embedder.features(training_sets[0].posts, *setting)
        emphasis, of_labelled = setting.emphasis(features.shape[1]), features[: len(dataset.posts)]

        def fit_question(training_set: TrainingSet) -> Fit:
            learner = LEARNERS[self.config.model](self.config, emphasis, training_set.question.ratings)
            head, hyperparameters, scores, first_fold_head = cross_validate(
                learner, features, training_set, split
            )
            network, blind = (
                Network([self.embedder.encoder], setting, each) for each in (head, first_fold_head)
            )
            return Fit(network, training_set, split, scores, of_labelled, hyperparameters, blind)

        return fit_each_question(fit_question, training_sets, split, "Fitting heads")
