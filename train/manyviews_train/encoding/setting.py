"""How a post is tokenised, and which of the encoder's states are pooled into features."""

from typing import NamedTuple

import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.format.tokens import PostTokenizer
from manyviews_train.options import Span

_CONTEXT_EMPHASIS = 0.5


class Tap(NamedTuple):
    """The mean of one layer's states over one span of tokens."""

    layer: int
    span: Span


class Setting(NamedTuple):
    tokenizer: PostTokenizer
    taps: tuple[Tap, ...]

    @property
    def layers(self) -> int:
        return max(tap.layer for tap in self.taps)

    def emphasis(self, width: int) -> Array:
        """A weight per feature, of mean square 1. Labels are about the reply, so context counts less."""
        weights = np.where([tap.span == "context" for tap in self.taps], np.float32(_CONTEXT_EMPHASIS), 1)
        return np.repeat(weights / np.sqrt(np.square(weights).mean()), width // len(weights))

    def __str__(self) -> str:
        layers, spans = (" and ".join(dict.fromkeys(map(str, part))) for part in zip(*self.taps, strict=True))
        context_tokens = self.tokenizer.preprocessing.context_tokens
        return f"layer {layers}, {context_tokens} context tokens, pooling {spans}"
