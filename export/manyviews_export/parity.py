"""Checking a graph against the trained model."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.manifest import LIMITS, Errors
from manyviews_score.format.naming import numbered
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
    verdicts: list[Verdicts]  # for each question
    rule: Rule
    pad_id: int
    strangeness: Array | None

    def head(self, count: int) -> "ModelOutputs":
        rows = np.arange(min(count, len(self.sequences)))
        verdicts = [Verdicts(each.probabilities[rows], each.decision) for each in self.verdicts]
        strangeness = None if self.strangeness is None else self.strangeness[rows]
        return ModelOutputs(self.sequences.take(rows), verdicts, self.rule, self.pad_id, strangeness)


def _borderline(verdicts: Verdicts, rule: Rule) -> Array:
    """A mask of the posts whose label an error within the fp32 limit could change."""
    probabilities, random = verdicts.probabilities, np.random.default_rng(0)
    labels = verdicts.labels(rule)
    changed = np.zeros(len(labels), bool)
    for _ in range(_PERTURBATIONS):
        error = random.choice([-1, 1], probabilities.shape) * LIMITS["fp32"].worst_error
        perturbed = Verdicts(np.maximum(probabilities + error, 0), verdicts.decision)
        changed |= perturbed.labels(rule) != labels
    return changed


def model_outputs(models: Sequence[Model], rule: Rule, sequences: Sequences) -> ModelOutputs:
    """Runs the trained model on passages, each as a post of its own. None may be empty."""
    trunk, familiarity = models[0].network, models[0].familiarity
    spec, features = trunk.setting.tokenizer.preprocessing, trunk.embedded(sequences)
    strangeness = familiarity.of_passages(sequences, spec) if familiarity else None
    return ModelOutputs(
        sequences, [model.verdicts(features) for model in models], rule, spec.pad_id, strangeness
    )


def _worst(errors: Sequence[float]) -> float:
    return float(np.nan_to_num(np.max(errors), nan=1.0))


def measure_errors(graph: Path, device: str, expected: ModelOutputs) -> Errors:
    """Runs a graph on the expected posts, and compares its outputs with the trained model's.

    Each figure is that of the question for which it is worst.
    """
    rule, sequences = expected.rule, expected.sequences
    # On the first few posts, also test the other outputs, and that scores do not depend on the batch.
    few = np.arange(min(_UNBATCHED_POSTS, len(sequences)))
    with closing(Engine(graph, [device], expected.pad_id)) as engine:
        batched = engine.probabilities(sequences)
        alone = [engine.probabilities(sequences.take(np.array([row]))) for row in few]
        others = dict(zip(engine.outputs, engine.run(sequences.take(few), list(engine.outputs)), strict=True))

    means, peaks, equal_shares, batch_errors = [], [], [], []
    for number, label_output in enumerate(numbered("label", len(batched))):
        wanted = expected.verdicts[number]
        found, borderline = Verdicts(batched[number], wanted.decision), _borderline(wanted, rule)
        errors, labels = np.abs(found.probabilities - wanted.probabilities), found.labels(rule)
        equal = (labels == wanted.labels(rule)) | borderline
        if expected.strangeness is not None:  # it decides whether a post gets a label at all
            equal[few] &= others["strangeness"] == expected.strangeness[few]
        if label_output in others:  # other runtimes rely on the graph's aggregation
            equal[few] &= (others[label_output] == labels[few]) | borderline[few]
        unbatched = np.concatenate([of_post[number] for of_post in alone])
        means.append(errors.mean())
        peaks += [errors.max(), np.abs(found.probability - wanted.probability).max()]
        equal_shares.append(float(equal.mean()))
        batch_errors.append(np.abs(unbatched - found.probabilities[few]).max())
    return Errors(
        posts=len(sequences),
        mean_error=_worst(means),
        worst_error=_worst(peaks),
        equal_labels=min(equal_shares),
        batch_error=_worst(batch_errors),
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
