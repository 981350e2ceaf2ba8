"""A trained model: the reference that every exported graph is checked against."""

from dataclasses import dataclass

import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.manifest import Combination, Decision
from manyviews_score.format.passages import combine
from manyviews_train.encoding.familiarity import Familiarity
from manyviews_train.fit.calibration import Calibrators
from manyviews_train.fit.network import Network


@dataclass(frozen=True)
class Model:
    """Of one question. A run's models share their encoders, setting and familiarity."""

    network: Network
    calibrators: Calibrators
    decision: Decision
    familiarity: Familiarity | None
    combination: Combination | None
    usual_label: int

    def read(self, posts: pl.DataFrame, device: str = "auto", cache: str | None = None) -> Verdicts:
        """What the model's bundle says of these posts."""
        encoded, features = self.network.passage_features(posts, device, cache)
        of_passages = self.verdicts(features).probabilities
        return self.of_posts(of_passages, encoded.counts)

    def of_posts(self, of_passages: Array, counts: Array) -> Verdicts:
        """From the passages' probabilities, and how many passages each post has."""
        combined = combine(of_passages, counts, self.combination, self.usual_label)
        return Verdicts(combined.probabilities, self.decision)

    def verdicts(self, features: Array) -> Verdicts:
        return Verdicts(self.calibrators.apply(self.network.scores(features)), self.decision)
