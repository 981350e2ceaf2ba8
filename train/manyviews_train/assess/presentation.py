"""An evaluation as sentences and tables, for the terminal and the report alike."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from manyviews_score.format.text_tables import MOST_ROWS
from manyviews_train.assess.results import Against, Evaluation
from manyviews_train.people.results import TraitStudy

_SHOWN_FLIPS, _SHOWN_CHARS = 10, 70


class Grid(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def _shown(value: float | None, form: str = ".3f") -> str:
    return "" if value is None else format(value, form)


def verdict(result: Evaluation) -> str:
    (low, high), baseline = result.macro_f1_interval, result.baseline_macro_f1
    if baseline == 1:
        return "These posts all have one label, so they cannot show whether the model tells labels apart."
    finding = (
        "beats guessing"
        if low > baseline
        else "is worse than guessing"
        if high < baseline
        else "cannot be told from guessing"
    )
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
    bundles += (
        [("the old model's", result.against.seen_in_training, "Its run is not beside it")]
        if result.against
        else []
    )
    for whose, seen, advice in bundles:
        if seen is None:
            yield f"Could not check for overlap with {whose} training posts. {advice}."
        elif seen:
            yield f"Seen in {whose} training: {seen:,} of {result.posts:,} posts, which may flatter it."


def evaluation_notes(result: Evaluation) -> list[str]:
    notes = {
        "Figures use the sample's weights; counts of posts do not": result.weighted,
        "Threshold: {:.3f}": result.threshold,
        f"The table shows {MOST_ROWS} of {{:,}} perspectives; --json has all": len(result.perspectives)
        * (len(result.perspectives) > MOST_ROWS),
        "Left out for having no majority: {:,} posts": result.tied_posts,
        "Left out for having no text: {:,} rows": result.empty_rows,
        "Unfamiliar to the model, and counted all the same: {:,} posts": result.unfamiliar_posts,
        "Seen in training: none of these posts": result.seen_in_training == 0,
        "Mean gap to the share of annotators who gave each label: {:.3f}": result.soft_distance,
        "Error in each annotator's own label: {:.3f}": result.annotator_error,
    }
    return [words.format(value) for words, value in notes.items() if value]


def label_table(result: Evaluation) -> Grid:
    rows = [
        [name, f"{own.posts:,}", _shown(own.precision), _shown(own.recall)]
        for name, own in result.labels.items()
    ]
    return Grid(["label", "posts", "precision", "recall"], rows)


def confusion_table(result: Evaluation) -> Grid:
    rows = [
        [name, *(f"{n:,}" for n in counts)]
        for name, counts in zip(result.labels, result.confusion, strict=True)
    ]
    return Grid(["annotators said", *(f"model: {name}" for name in result.labels)], rows)


def slice_tables(result: Evaluation) -> Iterator[Grid]:
    header = ["posts", "macro-F1", "low", "high", "AUC", *(["gain", "low", "high"] if result.against else [])]
    for column, slices in result.slices.items():
        rows = []
        for value, own in slices.items():
            gains = (
                _shown(each, "+.3f") for each in (own.gain, *(own.gain_interval or ())) if each is not None
            )
            rows.append(
                [
                    value,
                    f"{own.posts:,}",
                    *map(_shown, (own.macro_f1, *own.macro_f1_interval, own.auc)),
                    *gains,
                ]
            )
        yield Grid([column, *header], rows)


def against_tables(old: Against) -> Iterator[Grid]:
    changes = islice(old.perspectives.items(), MOST_ROWS)
    rows = [[name, *(_shown(value, "+.3f") for _, value in own)] for name, own in changes]
    if rows:
        yield Grid(["change for", "macro-F1", "log loss", "mean probability"], rows)
    flips = [
        [each.text[:_SHOWN_CHARS], *map(str, (each.old, each.new, each.truth))]
        for each in old.flips[:_SHOWN_FLIPS]
    ]
    if flips:
        yield Grid(["flipped post", "old", "new", "annotators"], flips)


def group_table(trait: str, study: TraitStudy, narrow: bool = False) -> Grid:
    """A group that could not be compared with others has no adjusted figure."""
    names = sorted(study.groups, key=lambda name: study.set_of(name) or math.inf)
    rows = []
    for name in names[:MOST_ROWS]:
        own = study.groups[name]
        adjusted = map(_shown, (None if own.low is None else own.rate, own.low, own.high))
        if narrow:
            rows.append([name, f"{own.annotators:,}", *adjusted])
        else:
            rows.append(
                [name, f"{own.annotators:,}", f"{own.judgements:,}", *adjusted, _shown(own.unadjusted)]
            )
    header = [trait, "annotators", "judgements", study.measure, "low", "high", "unadjusted"]
    header = ["group", "annotators", "adjusted", "low", "high"] if narrow else header
    if any(study.set_of(name) == 2 for name in names):
        return Grid([*header, "set"], [[*row, _shown(study.set_of(row[0]), "d")] for row in rows])
    return Grid(header, rows)


def rule_table(result: Evaluation) -> Grid:
    return Grid(["rule", "macro-F1"], [[str(rule), _shown(f1)] for rule, f1 in result.rules.items()])


def perspective_table(result: Evaluation) -> Grid:
    header = ["perspective", "macro-F1", "AUC", "decides", "uncalibrated"]
    if any(each.own_posts for each in result.perspectives.values()):
        header += ["own posts", "own F1", "own distance"]
    rows = []
    for name, each in islice(result.perspectives.items(), MOST_ROWS):
        shares = f"{result.decision_share[name]:.1%}", f"{result.decision_share_uncalibrated[name]:.1%}"
        own = f"{each.own_posts:,}", _shown(each.own_macro_f1), _shown(each.own_soft_distance)
        rows.append([name, _shown(each.macro_f1), _shown(each.auc), *shares, *own][: len(header)])
    return Grid(header, rows)
