"""The reference cases of a bundle: posts and their scores, against which a reader can test itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from manyviews_export.parity import model_outputs
from manyviews_export.samples import REFERENCE_POSTS
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.manifest import Expected, Reference, ReferenceCase, Variant
from manyviews_score.options import Precision, Rule
from manyviews_score.runtime.devices import CPU
from manyviews_score.runtime.engine import Engine
from manyviews_train.runs.model import Model


def make_reference(
    model: Model, rule: Rule, variants: Mapping[Precision, Variant], folder: Path
) -> Reference:
    outputs = model_outputs(model, rule, REFERENCE_POSTS)
    by_precision = dict.fromkeys(variants, outputs.verdicts)
    if "int8" in variants:  # expect the graph's scores, so that the cases test the machine, not rounding
        engine = Engine(folder / variants["int8"].graph, [CPU], outputs.pad_id)
        by_precision["int8"] = Verdicts(engine.probabilities(outputs.sequences), model.decision)
    all_ids = model.network.setting.tokenizer.encode(*REFERENCE_POSTS).to_lists()
    posts: list[dict[str, Any]] = [
        post | {"input_ids": ids} for post, ids in zip(REFERENCE_POSTS.to_dicts(), all_ids, strict=True)
    ]
    cases = []
    for row, post in enumerate(post for post in posts if post["input_ids"]):
        expected = {
            precision: Expected(
                probabilities=verdicts.probabilities[row].tolist(),
                probability=verdicts.probability[row].tolist(),
                label=int(verdicts.labels(rule)[row]),
            )
            for precision, verdicts in by_precision.items()
        }
        strangeness = None if outputs.strangeness is None else outputs.strangeness[row]
        cases.append(ReferenceCase(**post, strangeness=strangeness, expected=expected))
    return Reference(cases=cases, empty_texts=[post["text"] for post in posts if not post["input_ids"]])
