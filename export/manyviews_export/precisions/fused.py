"""Operators for CUDA: fused attention, layer norm and GELU, in float16."""

import numpy as np

from manyviews_export.graphs.graph import CONTRIB, Graph, Value
from manyviews_export.graphs.kernels import Linear, Norm, Portable
from manyviews_score.arrays import Array


class Fused(Portable):
    """Attention takes no mask, so that every fused kernel can run it. A batch's rows must be of one length.

    With `dtype` float32 it writes the same operators in a form that a CPU can run, for checking.
    """

    reads_mask = False

    def __init__(self, graph: Graph, width: int, heads: int, dtype: type = np.float16) -> None:
        super().__init__(graph, width, heads)
        self.dtype = dtype

    def enter(self, states: Value, mask: Value) -> Value:
        return states

    def leave(self, states: Value) -> Value:
        return self.graph.cast(states, np.float32)

    def _product(self, states: Value, layer: Linear) -> tuple[Value, Array]:
        """The product without its bias, and the bias, which the next fused kernel adds."""
        assert layer.bias is not None
        return self.project(states, [layer._replace(bias=None)])[0], self.weight(layer.bias)

    def expand(self, states: Value, layer: Linear) -> Value:
        return self.graph.op("BiasGelu", *self._product(states, layer), domain=CONTRIB)

    def add_and_norm(self, states: Value, layer: Linear, residual: Value, norm: Norm) -> Value:
        product, bias = self._product(states, layer)
        scale, shift = self.weight(norm.scale), self.weight(norm.bias)
        operands = product, residual, scale, shift, bias
        return self.graph.op("SkipLayerNormalization", *operands, epsilon=norm.epsilon, domain=CONTRIB)

    def attend(self, query: Value, key: Value, value: Value) -> Value:
        return self.graph.op("MultiHeadAttention", query, key, value, num_heads=self.heads, domain=CONTRIB)
