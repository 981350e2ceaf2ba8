"""Plain tables and figures for terminals and logs. Cells are never read as markup."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from manyviews_score.errors import listing
from manyviews_score.format.labels import Label
from manyviews_score.format.manifest import (
    Decision,
    Description,
    Perspective,
    Provenance,
    Quality,
    QuestionDescription,
)

MOST_ROWS = 60
_MOST_LABEL_CHARS = 24
_LANGUAGES = {
    "ar": "Arabic", "bn": "Bengali", "de": "German", "en": "English", "es": "Spanish", "fr": "French",
    "hi": "Hindi", "id": "Indonesian", "it": "Italian", "ja": "Japanese", "ko": "Korean", "nl": "Dutch",
    "pl": "Polish", "pt": "Portuguese", "ru": "Russian", "tr": "Turkish", "uk": "Ukrainian", "zh": "Chinese",
}  # fmt: skip


def _printable(cell: object) -> str:
    return "".join(character if character.isprintable() else " " for character in str(cell))


def text_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(map(_printable, row)) for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def perspective_table(perspectives: Sequence[Perspective], labels: Sequence[Label]) -> str:
    rows = []
    for perspective in perspectives[:MOST_ROWS]:
        shares = [
            f"{count / max(1, sum(perspective.label_counts)):.0%}" for count in perspective.label_counts
        ]
        rows.append(
            [perspective.name, f"{perspective.posts:,}", perspective.annotators or "unknown", *shares]
        )
    rest = f"\nand {len(perspectives) - len(rows):,} more" if len(perspectives) > len(rows) else ""
    return text_table(["perspective", "posts", "annotators", *map(str, labels)], rows) + rest


def chance_warning(model: Description, questions: Iterable[QuestionDescription]) -> str | None:
    """About those of these questions that the model does not answer better than a guess."""
    failing = [question.name for question in questions if question.beats_chance is False]
    if not failing:
        return None
    finding = "no better than chance on held-out posts, or they are too few to tell"
    if model.has_several_questions:
        return f"For {listing(failing)}, this model is {finding}. Do not rely on those scores."
    return f"This model is {finding}. Do not rely on its scores."


def describe_quality(quality: Quality) -> str:
    auc = "undefined" if quality.auc is None else f"{quality.auc:.3f}"
    error = "" if quality.absolute_error is None else f"absolute error {quality.absolute_error:.3f}, "
    return (
        f"{error}macro-F1 {quality.macro_f1:.3f}, AUC {auc}, Brier {quality.brier:.3f}, "
        f"calibration error {quality.calibration_error:.3f} ({quality.posts:,} posts)"
    )


def describe_languages(languages: Mapping[str, float]) -> str:
    return ", ".join(f"{_LANGUAGES.get(code, code)} {share:.0%}" for code, share in languages.items())


def describe_network(made: Provenance) -> str:
    if made.model == "table":
        return f"a token table on the vocabulary of {made.encoder}"
    if made.model == "tuned":
        table = " and a token table" if made.with_token_table else ""
        return f"{made.layers} fine-tuned layers of {made.encoder}{table}"
    return f"{made.model} on {made.layers} layers of {made.encoder}"


def describe_long_posts(model: Description, question: QuestionDescription | None) -> str:
    """Without a question, what holds for all."""
    cutting = model.preprocessing.cutting
    if cutting is None:
        return f"Of a long post, only the first {model.preprocessing.text_room} tokens are read."
    result = "the mean of their scores"
    if question is None:
        result = "the mean or the highest (max) of their scores, as the table says"
    elif (combination := question.combination) and combination.method == "max":
        result = (
            f"the score of the one least likely to have the label {question.labels[question.usual_label]} "
            f"(with a penalty of {combination.penalty} for their number)"
        )
    return (
        f"A post of over {cutting.whole_tokens} tokens is read in passages of {cutting.passage_tokens}, "
        f"and gets {result}."
    )


def _labels_in_brief(question: QuestionDescription) -> str:
    names = ", ".join(map(str, question.labels))
    if question.quality.absolute_error is not None:
        return f"ratings, {question.labels[0]} to {question.labels[-1]}"
    return names if len(names) <= _MOST_LABEL_CHARS else f"{len(question.labels)} classes"


def question_rows(questions: Sequence[QuestionDescription], decisions: Sequence[Decision]) -> list[list[str]]:
    """A header, and then a row for each question. The figures are of held-out posts."""
    rows = [
        [
            "question",
            "labels, positive last",
            "perspectives",
            "threshold",
            "long posts",
            "posts",
            "macro-F1",
            "AUC",
        ]
    ]
    for question, decision in zip(questions, decisions, strict=True):
        quality = question.quality
        rows.append(
            [
                question.name,
                _labels_in_brief(question),
                f"{len(question.perspectives):,}",
                "" if decision.threshold is None else f"{decision.threshold:.3f}",
                question.combination.method if question.combination else "",
                f"{quality.posts:,}",
                f"{quality.macro_f1:.3f}",
                "" if quality.auc is None else f"{quality.auc:.3f}",
            ]
        )
    return rows


def describe_left_out(reasons: Mapping[str, str]) -> list[str]:
    """A sentence for each reason to leave questions out."""
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    return [f"Left out: {listing(each, MOST_ROWS)} ({reason})." for reason, each in names.items()]
