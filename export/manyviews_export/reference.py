"""The cases that a bundle carries, by which any reader can check itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from manyviews_export.parity import truth_of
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
    truth = truth_of(model, rule, REFERENCE_POSTS)
    verdicts = dict.fromkeys(variants, truth.verdicts)
    if "int8" in variants:  # its own scores, so that the cases test the machine and not the rounding
        engine = Engine(folder / variants["int8"].graph, [CPU], truth.pad_id)
        verdicts["int8"] = Verdicts(engine.probabilities(truth.sequences), model.decision)
    all_ids = model.network.setting.tokenizer.encode(*REFERENCE_POSTS).to_lists()
    posts: list[dict[str, Any]] = [
        post | {"input_ids": ids} for post, ids in zip(REFERENCE_POSTS.to_dicts(), all_ids, strict=True)
    ]
    cases = []
    for row, post in enumerate(post for post in posts if post["input_ids"]):
        expected = {
            precision: Expected(
                probabilities=said.probabilities[row].tolist(),
                probability=said.probability[row].tolist(),
                label=int(said.labels(rule)[row]),
            )
            for precision, said in verdicts.items()
        }
        strangeness = None if truth.strangeness is None else truth.strangeness[row]
        cases.append(ReferenceCase(**post, strangeness=strangeness, expected=expected))
    return Reference(cases=cases, empty_texts=[post["text"] for post in posts if not post["input_ids"]])
