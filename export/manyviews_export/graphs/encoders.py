"""An encoder's weights as a graph from token ids to pooled features, in any set of kernels."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from manyviews_export.graphs.graph import Graph, Value
from manyviews_export.graphs.kernels import MASKED, Linear, Norm, Portable, array_of
from manyviews_score.format.manifest import Preprocessing
from manyviews_train.encoding.families import (
    FAMILIES,
    Bert,
    Family,
    ModernBert,
    Roberta,
    TokenTableFamily,
    family_of,
)
from manyviews_train.encoding.setting import Setting

KernelFactory = Callable[[Graph, int, int], Portable]


class Tokens:
    """Masks and positions that the graph derives from the token ids: float32, shaped (posts, tokens).

    A row is a start marker, the reply, a separator, and optionally the context and another separator.
    """

    def __init__(self, graph: Graph, spec: Preprocessing, reads_mask: bool) -> None:
        op, token_axis = graph.op, np.array(1, np.int64)
        self.ids = graph.input("input_ids", np.int64, ["posts", "tokens"])
        if reads_mask:
            is_real = graph.input("attention_mask", np.int64, ["posts", "tokens"])
        else:
            is_real = op("Greater", self.ids, np.array(-1, np.int64))  # true everywhere: there is no padding
        self.mask = graph.cast(is_real, np.float32)
        self.position = op("CumSum", self.mask, token_axis, exclusive=1)
        is_separator = graph.cast(op("Equal", self.ids, np.array(spec.end_ids[0], np.int64)), np.float32)
        separators_before = op("CumSum", is_separator, token_axis, exclusive=1)
        self.in_second_segment = op("Min", separators_before, 1.0)

        after_first = op("Mul", op("Min", self.position, 1.0), self.mask)
        words = op("Sub", after_first, is_separator)
        context = op("Mul", words, self.in_second_segment)
        reply = op("Sub", words, context)
        first = op("Sub", self.mask, after_first)
        has_no_context = op("Sub", 1.0, op("Min", graph.sum(context, 1), 1.0))
        context_or_reply = op("Add", context, op("Mul", reply, has_no_context))
        # The tokens that a feature can be pooled over, by the name of its span.
        self.spans = {"reply": reply, "all": self.mask, "first": first, "context": context_or_reply}


class Parameters:
    """Reads a torch module's weights as arrays, by the names of its submodules."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def table(self, name: str) -> Any:
        return array_of(self.module.get_submodule(name).weight)

    def linear(self, name: str) -> Linear:
        bias = self.module.get_submodule(name).bias
        return Linear(name, self.table(name).T, None if bias is None else array_of(bias))

    def norm(self, name: str) -> Norm:
        layer, scale = self.module.get_submodule(name), self.table(name)
        return Norm(scale, np.zeros_like(scale) if layer.bias is None else array_of(layer.bias), layer.eps)


def _bert(module: Any, tokens: Tokens, kernels: Portable, spec: Preprocessing) -> Iterator[Value]:
    graph, weights, config = kernels.graph, Parameters(module), module.config
    family = family_of(config)
    has_segments = family.has_segments and spec.context_type_id
    segments = weights.table("embeddings.token_type_embeddings")[: 2 if has_segments else 1]
    positions = weights.table("embeddings.position_embeddings")[family.first_position :][: spec.max_tokens]
    place = tokens.position
    if has_segments:
        place = graph.op("Add", place, graph.op("Mul", tokens.in_second_segment, float(len(positions))))
    # One table holds every sum of a segment's and a position's embedding.
    sums = (segments[:, None] + positions).reshape(-1, config.hidden_size)
    placed = kernels.lookup(sums, graph.cast(place, np.int64))
    states = graph.op("Add", kernels.lookup(weights.table("embeddings.word_embeddings"), tokens.ids), placed)
    states = kernels.enter(kernels.norm(states, weights.norm("embeddings.LayerNorm")), tokens.mask)
    for layer in (f"encoder.layer.{number}." for number in range(config.num_hidden_layers)):
        query, key, value = (
            weights.linear(f"{layer}attention.self.{part}") for part in ("query", "key", "value")
        )
        mixing = weights.linear(layer + "attention.output.dense")
        if not kernels.free_bias and mixing.bias is not None and value.bias is not None:
            # Saves two additions. The key bias shifts all of a query's logits equally, so softmax cancels
            # it. Attention weights sum to 1, so the value bias can be folded into the output layer's.
            mixing = mixing._replace(bias=mixing.bias + value.bias @ mixing.weights)
            key, value = key._replace(bias=None), value._replace(bias=None)
        mixed = kernels.attend(*kernels.project(states, [query, key, value]))
        states = kernels.add_and_norm(
            mixed, mixing, states, weights.norm(layer + "attention.output.LayerNorm")
        )
        expansion, contraction = (
            weights.linear(f"{layer}{part}.dense") for part in ("intermediate", "output")
        )
        states = kernels.feed_forward(
            states, expansion, contraction, weights.norm(layer + "output.LayerNorm")
        )
        yield states


def _parts(layer: Linear, count: int) -> list[Linear]:
    """Splits a fused linear layer into `count` layers with equal shares of its outputs."""
    biases = [None] * count if layer.bias is None else np.split(layer.bias, count)
    weights = np.split(layer.weights, count, axis=1)
    return [Linear(layer.name, *part) for part in zip(weights, biases, strict=True)]


def _modernbert(module: Any, tokens: Tokens, kernels: Portable, spec: Preprocessing) -> Iterator[Value]:
    graph, op, weights, config = kernels.graph, kernels.graph.op, Parameters(module), module.config
    states = kernels.lookup(weights.table("embeddings.tok_embeddings"), tokens.ids)
    states = kernels.enter(kernels.norm(states, weights.norm("embeddings.norm")), tokens.mask)
    queries, keys = graph.reshape(tokens.position, 0, 1, -1, 1), graph.reshape(tokens.position, 0, 1, 1, -1)
    distance = op("Abs", op("Sub", queries, keys))
    far = graph.cast(op("Greater", distance, float(config.local_attention // 2)), np.float32)
    sliding_bias = op("Add", kernels.key_bias, op("Mul", far, MASKED))
    biases = {"full_attention": kernels.key_bias, "sliding_attention": sliding_bias}
    position, size = graph.cast(tokens.position, np.int64), kernels.width // kernels.heads
    quarter_turn = np.kron([[0, 1], [-1, 0]], np.eye(size // 2)).astype(np.float32)

    def rotate(states: Value, kind: str) -> Value:
        """Applies rotary position embeddings (RoPE)."""
        frequencies = array_of(getattr(module.rotary_emb, f"{kind}_inv_freq"))
        angles = np.tile(np.arange(spec.max_tokens, dtype=np.float32)[:, None, None] * frequencies, 2)
        scaling = np.float32(getattr(module.rotary_emb, f"{kind}_attention_scaling"))
        cos, sin = (kernels.lookup(scaling * table, position) for table in (np.cos(angles), np.sin(angles)))
        return op("Add", op("Mul", states, cos), op("Mul", op("MatMul", states, quarter_turn), sin))

    for number, kind in enumerate(config.layer_types):
        layer = f"layers.{number}."
        normed = kernels.norm(states, weights.norm(layer + "attn_norm")) if number else states
        projected = kernels.project(normed, _parts(weights.linear(layer + "attn.Wqkv"), 3))
        query, key, value = map(kernels.split_heads, projected)
        mixed = kernels.attend_by_head(rotate(query, kind), rotate(key, kind), value, biases[kind])
        states = op("Add", states, kernels.project(mixed, [weights.linear(layer + "attn.Wo")])[0])
        normed = kernels.norm(states, weights.norm(layer + "mlp_norm"))
        expanded, gate = kernels.project(normed, _parts(weights.linear(layer + "mlp.Wi"), 2))
        gated = op("Mul", kernels.gelu(expanded), gate)
        states = op("Add", states, kernels.project(gated, [weights.linear(layer + "mlp.Wo")])[0])
        yield states


def _table(module: Any, tokens: Tokens, kernels: Portable, spec: Preprocessing) -> Iterator[Value]:
    """A token's state is the sum of two rows: its unigram's, and that of its bigram with the token before."""
    graph, op, rows = kernels.graph, kernels.graph.op, Parameters(module).table("rows")

    def ids_before(end: int) -> Value:
        starts, ends, axes = np.array([[0], [end], [1]], np.int64)
        return op("Slice", tokens.ids, starts, ends, axes)

    previous_ids = op("Concat", ids_before(1), ids_before(-1), axis=1)  # the first token precedes itself
    offsets = op("Gather", array_of(module.offsets), previous_ids)
    bigram_ids = op("Add", offsets, tokens.ids)
    unigrams, bigrams = kernels.lookup(rows, tokens.ids), kernels.lookup(rows, bigram_ids)
    # Mean pooling divides by the length, so this leaves the sum divided by its square root.
    root_length = graph.cast(graph.reshape(op("Sqrt", graph.sum(tokens.mask, 1)), 0, 1, 1), kernels.dtype)
    yield op("Mul", op("Add", unigrams, bigrams), root_length)


class Blueprint(NamedTuple):
    """How one family of encoders is written as a graph."""

    layers: Callable[[Any, Tokens, Portable, Preprocessing], Iterator[Value]]  # yields each layer's states
    portable_only: bool = False  # whether the int8 and fp16 kernels lack its operations


_BLUEPRINTS: dict[type[Family], Blueprint] = {
    Bert: Blueprint(_bert),
    Roberta: Blueprint(_bert),
    ModernBert: Blueprint(_modernbert, portable_only=True),
    TokenTableFamily: Blueprint(_table),
}


def blueprint(config: Any) -> Blueprint:
    return _BLUEPRINTS[FAMILIES[config.model_type]]


def _nan_if_padded(graph: Graph, tokens: Tokens, spec: Preprocessing) -> Value:
    """1 for a row that starts with one start marker and ends with an end marker, and otherwise NaN.

    A graph without an attention mask would score a padded row wrongly, so this makes the misuse visible.
    """

    def has_marker(place: int, marker: int) -> Value:
        found = graph.op("Gather", tokens.ids, np.array([place], np.int64), axis=1)
        return graph.cast(graph.op("Equal", found, np.array(marker, np.int64)), np.float32)

    # Some encoders pad with their start marker.
    starts_once = graph.op(
        "Mul", has_marker(0, spec.start_ids[0]), graph.op("Sub", 1.0, has_marker(1, spec.start_ids[0]))
    )
    whole = graph.op("Mul", starts_once, has_marker(-1, spec.end_ids[0]))
    return graph.op("Div", whole, whole)  # 0 / 0 is NaN


def write_encoder(
    graph: Graph, module: Any, setting: Setting, make_kernels: KernelFactory, output: str
) -> None:
    """Writes the encoder, and mean-pools the layer and span of each tap into the output `output`."""
    op, config, spec = graph.op, module.config, setting.tokenizer.preprocessing
    kernels = make_kernels(graph, config.hidden_size, config.num_attention_heads)
    tokens = Tokens(graph, spec, kernels.reads_mask)
    states = list(blueprint(config).layers(module, tokens, kernels, spec))
    pooled = []
    for layer, taps in groupby(setting.taps, lambda tap: tap.layer):
        spans = op("Concat", *(graph.reshape(tokens.spans[tap.span], 0, 1, -1) for tap in taps), axis=1)
        weights = op("Div", spans, op("Max", graph.sum(spans, 2), 1.0))
        pooled.append(graph.reshape(op("MatMul", weights, kernels.leave(states[layer - 1])), 0, -1))
    features = kernels.finish(op("Concat", *pooled, axis=1))
    if not kernels.reads_mask:
        features = op("Mul", features, _nan_if_padded(graph, tokens, spec))
    graph.output(output, features, np.float32, ["posts", len(setting.taps) * config.hidden_size])
