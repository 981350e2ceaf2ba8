"""`manyviews prevalence`: what share of the posts would get the positive label?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyviews_score.answers.cells import Cell, Cells
from manyviews_score.answers.evidence import Evidence
from manyviews_score.answers.labelled import Labelled
from manyviews_score.answers.plot import draw
from manyviews_score.answers.populations import read_weights
from manyviews_score.answers.samples.checks import check_balance, check_same_texts
from manyviews_score.answers.samples.coverage import Coverage
from manyviews_score.answers.samples.lake import open_lake
from manyviews_score.answers.scored import Positive, Scored
from manyviews_score.answers.totals import OVERALL, Totals
from manyviews_score.charts import picture_kind
from manyviews_score.errors import ManyviewsError, log
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.labels import label_key
from manyviews_score.io.columns import as_text, find_column, root_column
from manyviews_score.options import FEWEST_ANNOTATORS, table_format

_HOW_TO_GET_A_SHARE = (
    "Without labels there is no valid share: a model's probabilities follow the rate that it was trained at. "
    "To get one, run `manyviews sample`, label those posts, and pass them as --labelled."
)


class Prevalence(NamedTuple):
    overall: Cell
    cells: list[Cell]  # only the overall one where nothing is --by
    by: list[str]  # each column's key in a cell
    notes: list[str]  # what the figures mean, and why any is missing


@dataclass(frozen=True)
class _Labels:
    """A labelled sample, and where it lies among the scored posts."""

    table: Labelled
    coverage: Coverage
    text_column: str | None  # of the scored posts, if their texts are to be compared with the sample's


def _check_ids(source: Scored, id_column: str) -> None:
    if id_column != "id" or root_column(source.columns, id_column):
        with open_lake(source, id_column, pl.Series(dtype=pl.UInt64)):
            pass


def _find_labels(source: Scored, table: Labelled, id_column: str) -> _Labels:
    with open_lake(source, id_column, table.rows["post"]) as lake:
        coverage = Coverage(table.rows, table.written_weights, lake)
    compares_texts = not table.has_keys and find_column(table.table.columns, "text")
    return _Labels(table, coverage, find_column(source.columns, "text") if compares_texts else None)


def _evidence(labels: _Labels, totals: Totals, positive: Positive) -> dict[str, Evidence]:
    """Everyone's, and that of each group that the sample names members of."""
    table, coverage = labels.table, labels.coverage
    placed = coverage.placed(table.votes(positive, totals.labels()[0]), totals.matches)
    if labels.text_column:
        texts = table.table[str(find_column(table.table.columns, "text"))]
        check_same_texts(as_text(texts).gather(placed["place"]), placed["text"])
    read = totals.sums.filter("is_read")
    coverage.compare_with_scores(placed, np.bincount(read["part"], read["posts"], len(coverage.strata)))
    evidence = {OVERALL: Evidence(placed, coverage, totals.keys, 0)}
    as_drawn = pl.col("part").is_in(np.flatnonzero(evidence[OVERALL].reached & ~coverage.rescored).tolist())
    check_balance(evidence[OVERALL].posts.filter(as_drawn), read.filter(as_drawn))
    for place, name in enumerate(totals.names[1:], 1):
        if (members := table.members(name)) is not None:
            own = placed.filter(members.gather(placed["place"])).drop_nulls("annotator")
            evidence[name] = Evidence(own, coverage, totals.keys, place)
    return evidence


def _base_rate(source: Scored, bundle: str | Path | None, positive: Positive) -> float | None:
    """The mean probability of the positive class on held-out training posts."""
    rates = source.origins.base_rates
    if bundle is not None:
        manifest = Bundle(bundle).manifest
        if source.origins.bundle_ids - {manifest.id} or len(manifest.labels) != (len(source.classes) or 2):
            raise ManyviewsError(f"These posts were not scored by {bundle}, or not by it alone.")
        rates = manifest.baseline.mean_probability if manifest.baseline else None
    if rates is None or len(rates) != (len(source.classes) or 2):
        return None
    chosen = source.suffixes(positive)
    rate = sum(r for name, r in zip(source.classes, rates, strict=False) if f"_{name}" in chosen) or rates[-1]
    return rate if 0 < rate < 1 else None


def _why_no_share(evidence: Evidence, totals: Totals) -> str:
    read = totals.sums.filter("is_read")
    posts = read["posts"].to_numpy()
    if unreached := posts[~evidence.reached[read["part"].to_numpy()]].sum():
        return (
            f"There is no share for all {posts.sum():,} posts, since no labelled sample stands for "
            f"{unreached:,} of them. They came, or became readable, after it was drawn, or their own sample "
            "is not labelled or not given. `manyviews sample` adds a sample of new posts, and --labelled "
            "takes a folder or glob of samples."
        )
    if len(evidence.posts) < 2:
        return "There is no share, since fewer than two of the labelled posts were read by the model."
    return (
        "There is no share for all the posts, since the labels leave out a cell that is too large for chance."
    )


def _notes(cells: Cells, labels: _Labels, evidence: dict[str, Evidence], totals: Totals) -> Iterator[str]:
    if cells.overall["share"] is None:
        yield _why_no_share(evidence[OVERALL], totals)
    yield "The intervals hold even if the model is wrong, provided that " + (
        "the sample was labelled from the top down."
        if labels.table.has_keys
        else "the labelled posts were drawn at random from all of these, and were not trained on."
    )
    if evidence[OVERALL].estimand == "one annotator":
        yield "Most annotators' share is another figure, which takes three labels a post."
    if labels.coverage.rescored.any():
        yield (
            "Posts were scored again after their sample was drawn, perhaps by a model that learnt from it. "
            "Their share rests on the labels alone."
        )
    if any(cell["share"] is None for cell in cells.cells):
        yield "A cell's share needs a sample that was drawn from all of it, and two labelled posts."
    groups = cells.overall["perspectives"].values()
    if len(groups) > 1 and any(group["share"] is None for group in groups):
        yield (
            f"A group has no share without labels from {FEWEST_ANNOTATORS} of its members, in a sample with "
            "a column for its trait and one for the annotator."
        )


def estimate(
    scored: Any,
    *,
    by: str | Sequence[str] = (),
    labelled: Any = None,
    weights: Any = None,
    positive: Positive = None,
    plot: str | Path | None = None,
    bundle: str | Path | None = None,
    id_column: str = "id",
    label_column: str = "label",
    annotator_column: str | None = None,
    prefix: str = "",
    **reading: Any,
) -> Prevalence:
    """`prevalence`, with the overall figures and the notes that the command prints too."""
    if plot is not None:
        picture_kind(Path(plot))
    form, by = table_format(reading), list(dict.fromkeys([by] if isinstance(by, str) else by))
    source = Scored(scored, form, prefix)
    mixes = {} if weights is None else read_weights(weights, form, source.perspectives())
    totals, labels = Totals(source, by, positive), None
    if labelled is None:
        _check_ids(source, id_column)
        totals.add_up(None, np.zeros(0, np.int64), None)
    else:
        table = Labelled(labelled, form, id_column, label_column, annotator_column)
        labels = _find_labels(source, table, id_column)
        totals.add_up(labels.coverage.strata, labels.coverage.wanted_rows, labels.text_column)
    if len(source.origins.bundle_ids) > 1:
        log.warning("These posts were scored by %d different bundles", len(source.origins.bundle_ids))
    predicted = totals.labels()[0]
    if positive is not None and len(predicted) == 2 and label_key(positive) == predicted[0]:
        raise ManyviewsError(
            f"The scores are of {predicted[1]!r}. The share of {positive!r} is one minus that."
        )

    evidence = _evidence(labels, totals, positive) if labels else {}
    cells = Cells(totals, by, evidence, mixes, _base_rate(source, bundle, positive))
    if labels and all(cell["share"] is None for cell in (cells.overall, *cells.cells)):
        raise ManyviewsError(_why_no_share(evidence[OVERALL], totals))
    notes = list(_notes(cells, labels, evidence, totals)) if labels else [_HOW_TO_GET_A_SHARE]
    result = Prevalence(cells.overall, cells.cells or [cells.overall], cells.by, notes)
    if plot is not None:
        draw(result.cells, result.by, Path(plot))
    return result


def prevalence(
    scored: Any,
    *,
    by: str | Sequence[str] = (),
    labelled: Any = None,
    weights: Any = None,
    positive: Positive = None,
    plot: str | Path | None = None,
    bundle: str | Path | None = None,
    id_column: str = "id",
    label_column: str = "label",
    annotator_column: str | None = None,
    prefix: str = "",
    **reading: Any,
) -> list[Cell]:
    """Estimate the share of posts that annotators, and each group of them, would give the positive label.

    Args:
        scored: What `score` wrote: a file, folder, glob or s3:// location, or a Polars or pandas frame.
        by: Columns whose values make the cells. A time counts as its day.
        labelled: Labelled samples of these posts, as a location or a frame. Without them there is no share.
        weights: Each group's share of a population, as a location, a frame or {trait: {value: weight}}.
        positive: Of more than two classes or ratings, those that count.
        plot: Where to also draw it, as .png, .svg or .pdf.
        bundle: The one that scored the posts. `shifted_share` needs it unless they are in Parquet or Arrow.
        id_column: The scored posts' column of ids, which must not repeat.
        label_column: The sample's column of labels.
        annotator_column: The sample's column of annotators, which a group's share needs.
        prefix: The one that `score` had.
        **reading: The options for reading a table, such as `encoding`.

    Returns:
        What `--json` prints: a dictionary per cell. `share`, `low` and `high` are None where none is valid.

    Raises:
        ManyviewsError: A setting is wrong, a table is unusable, or the sample is not of these posts.
    """
    result = estimate(
        scored,
        by=by,
        labelled=labelled,
        weights=weights,
        positive=positive,
        plot=plot,
        bundle=bundle,
        id_column=id_column,
        label_column=label_column,
        annotator_column=annotator_column,
        prefix=prefix,
        **reading,
    )
    for note in result.notes:
        log.info("%s", note)
    return result.cells
