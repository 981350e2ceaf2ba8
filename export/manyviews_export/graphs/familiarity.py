"""The graph's counterpart of `Familiarity.of_passages`. Export checks that the two agree."""

import numpy as np

from manyviews_export.graphs.encoders import Tokens
from manyviews_export.graphs.graph import Graph, Value
from manyviews_score.arrays import Array
from manyviews_score.format.manifest import Preprocessing
from manyviews_train.encoding.familiarity import Familiarity


def _look_up(graph: Graph, ids: Value, *tables: Array) -> list[Value]:
    """Each table's value for each token. One Gather serves all, since on a CPU it costs the same per row."""
    rows = graph.op("Gather", np.stack(tables, axis=1), ids)
    by_table = graph.op("Transpose", rows, perm=[2, 0, 1])
    return [graph.op("Gather", by_table, np.array(number, np.int64)) for number in range(len(tables))]


def _in_hashtag(graph: Graph, tokens: Tokens, is_hash: Value, starts_word: Value) -> Value:
    """1 or 0, shaped (posts, tokens). Words are numbered, and each `#` marks the slot of its word."""
    op = graph.op

    def marked(slots: Value) -> Value:
        """1 in the slot of each `#`. Other tokens write 0 to slot 0, which is the start marker's."""
        indices = graph.cast(op("Mul", slots, is_hash), np.int64)
        return op("ScatterElements", op("Mul", is_hash, 0.0), indices, is_hash, axis=1)

    follows_no_hash = op("Sub", 1.0, marked(op("Add", tokens.position, 1.0)))
    starts_new_word = op("Max", is_hash, op("Mul", starts_word, follows_no_hash))
    after_start_marker = op("Min", tokens.position, 1.0)
    word = op("CumSum", op("Mul", starts_new_word, after_start_marker), np.array(1, np.int64))
    return op("GatherElements", marked(word), graph.cast(word, np.int64), axis=1)


def write_strangeness(graph: Graph, familiarity: Familiarity, spec: Preprocessing, reads_mask: bool) -> None:
    op, tokens, traits = graph.op, Tokens(graph, spec, reads_mask), familiarity.traits
    is_hash, starts_word, *addends = _look_up(
        graph, tokens.ids, traits.is_hash, traits.starts_word, familiarity.strangeness, traits.unknownness
    )
    outside_hashtag = op("Sub", 1.0, _in_hashtag(graph, tokens, is_hash, starts_word))
    counted = op("Mul", tokens.spans["reply"], outside_hashtag)
    summed, unknownness = (graph.sum(op("Mul", addend, counted), 1, keep=False) for addend in addends)
    past_limit = op("Max", summed, familiarity.limit + 1)
    strangeness = op("Where", op("Greater", unknownness, 0.0), past_limit, summed)
    graph.output("strangeness", strangeness, np.float32, ["posts"])
