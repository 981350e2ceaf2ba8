"""The graph's counterpart of `passages.combine`, for one post."""

import numpy as np

from manyviews_export.graphs.graph import Graph, Value
from manyviews_score.format.manifest import Combination
from manyviews_score.format.passages import LEAST_PROBABILITY


def _mean(graph: Graph, passages: Value) -> Value:
    logits = graph.op("Log", graph.op("Max", passages, LEAST_PROBABILITY))
    return graph.op("Softmax", graph.op("ReduceMean", logits, axes=[0]), axis=-1)


def _penalised_maximum(graph: Graph, passages: Value, penalty: float, usual_label: int, labels: int) -> Value:
    op = graph.op
    of_usual = op("ReduceMean", op("Gather", passages, np.array(usual_label), axis=2), axes=[1], keepdims=0)
    strongest = op("Gather", passages, op("ArgMin", of_usual, axis=0), axis=0)
    count = graph.cast(op("Shape", of_usual), np.float32)
    exponents = penalty * np.eye(labels, dtype=np.float32)[usual_label]
    weights = op("Mul", strongest, op("Exp", op("Mul", op("Log", count), exponents)))
    return op("Div", weights, graph.sum(weights, 2))


def write_combination(
    graph: Graph, combination: Combination, usual_label: int, shape: tuple[int, ...]
) -> None:
    """`shape` is (perspectives, labels)."""
    passages = graph.input("passage_probabilities", np.float32, ["passages", *shape])
    if combination.method == "mean":
        combined = _mean(graph, passages)
    else:
        combined = _penalised_maximum(graph, passages, combination.penalty, usual_label, shape[1])
    graph.output("probabilities", combined, np.float32, ["posts", *shape])
