"""The notes beside the figures of `prevalence`: what they mean, and why any is missing."""

from collections.abc import Iterator

from manyviews_score.answers.cells import Cells
from manyviews_score.answers.evidence import Evidence
from manyviews_score.answers.labels.matching import Labels
from manyviews_score.answers.samples.coverage import LOST_FRAME
from manyviews_score.answers.totals import Totals
from manyviews_score.errors import listing
from manyviews_score.options import FEWEST_ANNOTATORS


def notes_without_labels(has_ids: bool) -> list[str]:
    how_to_get_a_share = (
        "Without labels there is no valid share: a model's probabilities follow the rate that it was trained "
        "at. To get one, run `manyviews sample`, label those posts, and pass them as --labelled."
    )
    unchecked = "There is no `id` column, so a post that is in the results twice counts twice."
    return [how_to_get_a_share] if has_ids else [how_to_get_a_share, unchecked]


def why_no_share(labels: Labels, evidence: Evidence, totals: Totals) -> str:
    read = totals.sums.filter("is_read")
    posts = read["posts"].to_numpy()
    is_reached = evidence.reached[read["stratum"].to_numpy()]
    if unreached := posts[~is_reached].sum():
        stale = (
            "They came, or became readable, after it was drawn, or their own sample is not labelled or not "
            "given. `manyviews sample` adds a sample of new posts, and --labelled takes a folder of samples."
        )
        return (
            f"There is no share for all {posts.sum():,} posts, since no labelled sample stands for "
            f"{unreached:,} of them. {LOST_FRAME if labels.coverage.has_lost_frames else stale}"
        )
    if evidence.posts["truth"].count() < 2:
        return "There is no share, since fewer than two of the labelled posts were read by the model."
    return (
        "There is no overall share: a large --by cell has no labelled posts, so the sample cannot be a "
        "random one of all the posts."
    )


def _what_was_counted(labels: Labels, evidence: Evidence) -> Iterator[str]:
    positive, negative = (labels.judgements.filter(vote=vote)["label"].unique().sort() for vote in (1, 0))
    yield f"Counted as positive: {listing(positive) or 'none'}. As negative: {listing(negative) or 'none'}."
    if unanswered := evidence.posts["truth"].null_count():
        yield (
            f"{unanswered:,} sampled post(s) were skipped or marked unsure, so each share is of the posts "
            "that get an answer."
        )
    if evidence.estimand == "one annotator":
        yield "Most annotators' share is another figure, which takes three people's labels on each post."


def _what_is_missing(cells: Cells, evidence: Evidence) -> Iterator[str]:
    if any(cell["share"] is None for cell in cells.cells):
        majority = " with a majority each" if evidence.estimand == "most annotators" else ""
        yield f"A cell's share needs a sample drawn from all of it, and two labelled posts{majority}."
    if any(gap["difference"] is None for cell in cells.cells for gap in cell["differences"]):
        yield "Cells that different people labelled are not compared, since the people may differ."
    groups = cells.overall["perspectives"].values()
    if len(groups) > 1 and any(group["share"] is None for group in groups):
        yield (
            f"A group's share needs labels from {FEWEST_ANNOTATORS} of its members, in a sample with a "
            "column for the annotator and one for their trait."
        )


def notes_on_labels(cells: Cells, labels: Labels, evidence: Evidence, totals: Totals) -> Iterator[str]:
    if cells.overall["share"] is None:
        yield why_no_share(labels, evidence, totals)
    yield from _what_was_counted(labels, evidence)
    yield "The intervals hold even if the model is wrong, provided that " + (
        "the sample was labelled from the top down."
        if labels.table.has_keys
        else "the labelled posts were drawn at random from all of these, and were not trained on."
    )
    if labels.coverage.rescored.any():
        yield (
            "Posts were scored again after their sample was drawn, perhaps by a model that learnt from it. "
            "Their share rests on the labels alone."
        )
    yield from _what_is_missing(cells, evidence)
