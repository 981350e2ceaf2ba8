"""Whether numeric labels are ratings: they are if an ordinal head predicts held-out votes better."""

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_train.config import Config, HeadConfig
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.question import Question
from manyviews_train.data.splits import Split
from manyviews_train.fit.estimators.base import Estimator
from manyviews_train.fit.heads.base import Examples, TrainTest
from manyviews_train.fit.heads.linear import calibrated_loss
from manyviews_train.fit.search import SEARCH_POSTS

_TESTED_FOLDS = 3


def _wins_as_ordinal(dataset: Dataset, question: Question, split: Split, estimator: Estimator) -> bool:
    rows = split.search_sample(SEARCH_POSTS, among=question.is_judged)
    features, make_learner = estimator.probe(dataset, split, rows)
    targets, folds = question.pooled_targets()[rows], []
    for number in range(_TESTED_FOLDS):
        test = split.fold_numbers[rows] == number
        folds.append(
            TrainTest(Examples(features[~test], targets[~test]), Examples(features[test], targets[test]))
        )

    def loss(ratings: Array | None) -> float:
        learner = make_learner(HeadConfig(), ratings=ratings)
        heads = learner.fit_each([fold.train for fold in folds], learner.choose(folds))
        return calibrated_loss(heads, folds)

    return loss(question.ratings) <= loss(None)


def found_nominal(dataset: Dataset, config: Config, estimator: Estimator) -> list[str]:
    """Of the questions whose scale is `auto` and whose labels may be ratings, those where they are not."""
    undecided = [
        each for each in dataset.questions if each.ordinal and config.for_question(each.name).scale == "auto"
    ]
    if not undecided:
        return []
    split, nominal = Split.cross_validation(dataset, estimator.config.seed), []
    for question in undecided:
        ordinal = _wins_as_ordinal(dataset, question, split, estimator)
        verdict = "ordered ratings" if ordinal else "unordered classes"
        whose = f" of {question.name!r}" if dataset.has_several_questions else ""
        log.info("On held-out posts, the labels%s are best taken as %s", whose, verdict)
        if not ordinal:
            nominal.append(question.name)
    return nominal
