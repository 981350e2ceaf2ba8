"""What fitting produces: posts in, uncalibrated scores out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.format.passages import EncodedPosts, Sequences
from manyviews_train.encoding.encoders import Encoder, embed, torch_device
from manyviews_train.encoding.features import Embedder
from manyviews_train.encoding.setting import Setting
from manyviews_train.fit.groups.deviations import Deviations
from manyviews_train.fit.heads.base import Head


@dataclass(frozen=True)
class Network:
    """Encoders whose features, side by side, feed one head."""

    encoders: Sequence[Encoder]
    setting: Setting
    head: Head
    deviations: Deviations | None = None  # with these, the head gives one score that all share

    def scores(self, features: Array) -> Array:
        scores = self.head.scores(features)
        return self.deviations.apply(features, scores) if self.deviations else scores

    def features(self, posts: pl.DataFrame, device: str = "auto", cache: str | None = None) -> Array:
        """(posts, features). A long post's are the mean of its passages'."""
        encoded, features = self.passage_features(posts, device, cache)
        return encoded.mean(features)

    def passage_features(
        self, posts: pl.DataFrame, device: str = "auto", cache: str | None = None
    ) -> tuple[EncodedPosts, Array]:
        """The posts in passages, and (passages, features)."""
        parts = []
        for encoder in self.encoders:
            embedder = Embedder(encoder, device, cache)
            prepared = embedder.prepare(posts, *self.setting)
            parts.append(embedder.passage_features(prepared, self.setting.taps))
        return prepared.posts, np.hstack(parts)

    def embedded(self, sequences: Sequences) -> Array:
        """The features of passages that are already tokenised."""
        (tokenizer, taps), device = self.setting, torch_device("auto")
        modules = (encoder.load(self.setting.layers) for encoder in self.encoders)
        parts = [embed(module, sequences, taps, tokenizer.preprocessing, device) for module in modules]
        return np.hstack(parts).reshape(len(sequences), -1)
