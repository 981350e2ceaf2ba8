"""The graph's counterpart of `Familiarity.of_passages`. Export checks that the two agree."""

import numpy as np

from manyviews_export.graphs.encoders import Tokens
from manyviews_export.graphs.graph import Graph, Value
from manyviews_score.format.manifest import Preprocessing
from manyviews_train.encoding.familiarity import Familiarity, TokenTraits


def _in_hashtag(graph: Graph, tokens: Tokens, traits: TokenTraits) -> Value:
    """1 or 0, shaped (posts, tokens). Words are numbered, and each `#` marks the slot of its word."""
    op = graph.op
    is_hash = op("Gather", traits.is_hash, tokens.ids)

    def marked(slots: Value) -> Value:
        """1 in the slot of each `#`. Other tokens write 0 to slot 0, which is the start marker's."""
        indices = graph.cast(op("Mul", slots, is_hash), np.int64)
        return op("ScatterElements", op("Mul", is_hash, 0.0), indices, is_hash, axis=1)

    follows_no_hash = op("Sub", 1.0, marked(op("Add", tokens.position, 1.0)))
    starts_word = op("Max", is_hash, op("Mul", op("Gather", traits.starts_word, tokens.ids), follows_no_hash))
    after_start_marker = op("Min", tokens.position, 1.0)
    word = op("CumSum", op("Mul", starts_word, after_start_marker), np.array(1, np.int64))
    return op("GatherElements", marked(word), graph.cast(word, np.int64), axis=1)


def write_strangeness(graph: Graph, familiarity: Familiarity, spec: Preprocessing, reads_mask: bool) -> None:
    op, tokens = graph.op, Tokens(graph, spec, reads_mask)
    counted = op("Mul", tokens.spans["reply"], op("Sub", 1.0, _in_hashtag(graph, tokens, familiarity.traits)))
    summed, unknownness = (
        graph.sum(op("Mul", op("Gather", table, tokens.ids), counted), 1, keep=False)
        for table in (familiarity.strangeness, familiarity.traits.unknownness)
    )
    past_limit = op("Max", summed, familiarity.limit + 1)
    strangeness = op("Where", op("Greater", unknownness, 0.0), past_limit, summed)
    graph.output("strangeness", strangeness, np.float32, ["posts"])
