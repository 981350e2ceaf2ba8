"""The operators that an encoder is written in. This set is standard ONNX in float32."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from manyviews_export.graphs.graph import Graph, Value
from manyviews_score.arrays import Array

MASKED = -1e30


class Linear(NamedTuple):
    name: str  # of the torch module
    weights: Array  # (inputs, outputs)
    bias: Array | None


class Norm(NamedTuple):
    scale: Array
    bias: Array
    epsilon: float


class Portable:
    """The base set of kernels. The int8 and fp16 sets override some of its methods."""

    dtype: type = np.float32
    reads_mask = True
    free_bias = False  # whether a product adds its bias at no cost

    def __init__(self, graph: Graph, width: int, heads: int) -> None:
        self.graph, self.width, self.heads = graph, width, heads

    def weight(self, array: Array) -> Array:
        return array.astype(self.dtype, copy=False)

    def lookup(self, table: Array, rows: Value) -> Value:
        return self.graph.op("Gather", self.weight(table), rows)

    def enter(self, states: Value, mask: Value) -> Value:
        """Called once with the embeddings, shaped (posts, tokens, width), and the float32 mask."""
        graph = self.graph
        self.key_bias = graph.reshape(graph.op("Mul", graph.op("Sub", 1.0, mask), MASKED), 0, 1, 1, -1)
        return states

    def leave(self, states: Value) -> Value:
        """A layer's states as float32 shaped (posts, tokens, width)."""
        return states

    def finish(self, features: Value) -> Value:
        """Called once with the pooled features."""
        return features

    def project(self, states: Value, layers: Sequence[Linear]) -> list[Value]:
        """Several linear layers over the same input."""
        results = [self.graph.op("MatMul", states, self.weight(layer.weights)) for layer in layers]
        return [
            result if layer.bias is None else self.graph.op("Add", result, self.weight(layer.bias))
            for result, layer in zip(results, layers, strict=True)
        ]

    def norm(self, states: Value, norm: Norm) -> Value:
        scale, shift = self.weight(norm.scale), self.weight(norm.bias)
        return self.graph.op("LayerNormalization", states, scale, shift, epsilon=norm.epsilon)

    def gelu(self, states: Value) -> Value:
        op = self.graph.op
        return op("Mul", op("Mul", states, op("Add", op("Erf", op("Div", states, math.sqrt(2))), 1.0)), 0.5)

    def expand(self, states: Value, layer: Linear) -> Value:
        return self.gelu(self.project(states, [layer])[0])

    def add_and_norm(self, states: Value, layer: Linear, residual: Value, norm: Norm) -> Value:
        return self.norm(self.graph.op("Add", self.project(states, [layer])[0], residual), norm)

    def feed_forward(self, states: Value, expansion: Linear, contraction: Linear, norm: Norm) -> Value:
        return self.add_and_norm(self.expand(states, expansion), contraction, states, norm)

    def split_heads(self, states: Value) -> Value:
        return self.graph.reshape(states, 0, 0, self.heads, self.width // self.heads)

    def attend(self, query: Value, key: Value, value: Value) -> Value:
        query, key, value = map(self.split_heads, (query, key, value))
        return self.attend_by_head(query, key, value, self.key_bias)

    def attend_by_head(self, query: Value, key: Value, value: Value, bias: Value) -> Value:
        op = self.graph.op
        query, key = op("Transpose", query, perm=[0, 2, 1, 3]), op("Transpose", key, perm=[0, 2, 3, 1])
        scores = op("MatMul", query, key)
        scores = op("Add", op("Mul", scores, (self.width // self.heads) ** -0.5), bias)
        mixed = op("MatMul", op("Softmax", scores, axis=-1), op("Transpose", value, perm=[0, 2, 1, 3]))
        return self.graph.reshape(op("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, self.width)


def array_of(parameter: Any) -> Array:
    return parameter.detach().cpu().numpy()
