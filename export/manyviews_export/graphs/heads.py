"""Heads and calibrators as standard tensor operators in float32, so that they run on any device."""

from functools import singledispatch

import numpy as np

from manyviews_export.graphs.graph import Graph, Value
from manyviews_score.arrays import Array
from manyviews_train.fit.calibration import Calibrators
from manyviews_train.fit.groups.deviations import Deviations
from manyviews_train.fit.heads.base import Head
from manyviews_train.fit.heads.linear import LinearHead
from manyviews_train.fit.heads.svm import KernelHead
from manyviews_train.fit.heads.trees import FOREST_FLOOR, BoostedHead, ForestHead


@singledispatch
def write_head(head: Head, graph: Graph, features: Value) -> Value:
    """Scores shaped (posts, perspectives, labels)."""
    raise TypeError(f"No graph is registered for {head.kind} heads")


def _affine(graph: Graph, inputs: Value, weights: Array, bias: Array) -> Value:
    product = graph.op("MatMul", inputs, weights.reshape(len(weights), -1))
    return graph.op("Add", graph.reshape(product, 0, *bias.shape), bias)


@write_head.register
def _linear(head: LinearHead, graph: Graph, features: Value) -> Value:
    return _affine(graph, graph.op("Sub", features, head.centre), head.weights, head.bias)


@write_head.register
def _kernel(head: KernelHead, graph: Graph, features: Value) -> Value:
    """The RBF kernel exp(-|x - s|^2), expanded as exp(2 x.s - |s|^2 - |x|^2) to use one matrix product."""
    op = graph.op
    points = op("Div", op("Sub", features, head.centre), head.scale)
    closeness = op("Sub", op("MatMul", points, 2 * head.support.T), np.square(head.support).sum(axis=1))
    kernel = op("Exp", op("Sub", closeness, graph.sum(op("Mul", points, points), 1)))
    return _affine(graph, kernel, head.weights, head.bias)


@write_head.register
def _boosted(head: BoostedHead, graph: Graph, features: Value) -> Value:
    """Evaluates all trees one level at a time. `reach` is the share of each post that reaches each node.

    Posts are the last axis, so that gathering a feature copies one contiguous row.
    """
    op = graph.op
    scaled = op("Transpose", op("Mul", features, head.steepness), perm=[1, 0])
    starts = head.threshold * head.steepness[head.feature] - np.float32(0.5)
    reach = None
    for level in head.levels:
        beyond = op("Sub", op("Gather", scaled, head.feature[:, level]), starts[:, level, :, None])
        right = op("Clip", beyond, 0.0, 1.0)
        turned = right if reach is None else op("Mul", reach, right)
        reach = op("Concat", op("Sub", 1.0 if reach is None else reach, turned), turned, axis=1)
    assert reach is not None
    perspectives, classes = head.bias.shape
    leaves = head.leaves.reshape(perspectives, -1, classes).swapaxes(1, 2)
    sums = op("MatMul", leaves, graph.reshape(reach, perspectives, leaves.shape[2], -1))
    # Clip may turn NaN into a number, and the NaN that marks a padded row must reach the scores.
    zero_or_nan = graph.reshape(op("Mul", graph.sum(features, 1), 0.0), 0, 1, 1)
    return op("Add", op("Add", op("Transpose", sums, perm=[2, 0, 1]), head.bias), zero_or_nan)


@write_head.register
def _forest(head: ForestHead, graph: Graph, features: Value) -> Value:
    return graph.op("Log", graph.op("Add", _boosted(head, graph, features), FOREST_FLOOR))


def write_calibrators(graph: Graph, calibrators: Calibrators) -> None:
    shape = ["posts", *calibrators.bias.shape]
    scaled = graph.op("Mul", graph.input("scores", np.float32, shape), calibrators.slope[:, None])
    probabilities = graph.op("Softmax", graph.op("Add", scaled, calibrators.bias), axis=-1)
    graph.output("probabilities", probabilities, np.float32, shape)


def write_deviations(graph: Graph, deviations: Deviations, features: Value, shared: Value) -> Value:
    inputs = graph.op("Concat", features, graph.reshape(shared, 0, -1), axis=1)
    covariates = graph.op("MatMul", graph.op("Sub", inputs, deviations.centre), deviations.axes)
    scaled = graph.op("Mul", shared, deviations.scale)
    return graph.op("Add", scaled, _affine(graph, covariates, deviations.weights, deviations.bias))
