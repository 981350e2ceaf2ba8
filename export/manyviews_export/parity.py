"""Checking a graph against the trained model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.manifest import LIMITS, Errors
from manyviews_score.format.passages import Sequences
from manyviews_score.options import Precision, Rule
from manyviews_score.runtime.engine import Engine
from manyviews_train.runs.model import Model

_UNBATCHED_POSTS = 24  # that are also scored one at a time
_PERTURBATIONS = 16


@dataclass(frozen=True)
class ModelOutputs:
    """The trained model's outputs on some posts, which an exported graph must reproduce."""

    sequences: Sequences
    verdicts: Verdicts
    rule: Rule
    pad_id: int
    strangeness: Array | None

    def head(self, count: int) -> "ModelOutputs":
        rows = np.arange(min(count, len(self.sequences)))
        verdicts = Verdicts(self.verdicts.probabilities[rows], self.verdicts.decision)
        strangeness = None if self.strangeness is None else self.strangeness[rows]
        return ModelOutputs(self.sequences.take(rows), verdicts, self.rule, self.pad_id, strangeness)

    def borderline(self) -> Array:
        """A mask of the posts whose label an error within the fp32 limit could change."""
        probabilities, random = self.verdicts.probabilities, np.random.default_rng(0)
        labels = self.verdicts.labels(self.rule)
        changed = np.zeros(len(labels), bool)
        for _ in range(_PERTURBATIONS):
            error = random.choice([-1, 1], probabilities.shape) * LIMITS["fp32"].worst_error
            perturbed = Verdicts(np.maximum(probabilities + error, 0), self.verdicts.decision)
            changed |= perturbed.labels(self.rule) != labels
        return changed


def model_outputs(model: Model, rule: Rule, sequences: Sequences) -> ModelOutputs:
    """Runs the trained model on passages, each as a post of its own. None may be empty."""
    spec = model.network.setting.tokenizer.preprocessing
    strangeness = model.familiarity.of_passages(sequences, spec) if model.familiarity else None
    verdicts = model.verdicts(model.network.embedded(sequences))
    return ModelOutputs(sequences, verdicts, rule, spec.pad_id, strangeness)


def _nan_as_worst(error: float) -> float:
    return float(np.nan_to_num(error, nan=1.0))


def measure_errors(graph: Path, device: str, expected: ModelOutputs) -> Errors:
    """Runs a graph on the expected posts, and compares its outputs with the trained model's."""
    engine = Engine(graph, [device], expected.pad_id)
    found = Verdicts(engine.probabilities(expected.sequences), expected.verdicts.decision)
    errors = np.abs(found.probabilities - expected.verdicts.probabilities)
    combined_errors = np.abs(found.probability - expected.verdicts.probability)
    labels, borderline = found.labels(expected.rule), expected.borderline()
    equal = (labels == expected.verdicts.labels(expected.rule)) | borderline

    # On the first few posts, also test the other outputs, and that scores do not depend on the batch.
    few = np.arange(min(_UNBATCHED_POSTS, len(labels)))
    few_sequences = expected.sequences.take(few)
    unbatched = np.concatenate(
        [engine.probabilities(expected.sequences.take(np.array([row]))) for row in few]
    )
    if expected.strangeness is not None:  # it decides whether a post gets a label at all
        equal[few] &= engine.run(few_sequences, ["strangeness"])[0] == expected.strangeness[few]
    if "label" in engine.outputs:  # other runtimes rely on the graph's aggregation
        equal[few] &= (engine.run(few_sequences, ["label"])[0] == labels[few]) | borderline[few]
    engine.close()
    return Errors(
        posts=len(labels),
        mean_error=_nan_as_worst(errors.mean()),
        worst_error=_nan_as_worst(np.max([errors.max(), combined_errors.max()])),
        equal_labels=float(equal.mean()),
        batch_error=_nan_as_worst(np.abs(unbatched - found.probabilities[few]).max()),
    )


def breaches(errors: Errors, precision: Precision) -> str | None:
    """Describes each of the precision's limits that these errors exceed. None if they exceed none."""
    limits = LIMITS[precision]
    broken = [
        f"{name.replace('_', ' ')} {getattr(errors, name):.2g} is over {getattr(limits, name)}"
        for name in ("mean_error", "worst_error", "batch_error")
        if getattr(errors, name) > getattr(limits, name)
    ]
    if errors.equal_labels < limits.equal_labels:
        broken.append(f"only {errors.equal_labels:.1%} of labels are equal, under {limits.equal_labels:.1%}")
    return "; ".join(broken) or None
