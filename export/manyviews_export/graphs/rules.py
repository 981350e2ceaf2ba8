"""The default aggregation rule as standard operators, for runtimes that have only the graph."""

from collections.abc import Callable

import numpy as np

from manyviews_export.graphs.graph import Graph, Value
from manyviews_score.arrays import Array
from manyviews_score.format.aggregation import TINY
from manyviews_score.format.manifest import Decision
from manyviews_score.options import Rule


def _floats(values: object) -> Array:
    return np.array(values, np.float32)


class _Verdicts:
    """The graph's counterpart of aggregation.Verdicts. Export checks that the two agree."""

    def __init__(self, graph: Graph, decision: Decision) -> None:
        self.graph, self.decision, op = graph, decision, graph.op
        perspectives, self.classes = len(decision.points), len(decision.point)
        probabilities = graph.input("probabilities", np.float32, ["posts", perspectives, self.classes])
        ratios = op("Div", probabilities, _floats(decision.points))
        self.shifted = op("Div", ratios, graph.sum(ratios, 2))
        mean = op("Div", graph.sum(self.shifted, 1, keep=False), float(perspectives))
        summed = op("Log", op("Add", mean, TINY))
        logits = op("Add", op("Mul", summed, decision.slope), _floats(decision.bias))
        self.probability = op("Softmax", logits, axis=-1)

    def last_argmax(self, values: Value, axis: int) -> Value:
        """ArgMax with ties going to the later class, as in arrays.last_argmax."""
        backwards = self.graph.op("Gather", values, np.arange(self.classes - 1, -1, -1), axis=axis)
        from_the_end = self.graph.op("ArgMax", backwards, axis=axis, keepdims=0)
        return self.graph.op("Sub", np.array(self.classes - 1), from_the_end)

    def votes(self) -> Value:
        """One-hot, shaped (posts, perspectives, labels)."""
        one_hot = np.eye(self.classes, dtype=np.float32)
        return self.graph.op("Gather", one_hot, self.last_argmax(self.shifted, 2))


def _sum_confidence(verdicts: _Verdicts) -> Value:
    graph, decision = verdicts.graph, verdicts.decision
    if decision.ordinal:
        # The median's index is the number of ratings whose cumulative probability is below a half.
        up_to = np.triu(np.ones((verdicts.classes, verdicts.classes - 1), np.float32))
        cumulative = graph.op("MatMul", verdicts.probability, up_to)
        below_half = graph.cast(graph.op("Less", cumulative, 0.5), np.float32)
        return graph.cast(graph.sum(below_half, 1, keep=False), np.int64)
    if decision.threshold is None:
        return verdicts.last_argmax(graph.op("Div", verdicts.probability, _floats(decision.point)), 1)
    positive = graph.op("Gather", verdicts.probability, np.array(1), axis=1)
    return graph.cast(graph.op("GreaterOrEqual", positive, decision.threshold), np.int64)


def _max_confidence(verdicts: _Verdicts) -> Value:
    op, votes = verdicts.graph.op, verdicts.votes()
    runner_up = op("ReduceMax", op("Sub", verdicts.shifted, votes), axes=[2])
    gap = op("Min", op("Sub", op("ReduceMax", verdicts.shifted, axes=[2]), runner_up), 1 - TINY)
    twice_arctanh = op("Log", op("Div", op("Add", 1.0, gap), op("Sub", 1.0, gap)))
    scales = _floats(verdicts.decision.confidence_scales)[:, None]
    strength = op("Add", op("Mul", twice_arctanh, scales), TINY)
    return verdicts.last_argmax(op("ReduceMax", op("Mul", votes, strength), axes=[1], keepdims=0), 1)


def _majority(verdicts: _Verdicts) -> Value:
    return verdicts.last_argmax(verdicts.graph.sum(verdicts.votes(), 1, keep=False), 1)


def _stacking(verdicts: _Verdicts) -> Value:
    graph, op, decision = verdicts.graph, verdicts.graph.op, verdicts.decision
    logs = op("Log", op("Add", verdicts.shifted, TINY))
    evidence = graph.sum(op("Mul", logs, _floats(decision.stacking_weights)[:, None]), 1, keep=False)
    return verdicts.last_argmax(op("Add", evidence, _floats(decision.stacking_bias)), 1)


_RULES: dict[Rule, Callable[[_Verdicts], Value]] = {
    "sum-confidence": _sum_confidence,
    "max-confidence": _max_confidence,
    "majority": _majority,
    "stacking": _stacking,
}


def write_rule(graph: Graph, decision: Decision, rule: Rule) -> None:
    verdicts = _Verdicts(graph, decision)
    graph.output("probability", verdicts.probability, np.float32, ["posts", verdicts.classes])
    graph.output("label", _RULES[rule](verdicts), np.int64, ["posts"])
