"""Prevalence in words."""

from collections.abc import Iterator, Sequence
from itertools import islice

from manyviews_score.answers.cells import Cell
from manyviews_score.answers.prevalence import Prevalence, all_notes
from manyviews_score.format.text_tables import MOST_ROWS, text_table

_INTERVAL = "share", "low", "high"
_READINGS = {"model_share": "mean probability", "shifted_share": "if only the rate changed"}
_ESTIMANDS = {
    "most annotators": "Most of a post's annotators",
    "one annotator": "One annotator like the sample's",
}


def _percentages(figures: Cell, keys: Sequence[str], form: str = ".1%") -> list[str]:
    return ["" if figures[key] is None else format(figures[key], form) for key in keys]


def _headline(overall: Cell) -> Iterator[str]:
    share, low, high = _percentages(overall, _INTERVAL)
    yield (
        f"{_ESTIMANDS[overall['estimand']]} would give the positive label to {share} of {overall['posts']:,} "
        f"posts (95% interval {low} to {high}), going by {overall['labelled']:,} labelled posts."
    )
    yield (
        f"That is the figure to report. `prediction` flags {overall['flagged_share']:.1%}, since its "
        "threshold is set for sorting single posts, not for counting them."
    )


def _readings(overall: Cell) -> Iterator[str]:
    mean, shifted = _percentages(overall, list(_READINGS))
    yield f"The model's readings of {overall['posts']:,} posts, which are not figures to report:"
    yield f"  {mean}, its mean probability, is right if they are like its training posts, in their rate too."
    if shifted:
        yield f"  {shifted} is right if only the rate has changed, and not the kind of posts."
    else:
        yield "  A second reading allows for a changed rate. It needs the rate in training, from --bundle."


def _group_table(overall: Cell) -> Iterator[str]:
    populations = {f"population, by {trait}": figures for trait, figures in overall["populations"].items()}
    everyone = overall["perspectives"] | populations
    groups = {name: figures for name, figures in everyone.items() if figures["labelled"]}
    rows = [
        [name, *_percentages(figures, _INTERVAL), f"{figures['labelled']:,}", figures.get("annotators", "")]
        for name, figures in islice(groups.items(), MOST_ROWS)
    ]
    if rows:
        yield text_table(["one member of", *_INTERVAL, "labelled", "annotators"], rows)


def _cell_table(result: Prevalence, has_labels: bool) -> str:
    figures = dict(zip(_INTERVAL, _INTERVAL, strict=True)) if has_labels else _READINGS
    counts = ["posts", *(["labelled"] if has_labels else []), "empty", "unfamiliar"]
    traits = list(result.overall["populations"]) if has_labels else []
    rows = (
        [
            *(cell[name] for name in result.by),
            *_percentages(cell, list(figures)),
            *(f"{cell[name]:,}" for name in counts),
            *(_percentages(cell["populations"][trait], ["share"])[0] for trait in traits),
        ]
        for cell in result.cells
    )
    return text_table([*result.by, *figures.values(), *counts, *(f"by {trait}" for trait in traits)], rows)


def _difference_table(result: Prevalence) -> Iterator[str]:
    def name(cell: Cell) -> str:
        return ", ".join(str(cell[column]) for column in result.by)

    rows = [
        [
            name(cell),
            name(gap["against"]),
            *_percentages(gap, ("difference", "low", "high"), "+.1%"),
            "yes" if gap["low"] > 0 or gap["high"] < 0 else "",
        ]
        for cell in result.cells
        for gap in cell["differences"]
        if gap["difference"] is not None
    ]
    if rows:
        table = text_table([", ".join(result.by), "against", "difference", "low", "high", "clear"], rows)
        yield f"{table}\nThese intervals all hold together at 95%, if the same people labelled each cell."


def _counted_apart(overall: Cell) -> str:
    return f"Counted apart: {overall['empty']:,} empty and {overall['unfamiliar']:,} unfamiliar posts."


def _question_table(results: Sequence[Prevalence]) -> str:
    has_labels = any(cell["labelled"] for result in results for cell in result.cells)
    figures = dict(zip(_INTERVAL, _INTERVAL, strict=True)) if has_labels else _READINGS
    figures = figures | {"flagged_share": "flagged"}
    counts = ["labelled"] if has_labels else []
    rows = [
        [
            each.question,
            *_percentages(each.overall, list(figures)),
            *(f"{each.overall[name]:,}" for name in counts),
        ]
        for each in results
    ]
    return text_table(["question", *figures.values(), *counts], rows)


def _describe_questions(results: Sequence[Prevalence]) -> str:
    overall = results[0].overall
    lines = [
        f"Of {overall['posts']:,} posts. {_counted_apart(overall)}",
        *(
            f"A share is of the posts that {estimand} would give the positive label. Each interval is 95%."
            for estimand in dict.fromkeys(result.overall["estimand"] for result in results)
            if estimand
        ),
        *all_notes(results),
        "--question shows one question's groups and --by cells, and --json has them all.",
    ]
    if by := results[0].by:
        lines.insert(0, f"This table is not split by {', '.join(by)}: add --question or --json for that.")
    return "\n".join([_question_table(results), "", *lines])


def describe_prevalence(results: Sequence[Prevalence]) -> str:
    result = results[0]
    overall = result.overall
    if not overall["posts"]:
        return f"No post was read: {overall['empty']:,} are empty and {overall['unfamiliar']:,} unfamiliar."
    if len(results) > 1:
        return _describe_questions(results)
    has_labels = any(cell["labelled"] for cell in result.cells)
    lines = [
        *([f"Question: {result.question}"] if result.question else ()),
        *(_headline(overall) if overall["share"] is not None else ()),
        *result.notes,
        *(() if has_labels else _readings(overall)),
        _counted_apart(overall),
    ]
    parts = ["\n".join(lines), *_group_table(overall)]
    if result.by:
        parts += [_cell_table(result, has_labels), *_difference_table(result)]
    return "\n\n".join(parts)
