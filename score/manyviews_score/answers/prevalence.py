"""`manyviews prevalence`: what share of the posts would get the positive label?"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.answers.cells import Cell, Cells
from manyviews_score.answers.evidence import Evidence
from manyviews_score.answers.labels.labelled import LIST_ADVICE, Labelled, LabelledTable
from manyviews_score.answers.labels.matching import Labels, find_labels
from manyviews_score.answers.notes import notes_on_labels, notes_without_labels, why_no_share
from manyviews_score.answers.plot import draw
from manyviews_score.answers.populations import Mixes, Weights, population_mixes, read_weights
from manyviews_score.answers.samples.checks import check_balance
from manyviews_score.answers.samples.lake import open_lake
from manyviews_score.answers.scored import Positive, Scored, positive_of_each
from manyviews_score.answers.totals import OVERALL, Totals, add_up
from manyviews_score.charts import picture_kind
from manyviews_score.errors import ManyviewsError, listing, log, merged_notes
from manyviews_score.format.bundle import Bundle
from manyviews_score.io.columns import root_column
from manyviews_score.options import (
    ID_COLUMN,
    LABEL_COLUMN,
    FileFormat,
    Names,
    TableFormat,
    TableSource,
    as_names,
    checks_keywords,
    options_from,
)

_USUAL_FORMAT = TableFormat()


class Prevalence(NamedTuple):
    overall: Cell
    cells: list[Cell]  # without --by, only the overall one
    by: list[str]  # each column's key in a cell
    notes: list[str]  # what the figures mean, and why any is missing
    question: str | None = None  # its name, where the model has several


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


def _base_rate(source: Scored, bundle: Bundle | None, positive: Positive) -> float | None:
    """The mean probability of the positive class on held-out training posts."""
    rates = source.origins.base_rates(source.question)
    label_count = len(source.classes) or 2
    if bundle is not None:
        manifest = bundle.manifest
        by_name = {each.name if manifest.has_several_questions else None: each for each in manifest.questions}
        question = by_name.get(source.question)
        if source.origins.bundle_ids - {manifest.id} or not question or len(question.labels) != label_count:
            raise ManyviewsError(f"These posts were not scored by {bundle.folder}, or not by it alone.")
        rates = question.baseline.mean_probability if question.baseline else None
    if rates is None or len(rates) != label_count:
        return None
    chosen = source.suffixes(positive)
    rate = rates[-1]
    if source.classes:
        by_class = zip(source.classes, rates, strict=True)
        rate = sum(class_rate for name, class_rate in by_class if f"_{name}" in chosen)
    return rate if 0 < rate < 1 else None


def _without(sources: list[Scored], left_out: list[Scored], reason: str, advice: str) -> list[Scored]:
    names = listing(each.question for each in left_out)
    if len(left_out) == len(sources):
        raise ManyviewsError(f"Each of {names} has {reason}. {advice}")
    if left_out:
        log.warning("Left out, for having %s: %s", reason, names)
    return [each for each in sources if each not in left_out]


def _answerable(positives: dict[Scored, Positive], table: LabelledTable | None) -> list[Scored]:
    """Those of several questions that have a positive class and, if there is a sample, labels in it."""
    sources = list(positives)
    undecided = [each for each in sources if each.classes and positives[each] is None]
    reason = "more than two classes, of which --positive names none"
    sources = _without(sources, undecided, reason, "Pick one with --question.")
    unlabelled = [each for each in sources if table and not table.has_labels(each.question or "")]
    advice = f"To read another column, name it with --label-column and its --question. {LIST_ADVICE}"
    return _without(sources, unlabelled, "no labels in the sample", advice)


def _mixes(sources: list[Scored], weights: Weights | None, form: TableFormat) -> dict[Scored, Mixes]:
    """Questions may differ in their groups."""
    rows, mixes = [] if weights is None else read_weights(weights, form), {}
    for source in sources:
        with source.naming_errors("Pick the others with --question."):
            mixes[source] = population_mixes(rows, source.perspectives())
    return mixes


def _totals(source: Scored, by: list[str], positive: Positive) -> Totals:
    with source.naming_errors():
        return Totals(source, by, positive)


def _labelled(asked: list[Totals], table: LabelledTable, label_column: str) -> dict[Totals, Labelled]:
    """One of several questions has its own column, unless the user names another."""
    found, warnings = {}, {}
    for totals in asked:
        question = totals.scored.question or ""
        with totals.scored.naming_errors():
            found[totals] = Labelled(
                table, question if question and label_column == LABEL_COLUMN else label_column
            )
        unused = found[totals].unused_rows
        warnings[question] = (
            [f"Left out {unused} row(s) of the sample without an id or a label"] if unused else []
        )
    for warning in merged_notes(warnings):
        log.warning("%s", warning)
    return found


def _from_labels(labels: Labels, totals: Totals, by: list[str], mixes: Mixes) -> tuple[Cells, list[str]]:
    evidence = _evidence(labels, totals)
    cells = Cells(totals, by, evidence, mixes, None)
    if all(cell["share"] is None for cell in (cells.overall, *cells.cells)):
        raise ManyviewsError(why_no_share(labels, evidence[OVERALL], totals))
    return cells, list(notes_on_labels(cells, labels, evidence[OVERALL], totals))


def estimate(
    scored: TableSource,
    *,
    by: Names = (),
    labelled: TableSource | None = None,
    weights: Weights | None = None,
    questions: Names | None = None,
    positive: Positive = None,
    plot: str | Path | None = None,
    bundle: str | Path | None = None,
    id_column: str = ID_COLUMN,
    label_column: str = LABEL_COLUMN,
    annotator_column: str | None = None,
    prefix: str = "",
    form: TableFormat = _USUAL_FORMAT,
) -> list[Prevalence]:
    """`prevalence` for each question, with the overall figures and the notes that the command prints too."""
    if plot is not None:
        picture_kind(Path(plot))
    by, sources = list(dict.fromkeys(as_names(by))), Scored(scored, form, prefix).asking(questions)
    if len(sources) > 1 and (plot is not None or label_column != LABEL_COLUMN):
        raise ManyviewsError("--plot and --label-column are for one question: name it with --question.")
    table = None
    if labelled is not None:
        header_key = id_column if sources[0].question else label_column
        table = LabelledTable(labelled, form, id_column, header_key, annotator_column)
    positives = positive_of_each(sources, positive)
    if len(sources) > 1:
        sources = _answerable(positives, table)
    mixes = _mixes(sources, weights, form)
    asked = [_totals(source, by, positives[source]) for source in sources]
    if table is None:
        opened = None if bundle is None else Bundle(bundle)
        notes = notes_without_labels(_has_ids(sources[0], id_column))
        add_up(asked)
    else:
        labels = find_labels(_labelled(asked, table, label_column), id_column)

    results = []
    for source, totals in zip(sources, asked, strict=True):
        with source.naming_errors():
            if table is None:
                cells = Cells(totals, by, {}, mixes[source], _base_rate(source, opened, totals.positive))
            else:
                cells, notes = _from_labels(labels[totals], totals, by, mixes[source])
        results.append(
            Prevalence(cells.overall, cells.cells or [cells.overall], cells.by, notes, source.question)
        )
    if len(bundle_ids := sources[0].origins.bundle_ids) > 1:
        log.warning("These posts were scored by %d different bundles", len(bundle_ids))
    if plot is not None:
        draw(results[0].cells, results[0].by, Path(plot))
    return results


def all_cells(results: Sequence[Prevalence]) -> list[Cell]:
    """What --json prints. Where the model has several questions, each cell starts with its own."""
    return [
        ({"question": each.question} if each.question else {}) | cell
        for each in results
        for cell in each.cells
    ]


def all_notes(results: Sequence[Prevalence]) -> list[str]:
    return merged_notes({each.question or "": each.notes for each in results})


@checks_keywords()
def prevalence(
    scored: TableSource,
    *,
    by: Names = (),
    labelled: TableSource | None = None,
    weights: Weights | None = None,
    questions: Names | None = None,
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
        questions: Of several, those to estimate. By default, all. Each cell then has the key `question`.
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
    results = estimate(
        scored,
        by=by,
        labelled=labelled,
        weights=weights,
        questions=questions,
        positive=positive,
        plot=plot,
        bundle=bundle,
        id_column=id_column,
        label_column=label_column,
        annotator_column=annotator_column,
        prefix=prefix,
        form=options_from(TableFormat, locals()),
    )
    for note in all_notes(results):
        log.info("%s", note)
    return all_cells(results)
