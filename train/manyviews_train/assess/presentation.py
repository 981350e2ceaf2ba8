"""An evaluation as sentences and tables, for the terminal and the report alike."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from manyviews_score.errors import listing
from manyviews_score.format.text_tables import MOST_ROWS
from manyviews_train.assess.results import Against, Evaluation, Evaluations, Gate, mean_of_known
from manyviews_train.people.results import TraitStudy

_SHOWN_FLIPS = 10
_SHOWN_CHARS = 70


class Grid(NamedTuple):
    """A table of text, ready to print."""

    header: list[str]
    rows: list[list[str]]


def _cell(value: float | None, form: str = ".3f") -> str:
    return "" if value is None else format(value, form)


def verdict(result: Evaluation) -> str:
    low, high = result.macro_f1_interval
    baseline = result.baseline_macro_f1
    if baseline == 1:
        return "These posts all have one label, so they cannot show whether the model tells labels apart."
    if _beats_guessing(result):
        finding = "beats guessing"
    elif high < baseline:
        finding = "is worse than guessing"
    else:
        finding = "cannot be told from guessing"
    posts = "sampled posts, weighted to stand for those they were drawn from" if result.weighted else "posts"
    return (
        f"On {result.posts:,} {posts}, this model {finding}: its macro-F1 is {result.macro_f1:.3f} "
        f"(95% interval {low:.3f} to {high:.3f}), and a guess gets {baseline:.3f}."
    )


def against_verdict(old: Against) -> str:
    finding = "cannot be told from" if old.verdict == "no clear difference" else f"is {old.verdict} than"
    return (
        f"It {finding} {old.bundle} ({old.bundle_id}): macro-F1 {old.gain:+.3f} "
        f"(95% interval {old.gain_interval[0]:+.3f} to {old.gain_interval[1]:+.3f}). {old.flipped:,} labels "
        f"flipped: {old.mended:,} became right and {old.broken:,} wrong. It "
        f"{'passes' if old.passes else 'fails'} the gate."
    )


def cautions(result: Evaluation) -> Iterator[str]:
    """What could make the figures look better than they are."""
    bundles = [("this model's", result.seen_in_training, "Name its run with --run")]
    if result.against:
        bundles.append(("the old model's", result.against.seen_in_training, "Its run is not beside it"))
    for whose, seen, advice in bundles:
        if seen is None:
            yield f"Could not check for overlap with {whose} training posts. {advice}."
        elif seen:
            yield f"Seen in {whose} training: {seen:,} of {result.posts:,} posts, which may flatter it."


def evaluation_notes(result: Evaluation) -> Iterator[str]:
    if result.weighted:
        yield "Figures use the sample's weights; counts of posts do not"
    if result.threshold:
        yield f"Threshold: {result.threshold:.3f}"
    if len(result.perspectives) > MOST_ROWS:
        yield f"The table shows {MOST_ROWS} of {len(result.perspectives):,} perspectives; --json has all"
    if result.tied_posts:
        yield f"Left out for having no majority: {result.tied_posts:,} posts"
    if result.empty_rows:
        yield f"Left out for having no text: {result.empty_rows:,} rows"
    if result.unfamiliar_posts:
        yield f"Unfamiliar to the model, and counted all the same: {result.unfamiliar_posts:,} posts"
    if result.seen_in_training == 0:
        yield "Seen in training: none of these posts"
    if result.soft_distance:
        yield f"Mean gap to the share of annotators who gave each label: {result.soft_distance:.3f}"
    if result.annotator_error:
        yield f"Error in each annotator's own label: {result.annotator_error:.3f}"


def label_table(result: Evaluation) -> Grid:
    rows = [
        [name, f"{label.posts:,}", _cell(label.precision), _cell(label.recall)]
        for name, label in result.labels.items()
    ]
    return Grid(["label", "posts", "precision", "recall"], rows)


def confusion_table(result: Evaluation) -> Grid:
    rows = [
        [name, *(f"{count:,}" for count in counts)]
        for name, counts in zip(result.labels, result.confusion, strict=True)
    ]
    return Grid(["annotators said", *(f"model: {name}" for name in result.labels)], rows)


def slice_tables(result: Evaluation) -> Iterator[Grid]:
    header = ["posts", "macro-F1", "low", "high", "AUC"]
    if result.against:
        header += ["gain", "low", "high"]
    for column, slices in result.slices.items():
        rows = []
        for value, figures in slices.items():
            row = [value, f"{figures.posts:,}"]
            row += map(_cell, (figures.macro_f1, *figures.macro_f1_interval, figures.auc))
            if figures.gain_interval is not None:
                row += (_cell(gain, "+.3f") for gain in (figures.gain, *figures.gain_interval))
            rows.append(row)
        yield Grid([column, *header], rows)


def against_tables(old: Against) -> Iterator[Grid]:
    changes = []
    for name, change in islice(old.perspectives.items(), MOST_ROWS):
        figures = change.macro_f1, change.log_loss, change.mean_probability
        changes.append([name, *(_cell(figure, "+.3f") for figure in figures)])
    if changes:
        yield Grid(["change for", "macro-F1", "log loss", "mean probability"], changes)
    flips = [
        [flip.text[:_SHOWN_CHARS], str(flip.old), str(flip.new), str(flip.truth)]
        for flip in old.flips[:_SHOWN_FLIPS]
    ]
    if flips:
        yield Grid(["flipped post", "old", "new", "annotators"], flips)


def group_table(trait: str, study: TraitStudy, narrow: bool = False) -> Grid:
    """A group that could not be compared with others has no adjusted figure, and comes last."""
    names = sorted(study.groups, key=lambda name: study.set_of(name) or math.inf)
    has_several_sets = any(study.set_of(name) == 2 for name in names)
    if narrow:
        header = ["group", "annotators", "adjusted", "low", "high"]
    else:
        header = [trait, "annotators", "judgements", study.measure, "low", "high", "unadjusted"]
    if has_several_sets:
        header.append("set")
    rows = []
    for name in names[:MOST_ROWS]:
        group = study.groups[name]
        adjusted = _cell(group.adjusted), _cell(group.low), _cell(group.high)
        if narrow:
            row = [name, f"{group.annotators:,}", *adjusted]
        else:
            row = [name, f"{group.annotators:,}", f"{group.judgements:,}", *adjusted, _cell(group.unadjusted)]
        if has_several_sets:
            row.append(_cell(study.set_of(name), "d"))
        rows.append(row)
    return Grid(header, rows)


def rule_table(result: Evaluation) -> Grid:
    return Grid(["rule", "macro-F1"], [[str(rule), _cell(f1)] for rule, f1 in result.rules.items()])


def perspective_table(result: Evaluation) -> Grid:
    header = ["perspective", "macro-F1", "AUC", "decides", "uncalibrated"]
    has_group_labels = any(figures.own_posts for figures in result.perspectives.values())
    if has_group_labels:
        header += ["own posts", "own F1", "own distance"]
    rows = []
    for name, figures in islice(result.perspectives.items(), MOST_ROWS):
        row = [name, _cell(figures.macro_f1), _cell(figures.auc)]
        row += [f"{result.decision_share[name]:.1%}", f"{result.decision_share_uncalibrated[name]:.1%}"]
        if has_group_labels:
            row += [f"{figures.own_posts:,}", _cell(figures.own_macro_f1), _cell(figures.own_soft_distance)]
        rows.append(row)
    return Grid(header, rows)


def _beats_guessing(result: Evaluation) -> bool:
    return result.macro_f1_interval[0] > result.baseline_macro_f1


def overall_verdict(results: Evaluations) -> str:
    questions = results.questions.values()
    beating = sum(map(_beats_guessing, questions))
    means = {
        "macro-F1": results.macro_f1,
        "AUC": results.auc,
        "F1 of the positive label": results.positive_f1,
    }
    figures = ", ".join(f"{name} {mean:.3f}" for name, mean in means.items() if mean is not None)
    return f"This model beats guessing on {beating} of {len(questions)} questions. Their means: {figures}."


def gate_verdict(gate: Gate) -> str:
    finding = "passes the gate" if gate.passes else f"fails the gate on {listing(gate.failing)}"
    return f"Against {gate.bundle} ({gate.bundle_id}), it {finding}."


def overall_cautions(results: Evaluations) -> Iterator[str]:
    """Of the cautions about training posts, those of the question that has the most."""
    questions = results.questions.values()
    yield from cautions(
        max(questions, key=lambda each: (each.against is not None, each.seen_in_training or 0))
    )
    by_name = results.questions.items()
    if uniform := [name for name, each in by_name if each.has_one_label]:
        yield (
            f"The posts all have one label for {listing(uniform, MOST_ROWS)}. "
            "In a question's own column, a blank counts as skipped."
        )
    if weak := [name for name, each in by_name if not (_beats_guessing(each) or name in uniform)]:
        yield f"It is not clearly better than guessing for {listing(weak, MOST_ROWS)}."
    if any(each.weighted for each in questions):
        yield "Figures use the sample's weights; counts of posts do not."


def question_table(results: Evaluations) -> Grid:
    header = ["question", "posts", "macro-F1", "AUC", "positive", "precision", "recall", "F1"]
    rows = []
    for name, result in results.questions.items():
        row = [name, f"{result.posts:,}", _cell(result.macro_f1), _cell(result.auc), "", "", "", ""]
        if len(result.labels) == 2:
            _, positive = result.labels.values()
            row[4:] = (
                f"{positive.posts:,}",
                *map(_cell, (positive.precision, positive.recall, result.positive_f1)),
            )
        if results.against:
            row += (
                [_cell(result.against.gain, "+.3f"), result.against.verdict]
                if result.against
                else ["", "new"]
            )
        rows.append(row)
    return Grid(header + (["gain", "verdict"] if results.against else []), rows)


def question_slice_tables(results: Evaluations) -> Iterator[Grid]:
    """For each --by column, the mean of the questions' figures in each slice."""
    for column in next(iter(results.questions.values())).slices:
        by_value = defaultdict(list)
        for result in results.questions.values():
            for value, figures in result.slices[column].items():
                by_value[value].append(figures)
        rows = []
        for value, slices in by_value.items():
            areas = [each.auc for each in slices]
            rows.append(
                [
                    value,
                    f"{max(each.posts for each in slices):,}",
                    _cell(mean_of_known(areas)),
                    str(len(areas) - areas.count(None)),
                ]
            )
        yield Grid([column, "posts", "mean AUC", "questions in it"], rows)
