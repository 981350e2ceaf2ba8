"""The figures of each cell, as `prevalence` returns them. docs/answers.md explains each key."""

from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Any

import polars as pl

from manyviews_score.answers.estimates import shifted_share
from manyviews_score.answers.evidence import CellEstimate, Evidence
from manyviews_score.answers.intervals import RISK, difference
from manyviews_score.answers.totals import OVERALL, CellKey, CellTotals, Totals

Cell = dict[str, Any]

_FIGURES = "share", "low", "high"
_MOST_CELLS_IN_ALL_PAIRS = 8
_MOST_CHANGE_OF_ANNOTATORS = 5  # as a multiple of the change expected if posts were assigned at random


def _figures(finding: CellEstimate, model_share: float | None) -> Cell:
    interval = finding.estimate.interval() if finding.estimate else (None, None, None)
    share, low, high = interval
    return {
        "share": share,
        "low": low,
        "high": high,
        "labelled": finding.labelled,
        "model_share": model_share,
    }


def _population(mix: dict[str, float], groups: dict[str, Cell]) -> Cell:
    """The weighted mean of the groups' shares and interval ends, which holds under any correlation."""
    members = [(weight, groups[name]) for name, weight in mix.items() if weight]

    def mixed(key: str) -> float | None:
        if any(group[key] is None for _, group in members):
            return None
        return sum(weight * group[key] for weight, group in members)

    labelled = sum(group["labelled"] for _, group in members)
    return {key: mixed(key) for key in _FIGURES} | {"labelled": labelled, "model_share": mixed("model_share")}


def _typed(value: str | None, kind: pl.DataType) -> Any:
    """A cell's key, which is text, in the type that its column had."""
    if value is None or not (kind.is_integer() or kind.is_float() or kind == pl.Boolean):
        return value
    return value == "true" if kind == pl.Boolean else pl.Series([value]).cast(kind, strict=False).item()


def _have_same_annotators(first: CellEstimate, second: CellEstimate) -> bool:
    """Whether the annotators' shares of the two cells' votes differ by little more than chance.

    Annotator effects add variance to the difference between the cells, in proportion to the sum of the
    squared gaps between those shares.
    """
    if not (first.workloads and second.workloads):
        return True
    first_total, second_total = sum(first.workloads.values()), sum(second.workloads.values())
    squared_gaps = 0.0
    for annotator in first.workloads | second.workloads:
        first_share = first.workloads.get(annotator, 0) / first_total
        second_share = second.workloads.get(annotator, 0) / second_total
        squared_gaps += (first_share - second_share) ** 2
    expected_by_chance = 1 / first_total + 1 / second_total
    return squared_gaps <= _MOST_CHANGE_OF_ANNOTATORS * expected_by_chance


def _differences(cells: dict[int, CellEstimate]) -> Iterator[tuple[int, int, Cell]]:
    """Later cells less earlier ones. By Bonferroni's correction, all the intervals hold together at 95%."""
    estimates = {number: cell.estimate for number, cell in cells.items() if cell.estimate}
    few = len(estimates) <= _MOST_CELLS_IN_ALL_PAIRS
    pairs = list(combinations(estimates, 2) if few else pairwise(estimates))
    if not pairs:
        return
    intervals = {number: estimate.interval(RISK / len(pairs)) for number, estimate in estimates.items()}
    for earlier, later in pairs:
        gap = low = high = None
        if _have_same_annotators(cells[earlier], cells[later]):
            gap, low, high = difference(intervals[later], intervals[earlier])
        yield later, earlier, {"difference": gap, "low": low, "high": high}


class Cells:
    def __init__(
        self,
        totals: Totals,
        by: list[str],
        evidence: dict[str, Evidence],
        mixes: dict[str, dict[str, float]],
        base_rate: float | None,
    ) -> None:
        self._names, self._evidence, self._mixes, self._base_rate = totals.names, evidence, mixes, base_rate
        (_, whole), *parts = totals.cells()
        posts = int(whole.posts.sum())
        # A sample that skips a large cell gives no overall share, but still gives the other cells theirs.
        representative = {
            name: labels
            for name, labels in evidence.items()
            if not any(labels.has_skipped(key or (), cell, posts) for key, cell in parts)
        }
        self.overall = self._cell(None, whole, representative)[0]
        self.by = [f"by_{name}" if name in (*self.overall, *totals.reserved) else name for name in by]
        self.cells: list[Cell] = []
        estimates: dict[int, CellEstimate] = {}
        for number, (key, cell_totals) in enumerate(parts):
            cell, estimates[number] = self._cell(key, cell_totals, evidence)
            values = map(_typed, key or (), totals.types)
            self.cells.append(dict(zip(self.by, values, strict=True)) | cell)
        for later, earlier, gap in _differences(estimates):
            against = {name: self.cells[earlier][name] for name in self.by}
            self.cells[later]["differences"].append({"against": against} | gap)

    def _cell(
        self, key: CellKey | None, totals: CellTotals, evidence: dict[str, Evidence]
    ) -> tuple[Cell, CellEstimate]:
        posts = int(totals.posts.sum())
        means = (totals.probabilities.sum(axis=0) / posts).tolist() if posts else [None] * len(self._names)
        findings = {name: labels.estimate_cell(key, totals) for name, labels in evidence.items()}
        overall = findings.get(OVERALL, CellEstimate(None))
        groups = {}
        for name, mean in zip(self._names[1:], means[1:], strict=True):
            finding = findings.get(name, CellEstimate(None))
            groups[name] = _figures(finding, mean) | {"annotators": len(finding.workloads)}
        shifted = None
        if posts and self._base_rate and not self._evidence:
            band_means = totals.probabilities[:, 0] / totals.posts
            shifted = shifted_share(band_means, totals.posts, self._base_rate)
        cell = {
            "posts": posts,
            **_figures(overall, means[0]),
            "estimand": evidence[OVERALL].estimand if overall.estimate else None,
            "shifted_share": shifted,
            "flagged_share": totals.flagged / posts if posts else None,
            "empty": totals.empty,
            "unfamiliar": totals.unfamiliar,
            "perspectives": groups,
            "populations": {trait: _population(mix, groups) for trait, mix in self._mixes.items()},
            "differences": [],
        }
        return cell, overall
