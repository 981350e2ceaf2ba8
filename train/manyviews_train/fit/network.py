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
from manyviews_train.encoding.token_table import TABLE_TAPS
from manyviews_train.fit.groups.deviations import Deviations
from manyviews_train.fit.heads.base import Head


@dataclass(frozen=True)
class Network:
    """Encoders whose features, side by side, feed one head."""

    encoders: Sequence[Encoder]
    setting: Setting
    head: Head
    deviations: Deviations | None = None  # with these, the head gives one score that all share

    @property
    def stages(self) -> list[tuple[Encoder, Setting]]:
        """Each encoder and how it is read. A token table is pooled in its own way, beside a trunk too."""
        of_table = self.setting._replace(taps=TABLE_TAPS)
        return [(each, of_table if each.is_token_table else self.setting) for each in self.encoders]

    @property
    def emphasis(self) -> Array:
        """(features,): see `Setting.emphasis`."""
        return np.concatenate(
            [setting.emphasis(len(setting.taps) * each.config.hidden_size) for each, setting in self.stages]
        )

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
        for encoder, setting in self.stages:
            embedder = Embedder(encoder, device, cache)
            prepared = embedder.prepare(posts, *setting)
            parts.append(embedder.passage_features(prepared, setting.taps))
        return prepared.posts, np.hstack(parts)

    def embedded(self, sequences: Sequences) -> Array:
        """The features of passages that are already tokenised."""
        spec, device = self.setting.tokenizer.preprocessing, torch_device("auto")
        parts = (
            embed(encoder.load(setting.layers), sequences, setting.taps, spec, device)
            for encoder, setting in self.stages
        )
        return np.hstack([part.reshape(len(sequences), -1) for part in parts])
