"""The estimators, by the name that `--model` gives them."""

from manyviews_score.errors import ManyviewsError
from manyviews_train.config import NetworkConfig
from manyviews_train.fit.estimators.base import Estimator
from manyviews_train.fit.estimators.frozen import FrozenEncoder
from manyviews_train.fit.estimators.paper import SeparateEncoders, SeparateHeads
from manyviews_train.fit.estimators.shared import SharedEncoder
from manyviews_train.fit.estimators.table import TokenTableEstimator
from manyviews_train.fit.estimators.tuned import TunedTrunk
from manyviews_train.fit.heads import LEARNERS

ESTIMATORS: dict[str, type[Estimator]] = {
    **dict.fromkeys(LEARNERS, FrozenEncoder),
    "tuned": TunedTrunk,
    "table": TokenTableEstimator,
    "roberta-shared": SharedEncoder,
    "roberta": SeparateEncoders,
}


def estimator_class(config: NetworkConfig) -> type[Estimator]:
    chosen = ESTIMATORS[config.model]
    if config.validation == "folds" and not chosen.cross_validates:
        raise ManyviewsError('Fine-tuning is validated on held-out posts: set validation = "holdout".')
    return SeparateHeads if chosen is FrozenEncoder and not config.share_strength else chosen
