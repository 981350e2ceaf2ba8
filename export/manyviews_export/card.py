"""The model card that travels with a bundle."""

import re
from collections.abc import Iterable, Iterator

from manyviews_score.format.manifest import Normalisation
from manyviews_score.format.text_tables import (
    NO_BETTER_THAN_CHANCE,
    describe_languages,
    describe_long_posts,
    describe_network,
    describe_quality,
)
from manyviews_score.names import tidy
from manyviews_score.options import FEWEST_ANNOTATORS, Precision
from manyviews_train.runs.run_record import RunRecord


def _plain(value: object) -> str:
    """Text from the user's data, escaped so that it cannot act as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&!#])", r"\\\1", tidy(str(value)))


def _plain_list(values: Iterable[object]) -> str:
    return ", ".join(map(_plain, values))


def _privacy(run: RunRecord) -> Iterator[str]:
    yield "The bundle holds no training text and no annotator ids."
    if run.strangeness_limit is not None:
        yield (
            "Its check for unfamiliar posts is derived from the training words: for each token of the "
            "encoder's vocabulary, it tells whether it was rare, seen in three posts or more, or frequent."
        )
    if run.provenance.model == "table":
        yield (
            "Its token table is derived from the training words: it holds a weight for each token, and each "
            "pair of tokens, that three posts or more have. Anyone can look up whether a given one is there."
        )
    small = [p.name for p in run.perspectives if p.annotators and p.annotators < FEWEST_ANNOTATORS]
    if small:
        names = _plain_list(small)
        yield f"With fewer than three annotators, these perspectives describe individuals: {names}."
    if run.head == "rbf":
        yield "Its RBF SVM stores embeddings of training posts, which can reveal part of their content."


def _reading(run: RunRecord) -> Iterator[str]:
    yield f"Languages of the training posts: {_plain(describe_languages(run.languages)) or 'not known'}."
    if run.strangeness_limit is None:
        yield "It does not check whether it can read a post."
    else:
        yield "Most posts in other languages get the status `unfamiliar`, and no prediction."
    yield describe_long_posts(run)
    if any(isinstance(step, Normalisation) for step in run.preprocessing.cleaning):
        yield "Links, the names in handles, spacing, HTML and letter forms do not change a score."
    elif run.preprocessing.cleaning:
        yield "Links, the names in handles, spacing and HTML entities do not change a score."
    else:
        yield "Text is read as it is, so links, handles and spacing change scores."


def _paragraphs(run: RunRecord, precisions: Iterable[Precision]) -> Iterator[str]:
    provenance = run.provenance
    yield f"# manyviews bundle: {_plain(provenance.source)}"
    if run.beats_chance is False:
        yield f"**{NO_BETTER_THAN_CHANCE}**"
    if run.question:
        yield f"Question: {_plain(run.question.name)}."
    yield (
        f"Labels: {_plain_list(run.labels)}. Model: {_plain(describe_network(provenance))}, "
        f"reading up to {run.preprocessing.context_tokens} tokens of context."
    )
    if run.merged_labels:
        yield f"The label 1 stands for {_plain_list(run.merged_labels[1])} in the data."
    licence = provenance.licence or "not stated"
    yield f"Data: {_plain(provenance.source)}. Licence of the data: {_plain(licence)}."
    yield (
        "The scores model how these annotators labelled these posts. They do not say what a whole "
        "demographic thinks, and they are not evidence about any person."
    )
    if provenance.example:
        yield "It was trained on the bundled example: synthetic, model-labelled, with simulated groups."
    yield from ("## What it reads", *_reading(run))
    yield "## Quality"
    yield f"On posts held out of fitting, with {run.default_rule}: {describe_quality(run.quality)}."
    yield f"Precisions: {', '.join(precisions)}."
    yield "## Perspectives"
    rows = (f"| {_plain(p.name)} | {p.posts:,} | {p.annotators or 'unknown'} |" for p in run.perspectives)
    yield "\n".join(["| Perspective | Training posts | Annotators |", "|---|---|---|", *rows])
    yield from ("## Privacy", *_privacy(run))


def model_card(run: RunRecord, precisions: Iterable[Precision]) -> str:
    return "\n\n".join(_paragraphs(run, precisions)) + "\n"
