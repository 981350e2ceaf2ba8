"""The reference cases of a bundle: posts and their scores, against which a reader can test itself."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from manyviews_export.parity import model_outputs
from manyviews_export.samples import REFERENCE_POSTS
from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.manifest import (
    LIMITS,
    Expected,
    ExpectedAnswer,
    LongCase,
    Reference,
    ReferenceCase,
    Variant,
)
from manyviews_score.format.naming import numbered
from manyviews_score.format.passages import EncodedPosts, post_strangeness
from manyviews_score.options import Precision, Rule
from manyviews_score.runtime.devices import CPU
from manyviews_score.runtime.engine import Engine, open_session
from manyviews_train.runs.model import Model


def _expected(verdicts: Sequence[Verdicts], rule: Rule, row: int) -> Expected:
    answers = [
        ExpectedAnswer(
            probabilities=each.probabilities[row].tolist(),
            probability=each.probability[row].tolist(),
            label=int(each.labels(rule)[row]),
        )
        for each in verdicts
    ]
    return Expected(questions=answers)


def _check_combining(
    graph: Path, posts: EncodedPosts, of_passages: Sequence[Array], expected: Sequence[Verdicts]
) -> None:
    """Only other runtimes use that graph, so nothing else would find it wrong."""
    session = open_session(graph, CPU)
    inputs, outputs = (numbered(name, len(expected)) for name in ("passage_probabilities", "probabilities"))
    for row, (first, count) in enumerate(zip(posts.firsts, posts.counts, strict=True)):
        feed = {
            name: np.float32(each[first : first + count])
            for name, each in zip(inputs, of_passages, strict=True)
        }
        for found, wanted in zip(session.run(outputs, feed), expected, strict=True):
            if not np.abs(found - wanted.probabilities[row]).max() <= LIMITS["fp32"].worst_error:
                raise ManyviewsError(f"{graph.name} does not combine passages as the trained model does.")


def make_reference(
    models: Sequence[Model], rule: Rule, variants: Mapping[Precision, Variant], folder: Path
) -> Reference:
    tokenizer = models[0].network.setting.tokenizer
    is_empty = tokenizer.encode(*REFERENCE_POSTS).is_empty
    posts = REFERENCE_POSTS.filter(~is_empty)
    encoded = tokenizer.encode(*posts)
    outputs = model_outputs(models, rule, encoded.passages)
    of_passages = {precision: [each.probabilities for each in outputs.verdicts] for precision in variants}
    if "int8" in variants:  # expect the graph's scores, so that the cases test the machine, not rounding
        engine = Engine(folder / variants["int8"].graph, [CPU], outputs.pad_id)
        of_passages["int8"] = engine.probabilities(encoded.passages)
    verdicts = {
        precision: [
            model.of_posts(each, encoded.counts) for model, each in zip(models, by_question, strict=True)
        ]
        for precision, by_question in of_passages.items()
    }
    if graph := variants["fp32"].passages:
        _check_combining(folder / graph, encoded, of_passages["fp32"], verdicts["fp32"])

    strangeness = None if outputs.strangeness is None else post_strangeness(outputs.strangeness, encoded)
    cases, long_cases, all_ids = [], [], encoded.passages.to_lists()
    for row, post in enumerate(posts.to_dicts()):
        post["expected"] = {precision: _expected(each, rule, row) for precision, each in verdicts.items()}
        post["strangeness"] = None if strangeness is None else strangeness[row]
        passages = all_ids[encoded.firsts[row] : encoded.firsts[row] + encoded.counts[row]]
        if len(passages) == 1:
            cases.append(ReferenceCase(**post, input_ids=passages[0]))
        else:
            long_cases.append(LongCase(**post, passages=passages))
    empty_texts = REFERENCE_POSTS["text"].filter(is_empty).to_list()
    return Reference(cases=cases, long_cases=long_cases, empty_texts=empty_texts)
