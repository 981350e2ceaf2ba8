"""`manyviews prevalence`: what share of the posts would get the positive label?"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.answers.cells import Cell, Cells
from manyviews_score.answers.evidence import Evidence
from manyviews_score.answers.labels.labelled import Labelled
from manyviews_score.answers.labels.matching import Labels, find_labels
from manyviews_score.answers.notes import notes_on_labels, notes_without_labels, why_no_share
from manyviews_score.answers.plot import draw
from manyviews_score.answers.populations import Weights, read_weights
from manyviews_score.answers.samples.checks import check_balance
from manyviews_score.answers.samples.lake import open_lake
from manyviews_score.answers.scored import Positive, Scored
from manyviews_score.answers.totals import OVERALL, Totals
from manyviews_score.charts import picture_kind
from manyviews_score.errors import ManyviewsError, log
from manyviews_score.format.bundle import Bundle
from manyviews_score.io.columns import root_column
from manyviews_score.options import (
    ID_COLUMN,
    LABEL_COLUMN,
    FileFormat,
    Names,
    TableFormat,
    TableSource,
    checks_keywords,
    options_from,
)

_USUAL_FORMAT = TableFormat()


class Prevalence(NamedTuple):
    overall: Cell
    cells: list[Cell]  # without --by, only the overall one
    by: list[str]  # each column's key in a cell
    notes: list[str]  # what the figures mean, and why any is missing


def _has_ids(source: Scored, id_column: str) -> bool:
    """Whether the posts have a column of ids. Raises if any id repeats."""
    if id_column == ID_COLUMN and not root_column(source.columns, id_column):
        return False
    with open_lake(source, id_column, pl.Series(dtype=pl.UInt64)):
        return True


def _evidence(labels: Labels, totals: Totals) -> dict[str, Evidence]:
    """The evidence for the overall share, and for each group that has members in the sample."""
    judgements, coverage = labels.judgements, labels.coverage
    evidence = {OVERALL: Evidence(judgements, coverage, totals.keys, 0)}
    unchanged = np.flatnonzero(evidence[OVERALL].reached & ~coverage.rescored).tolist()
    as_drawn = pl.col("stratum").is_in(unchanged)
    check_balance(evidence[OVERALL].posts.filter(as_drawn), totals.sums.filter("is_read", as_drawn))
    for perspective, name in enumerate(totals.names[1:], 1):
        if (members := labels.table.members(name)) is not None:
            is_by_member = members.gather(judgements["table_row"])
            by_members = judgements.filter(is_by_member).drop_nulls("annotator")
            evidence[name] = Evidence(by_members, coverage, totals.keys, perspective)
    return evidence


def _base_rate(source: Scored, bundle: str | Path | None, positive: Positive) -> float | None:
    """The mean probability of the positive class on held-out training posts."""
    rates = source.origins.base_rates
    label_count = len(source.classes) or 2
    if bundle is not None:
        manifest = Bundle(bundle).manifest
        if source.origins.bundle_ids - {manifest.id} or len(manifest.labels) != label_count:
            raise ManyviewsError(f"These posts were not scored by {bundle}, or not by it alone.")
        rates = manifest.baseline.mean_probability if manifest.baseline else None
    if rates is None or len(rates) != label_count:
        return None
    chosen = source.suffixes(positive)
    rate = rates[-1]
    if source.classes:
        by_class = zip(source.classes, rates, strict=True)
        rate = sum(class_rate for name, class_rate in by_class if f"_{name}" in chosen)
    return rate if 0 < rate < 1 else None


def estimate(
    scored: TableSource,
    *,
    by: Names = (),
    labelled: TableSource | None = None,
    weights: Weights | None = None,
    positive: Positive = None,
    plot: str | Path | None = None,
    bundle: str | Path | None = None,
    id_column: str = ID_COLUMN,
    label_column: str = LABEL_COLUMN,
    annotator_column: str | None = None,
    prefix: str = "",
    form: TableFormat = _USUAL_FORMAT,
) -> Prevalence:
    """`prevalence`, with the overall figures and the notes that the command prints too."""
    if plot is not None:
        picture_kind(Path(plot))
    by = list(dict.fromkeys([by] if isinstance(by, str) else by))
    source = Scored(scored, form, prefix)
    mixes = {} if weights is None else read_weights(weights, form, source.perspectives())
    totals = Totals(source, by, positive)
    if labelled is None:
        notes = notes_without_labels(_has_ids(source, id_column))
        totals.add_up(None, np.zeros(0, np.int64))
        cells = Cells(totals, by, {}, mixes, _base_rate(source, bundle, positive))
    else:
        table = Labelled(labelled, form, id_column, label_column, annotator_column)
        labels = find_labels(source, table, totals, id_column, positive)
        evidence = _evidence(labels, totals)
        cells = Cells(totals, by, evidence, mixes, None)
        if all(cell["share"] is None for cell in (cells.overall, *cells.cells)):
            raise ManyviewsError(why_no_share(labels, evidence[OVERALL], totals))
        notes = list(notes_on_labels(cells, labels, evidence[OVERALL], totals))
    if len(source.origins.bundle_ids) > 1:
        log.warning("These posts were scored by %d different bundles", len(source.origins.bundle_ids))
    result = Prevalence(cells.overall, cells.cells or [cells.overall], cells.by, notes)
    if plot is not None:
        draw(result.cells, result.by, Path(plot))
    return result


@checks_keywords()
def prevalence(
    scored: TableSource,
    *,
    by: Names = (),
    labelled: TableSource | None = None,
    weights: Weights | None = None,
    positive: Positive = None,
    plot: str | Path | None = None,
    bundle: str | Path | None = None,
    id_column: str = ID_COLUMN,
    label_column: str = LABEL_COLUMN,
    annotator_column: str | None = None,
    prefix: str = "",
    # Reading a table
    encoding: str = TableFormat.encoding,
    delimiter: str | None = TableFormat.delimiter,
    skip_rows: int = TableFormat.skip_rows,
    quoting: bool = TableFormat.quoting,
    escape: str | None = TableFormat.escape,
    multiline: bool = TableFormat.multiline,
    sheet: str | None = TableFormat.sheet,
    format: FileFormat | None = TableFormat.format,
) -> list[Cell]:
    """Estimate the share of posts that annotators, and each group of them, would give the positive label.

    The arguments from `encoding` on say how to read a table, as docs/inputs.md describes.

    Args:
        scored: What `score` wrote: a file, folder, glob or s3:// location, a list of those, or a Polars or
            pandas frame.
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
        form=options_from(TableFormat, locals()),
    )
    for note in result.notes:
        log.info("%s", note)
    return result.cells
