"""One precision's folder: separate graphs and a composed one, over one weights file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from manyviews_export.graphs.encoders import KernelFactory, write_encoder
from manyviews_export.graphs.familiarity import write_strangeness
from manyviews_export.graphs.graph import WEIGHTS_FILE, Graph, Weights, compose
from manyviews_export.graphs.heads import write_calibrators, write_deviations, write_head
from manyviews_export.graphs.passages import write_combination
from manyviews_export.graphs.rules import write_rule
from manyviews_score.format.manifest import QuestionVariant, Variant
from manyviews_score.format.naming import numbered
from manyviews_score.options import Rule
from manyviews_train.runs.model import Model

_QUESTION_OUTPUTS = ("probabilities", "probability", "label", "scores")


class _Stages(NamedTuple):
    """One question's graphs."""

    heads: Graph
    calibrators: Graph
    aggregation: Graph
    combination: Graph


def _write_question(model: Model, encoders: Sequence[Graph], rule: Rule | None, suffix: str) -> _Stages:
    stages = _Stages(*(Graph(name, encoders[0].weights, suffix) for name in _Stages._fields))
    heads, network, shape = stages.heads, model.network, model.calibrators.bias.shape
    for encoder in encoders:
        heads.inputs |= encoder.outputs
    features = heads.op("Concat", *heads.inputs, axis=1) if len(encoders) > 1 else next(iter(heads.inputs))
    scores = write_head(network.head, heads, features)
    if network.deviations:
        scores = write_deviations(heads, network.deviations, features, scores)
    heads.output("scores", scores, np.float32, ["posts", *shape])
    write_calibrators(stages.calibrators, model.calibrators)
    if rule is not None:
        write_rule(stages.aggregation, model.decision, rule)
    if model.combination:
        write_combination(stages.combination, model.combination, model.usual_label, shape)
    return stages


def write_variant(
    folder: Path, models: Sequence[Model], kernels: Sequence[KernelFactory], rule: Rule | None
) -> Variant:
    """`kernels` has one entry per encoder. Without a rule, the composed graph ends at the probabilities."""
    weights, trunk, familiarity = Weights(folder), models[0].network, models[0].familiarity
    encoders = [Graph(f"encoder_{number}", weights) for number in range(len(trunk.encoders))]
    for number, (encoder, setting) in enumerate(trunk.stages):
        module = encoder.load(setting.layers)
        write_encoder(encoders[number], module, setting, kernels[number], f"features_{number}")
    suffixes = numbered("", len(models))
    questions = [
        _write_question(model, encoders, rule, suffix) for model, suffix in zip(models, suffixes, strict=True)
    ]
    heads, calibrators, aggregation, combination = zip(*questions, strict=True)

    strangeness = Graph("familiarity", weights)
    if familiarity:
        reads_mask = "attention_mask" in encoders[0].inputs
        write_strangeness(strangeness, familiarity, trunk.setting.tokenizer.preprocessing, reads_mask)

    outputs = [name + suffix for suffix in suffixes for name in _QUESTION_OUTPUTS] + ["strangeness"]

    def save(graph: Graph) -> str:
        return graph.save(f"{graph.name}.onnx").relative_to(folder.parent).as_posix()

    def save_composed(name: str, *parts: Graph) -> str:
        return save(compose(name, parts, outputs))

    return Variant(
        graph=save_composed("model", *encoders, *heads, *calibrators, *aggregation, strangeness),
        encoders=[save(graph) for graph in encoders],
        heads=save_composed("heads", *heads),
        calibrators=save_composed("calibrators", *calibrators),
        passages=save_composed("passages", *combination, *aggregation) if models[0].combination else None,
        weights=[f"{folder.name}/{WEIGHTS_FILE}"],
        questions=[QuestionVariant(decision=model.decision) for model in models],
        errors=None,
    )
