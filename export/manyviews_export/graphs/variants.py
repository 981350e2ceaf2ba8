"""One precision's folder: separate graphs and a composed one, over one weights file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from manyviews_export.graphs.encoders import KernelFactory, write_encoder
from manyviews_export.graphs.familiarity import write_strangeness
from manyviews_export.graphs.graph import WEIGHTS_FILE, Graph, Weights, compose
from manyviews_export.graphs.heads import write_calibrators, write_deviations, write_head
from manyviews_export.graphs.passages import write_combination
from manyviews_export.graphs.rules import write_rule
from manyviews_score.format.manifest import Variant
from manyviews_score.options import Rule
from manyviews_train.runs.model import Model

OUTPUTS = ("probabilities", "probability", "label", "scores", "strangeness")


def write_variant(folder: Path, model: Model, kernels: Sequence[KernelFactory], rule: Rule | None) -> Variant:
    """`kernels` has one entry per encoder. Without a rule, the composed graph ends at the probabilities."""
    weights, network = Weights(folder), model.network
    encoders = [Graph(f"encoder_{number}", weights) for number in range(len(network.encoders))]
    heads, calibrators = Graph("heads", weights), Graph("calibrators", weights)
    aggregation = Graph("aggregation", weights)
    for number, (graph, encoder, factory) in enumerate(zip(encoders, network.encoders, kernels, strict=True)):
        module = encoder.load(network.setting.layers)
        write_encoder(graph, module, network.setting, factory, f"features_{number}")
        heads.inputs |= graph.outputs
    features = heads.op("Concat", *heads.inputs, axis=1)
    scores = write_head(network.head, heads, features)
    if network.deviations:
        scores = write_deviations(heads, network.deviations, features, scores)
    heads.output("scores", scores, np.float32, ["posts", *model.calibrators.bias.shape])
    write_calibrators(calibrators, model.calibrators)
    if rule is not None:
        write_rule(aggregation, model.decision, rule)

    familiarity, spec = Graph("familiarity", weights), network.setting.tokenizer.preprocessing
    if model.familiarity:
        reads_mask = "attention_mask" in encoders[0].inputs
        write_strangeness(familiarity, model.familiarity, spec, reads_mask)

    def save(graph: Graph) -> str:
        return graph.save(f"{graph.name}.onnx").relative_to(folder.parent).as_posix()

    passages = None
    if model.combination:
        combination = Graph("combination", weights)
        write_combination(combination, model.combination, model.usual_label, model.calibrators.bias.shape)
        passages = save(compose("passages", [combination, aggregation], OUTPUTS))

    return Variant(
        graph=save(compose("model", [*encoders, heads, calibrators, aggregation, familiarity], OUTPUTS)),
        encoders=[save(graph) for graph in encoders],
        heads=save(heads),
        calibrators=save(calibrators),
        passages=passages,
        weights=[f"{folder.name}/{WEIGHTS_FILE}"],
        decision=model.decision,
        errors=None,
    )
