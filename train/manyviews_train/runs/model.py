"""A trained model: the reference that every exported graph is checked against."""

from dataclasses import dataclass

from manyviews_score.arrays import Array
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.manifest import Decision
from manyviews_train.encoding.familiarity import Familiarity
from manyviews_train.fit.calibration import Calibrators
from manyviews_train.fit.network import Network


@dataclass(frozen=True)
class Model:
    network: Network
    calibrators: Calibrators
    decision: Decision
    familiarity: Familiarity | None

    def verdicts(self, features: Array) -> Verdicts:
        return Verdicts(self.calibrators.apply(self.network.scores(features)), self.decision)
