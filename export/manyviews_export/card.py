"""The model card that travels with a bundle."""

import re
from collections.abc import Iterable, Iterator, Sequence

from manyviews_score.format.manifest import Normalisation, Perspective
from manyviews_score.format.text_tables import (
    chance_warning,
    describe_languages,
    describe_left_out,
    describe_long_posts,
    describe_network,
    describe_quality,
    question_rows,
)
from manyviews_score.names import tidy
from manyviews_score.options import FEWEST_ANNOTATORS, Precision
from manyviews_train.runs.run_record import FittedQuestion, RunRecord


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
    if run.provenance.model == "table" or run.provenance.with_token_table:
        yield (
            "Its token table is derived from the training words: it holds a weight for each token, and each "
            "pair of tokens, that three posts or more have. Anyone can look up whether a given one is there."
        )
    perspectives = (p for question in run.questions for p in question.perspectives)
    small = dict.fromkeys(p.name for p in perspectives if p.annotators and p.annotators < FEWEST_ANNOTATORS)
    if small:
        names = _plain_list(small)
        yield f"With fewer than three annotators, these perspectives describe individuals: {names}."
    if any(question.head == "rbf" for question in run.questions):
        yield "Its RBF SVM stores embeddings of training posts, which can reveal part of their content."


def _reading(run: RunRecord) -> Iterator[str]:
    yield f"Languages of the training posts: {_plain(describe_languages(run.languages)) or 'not known'}."
    if run.strangeness_limit is None:
        yield "It does not check whether it can read a post."
    else:
        yield "Most posts in other languages get the status `unfamiliar`, and no prediction."
    yield _plain(describe_long_posts(run, None if run.has_several_questions else run.questions[0]))
    if any(isinstance(step, Normalisation) for step in run.preprocessing.cleaning):
        yield "Links, the names in handles, spacing, HTML and letter forms do not change a score."
    elif run.preprocessing.cleaning:
        yield "Links, the names in handles, spacing and HTML entities do not change a score."
    else:
        yield "Text is read as it is, so links, handles and spacing change scores."


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(_plain, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _subject(run: RunRecord) -> Iterator[str]:
    if run.has_several_questions:
        yield f"Questions: {_plain_list(question.name for question in run.questions)}."
    else:
        if run.questions[0].question:
            yield f"Question: {_plain(run.questions[0].name)}."
        yield f"Labels: {_plain_list(run.questions[0].labels)}."
    for question in run.questions:
        if question.merged_labels:
            whose = f" of {_plain(question.name)}" if run.has_several_questions else ""
            yield f"The label 1{whose} stands for {_plain_list(question.merged_labels[1])} in the data."
    yield from map(_plain, describe_left_out(run.left_out_questions))


def _quality(run: RunRecord) -> str:
    start = f"On posts held out of fitting, with {run.default_rule}:"
    if not run.has_several_questions:
        return f"{start} {describe_quality(run.questions[0].quality)}."
    header, *rows = question_rows(run.questions, [question.decision for question in run.questions])
    return f"{start}\n\n{_table(header, rows)}"


def _perspectives(questions: Sequence[FittedQuestion]) -> Iterator[str]:
    """Each perspective once, with its counts for the question on which it has the most posts."""
    fullest: dict[str, Perspective] = {}
    for perspective in (each for question in questions for each in question.perspectives):
        fullest[perspective.name] = max(
            fullest.get(perspective.name, perspective), perspective, key=lambda each: each.posts
        )
    rows = ([name, f"{each.posts:,}", each.annotators or "unknown"] for name, each in fullest.items())
    yield _table(["Perspective", "Training posts", "Annotators"], rows)
    if len(questions) > 1:
        yield "A question may have fewer posts or perspectives. `manyviews inspect --question` shows its own."


def _paragraphs(run: RunRecord, precisions: Iterable[Precision]) -> Iterator[str]:
    provenance = run.provenance
    yield f"# manyviews bundle: {_plain(provenance.source)}"
    if warning := chance_warning(run, run.questions):
        yield f"**{_plain(warning)}**"
    yield from _subject(run)
    yield (
        f"Model: {_plain(describe_network(provenance))}, "
        f"reading up to {run.preprocessing.context_tokens} tokens of context."
    )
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
    yield _quality(run)
    yield f"Precisions: {', '.join(precisions)}."
    yield from ("## Perspectives", *_perspectives(run.questions))
    yield from ("## Privacy", *_privacy(run))


def model_card(run: RunRecord, precisions: Iterable[Precision]) -> str:
    return "\n\n".join(_paragraphs(run, precisions)) + "\n"
