"""Whether numeric labels are ratings: they are if an ordinal head predicts held-out votes better."""

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_train.config import Config, HeadConfig
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import Split
from manyviews_train.fit.estimators.base import Estimator
from manyviews_train.fit.heads.base import Examples, TrainTest
from manyviews_train.fit.heads.linear import calibrated_loss
from manyviews_train.fit.search import SEARCH_POSTS

_TESTED_FOLDS = 3


def _wins_as_ordinal(dataset: Dataset, estimator: Estimator) -> bool:
    split = Split.cross_validation(dataset, estimator.config.seed)
    rows = split.search_sample(SEARCH_POSTS)
    features, make_learner = estimator.probe(dataset, split, rows)
    targets, folds = dataset.question.pooled_targets()[rows], []
    for number in range(_TESTED_FOLDS):
        test = split.fold_numbers[rows] == number
        folds.append(
            TrainTest(Examples(features[~test], targets[~test]), Examples(features[test], targets[test]))
        )

    def loss(ratings: Array | None) -> float:
        learner = make_learner(HeadConfig(), ratings=ratings)
        heads = learner.fit_each([fold.train for fold in folds], learner.choose(folds))
        return calibrated_loss(heads, folds)

    return loss(dataset.question.ratings) <= loss(None)


def is_ordinal(dataset: Dataset, config: Config, estimator: Estimator) -> bool:
    """The dataset's own answer, unless the scale is `auto` and its labels may be ratings."""
    if config.scale != "auto" or not dataset.question.ordinal:
        return dataset.question.ordinal
    ordinal = _wins_as_ordinal(dataset, estimator)
    verdict = "ordered ratings" if ordinal else "unordered classes"
    log.info("On held-out posts, the labels are best taken as %s", verdict)
    return ordinal
