"""Plain tables and figures for terminals and logs. Cells are never read as markup."""

from collections.abc import Iterable, Mapping, Sequence

from manyviews_score.format.labels import Label
from manyviews_score.format.manifest import Description, Perspective, Provenance, Quality

NO_BETTER_THAN_CHANCE = (
    "This model is no better than chance on held-out posts, or they are too few to tell. "
    "Do not rely on its scores."
)
MOST_ROWS = 60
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
        return f"{made.layers} fine-tuned layers of {made.encoder}"
    return f"{made.model} on {made.layers} layers of {made.encoder}"


def describe_long_posts(model: Description) -> str:
    cutting, combination = model.preprocessing.cutting, model.combination
    if cutting is None or combination is None:
        return f"Of a long post, only the first {model.preprocessing.text_room} tokens are read."
    result = "the mean of their scores"
    if combination.method == "max":
        result = (
            f"the score of the one least likely to have the label {model.labels[model.usual_label]} "
            f"(with a penalty of {combination.penalty} for their number)"
        )
    return (
        f"A post of over {cutting.whole_tokens} tokens is read in passages of {cutting.passage_tokens}, "
        f"and gets {result}."
    )
