"""Operators for CPUs: 8-bit matrix products whose result for a token depends on that token alone.

The stock dynamic recipe takes one scale for the whole batch, which a few outlier channels then set.
Here the inputs of attention and of the expansion, which layer norm keeps in a steady range, get a fixed
shift and scale per channel. GELU's output has no steady range, so it gets a scale per token, and the few
channels that would most often set that scale stay in float32.
"""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from manyviews_export.graphs.graph import CONTRIB, Graph, Value, compose
from manyviews_export.graphs.kernels import Linear, Norm, Portable
from manyviews_export.precisions.rounding import quantise_weights
from manyviews_score.arrays import Array
from manyviews_score.runtime.devices import CPU
from manyviews_score.runtime.engine import Engine
from manyviews_train.encoding.activations import Observed

HEADROOM = 1.15  # over the range seen on the sample
SMOOTHING = 0.5  # the quantile of the channels' ranges to which smaller ranges are raised
_GELU_ZERO = 22  # the zero point of GELU's quantised output
# Many of GELU's outputs lie near its minimum, -0.17. This step size makes their rounding unbiased.
_FINEST_STEP = 0.17 / (_GELU_ZERO + 0.157)
_OUTLIER_SHARE = 1 / 96  # of GELU's channels, which stay in float32


class Int8(Portable):
    free_bias = True

    def __init__(self, graph: Graph, width: int, heads: int, observed: Observed) -> None:
        super().__init__(graph, width, heads)
        self.observed, self.activations = observed, observed.layers

    def lookup(self, table: Array, rows: Value) -> Value:
        return self.graph.cast(self.graph.op("Gather", table.astype(np.float16), rows), np.float32)

    def finish(self, features: Value) -> Value:
        """Bias correction: runs the graph so far on the sample, and subtracts the features' mean error."""
        wanted, probe = self.observed.mean_features, compose("probe", [self.graph], [])
        probe.output("probed", features, np.float32, ["posts", len(wanted)])
        path = probe.save("probe.onnx")
        with closing(Engine(path, [CPU], self.observed.pad_id)) as engine:
            found = engine.run(self.observed.sequences, ["probed"])[0]
        path.unlink()
        return self.graph.op("Add", features, wanted - found.mean(axis=0))

    def gelu(self, states: Value) -> Value:
        return self.graph.op("Gelu", states, domain=CONTRIB)

    def _product(
        self, quantised: Value, zero: int, weights: Array, scale: Array, bias: Array | None
    ) -> Value:
        bias = None if bias is None else bias.astype(np.float32)
        operands = quantised, weights, 1.0, scale, np.array(zero, np.uint8), None, bias
        return self.graph.op("MatMulIntegerToFloat", *operands, domain=CONTRIB)

    def project(self, states: Value, layers: Sequence[Linear]) -> list[Value]:
        op, seen = self.graph.op, self.activations[layers[0].name]
        low, high = seen.range
        centre, half_range = (high + low) / 2, np.maximum(HEADROOM * (high - low) / 2, 1e-6)
        # Steps are folded into the weights. Without a floor, a narrow channel's weights would round to 0.
        step = np.maximum(half_range, np.quantile(half_range, SMOOTHING)) / 127
        scaled = op("Mul", op("Sub", states, centre), (1 / step).astype(np.float32))
        quantised = op("QuantizeLinear", scaled, 1.0, np.array(128, np.uint8))
        # The layers share an input, so quantising them together factorises its covariance only once.
        together = np.hstack([layer.weights for layer in layers]) * step[:, None]
        rounded, scales = quantise_weights(together, seen.covariance / step / step[:, None])
        cuts = np.cumsum([layer.weights.shape[1] for layer in layers])[:-1]
        per_layer = zip(layers, np.hsplit(rounded, cuts), np.split(scales, cuts), strict=True)
        results = []
        for layer, weights, scale in per_layer:
            # The bias makes the product exact for the mean input.
            bias = seen.mean @ layer.weights - ((seen.mean - centre) / step) @ weights * scale
            bias = bias if layer.bias is None else bias + layer.bias
            results.append(self._product(quantised, 128, weights, scale, bias))
        return results

    def feed_forward(self, states: Value, expansion: Linear, contraction: Linear, norm: Norm) -> Value:
        op, order = self.graph.op, self.activations[contraction.name].loudest_first
        outlier_count = int(np.ceil(_OUTLIER_SHARE * len(order)))
        outliers, regular = np.sort(order[:outlier_count]), np.sort(order[outlier_count:])
        assert expansion.bias is not None
        name, weights, _ = expansion
        halves = [Linear(name, weights[:, at], expansion.bias[at]) for at in (outliers, regular)]
        outlier_states, regular_states = map(self.gelu, self.project(states, halves))
        product, bias = self._per_token(regular_states, contraction, regular)
        outlier_layer = Linear(contraction.name, contraction.weights[outliers], bias)
        exact = super().project(outlier_states, [outlier_layer])[0]
        return self.norm(op("Add", op("Add", product, exact), states), norm)

    def _per_token(self, states: Value, layer: Linear, channels: Array) -> tuple[Value, Array]:
        """The product over these input channels, and the bias that is still to be added."""
        graph, op, seen = self.graph, self.graph.op, self.activations[layer.name]
        step = op("Max", op("Div", op("ReduceMax", states, axes=[-1]), 255.0 - _GELU_ZERO), _FINEST_STEP)
        flat_step = graph.reshape(step, -1)
        zeros = op("Expand", np.array(_GELU_ZERO, np.uint8), op("Shape", flat_step))
        quantised = op("QuantizeLinear", graph.reshape(states, -1, len(channels)), flat_step, zeros, axis=0)
        exact = layer.weights[channels]
        weights, scale = quantise_weights(exact, seen.covariance[np.ix_(channels, channels)])
        quantised = op("Reshape", quantised, op("Shape", states))
        product = self._product(quantised, _GELU_ZERO, weights, scale, None)
        mean_rounding_error = seen.mean[channels] @ (exact - weights * scale)
        return op("Mul", product, step), mean_rounding_error + layer.bias


class CautiousInt8(Int8):
    """Keeps the product after GELU in float32: it is a third of the work, and has the largest error."""

    def feed_forward(self, states: Value, expansion: Linear, contraction: Linear, norm: Norm) -> Value:
        exact = Portable.project(self, self.expand(states, expansion), [contraction])[0]
        return self.norm(self.graph.op("Add", exact, states), norm)
