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
_MOST_CHANGE_OF_ANNOTATORS = 5  # times what dealing the posts at random gives


def _figures(finding: CellEstimate, model_share: float | None) -> Cell:
    interval = finding.estimate.interval() if finding.estimate else (None, None, None)
    return dict(zip(_FIGURES, interval, strict=True)) | {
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
    if value is None or not (kind.is_integer() or kind.is_float() or kind == pl.Boolean):
        return value
    return value == "true" if kind == pl.Boolean else pl.Series([value]).cast(kind, strict=False).item()


def _have_same_annotators(first: CellEstimate, second: CellEstimate) -> bool:
    """Whether the annotators' shares of the two cells' votes differ by little more than chance.

    Their leans add variance to a difference in proportion to the summed squares of those gaps.
    """
    ones, others = first.workloads, second.workloads
    if not (ones and others):
        return True
    one_total, other_total = sum(ones.values()), sum(others.values())
    gaps = (ones.get(name, 0) / one_total - others.get(name, 0) / other_total for name in ones | others)
    return sum(gap**2 for gap in gaps) <= _MOST_CHANGE_OF_ANNOTATORS * (1 / one_total + 1 / other_total)


def _differences(cells: dict[int, CellEstimate]) -> Iterator[tuple[int, int, Cell]]:
    """Later cells less earlier ones. By Bonferroni's correction, all the intervals hold together at 95%."""
    estimates = {number: own.estimate for number, own in cells.items() if own.estimate}
    few = len(estimates) <= _MOST_CELLS_IN_ALL_PAIRS
    pairs = list(combinations(estimates, 2) if few else pairwise(estimates))
    intervals = {number: own.interval(RISK / len(pairs)) for number, own in estimates.items() if pairs}
    for earlier, later in pairs:
        gap: Cell = dict.fromkeys(("difference", "low", "high"))
        if _have_same_annotators(cells[earlier], cells[later]):
            gap = dict(zip(gap, difference(intervals[later], intervals[earlier]), strict=True))
        yield later, earlier, gap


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
        # Labels that leave out a large cell are no sample of the whole, but may be one of the other cells.
        fair = {
            name: own
            for name, own in evidence.items()
            if not any(own.has_skipped(key or (), cell, posts) for key, cell in parts)
        }
        self.overall = self._cell(None, whole, fair)[0]
        self.by = [f"by_{name}" if name in self.overall else name for name in by]
        self.cells: list[Cell] = []
        estimates: dict[int, CellEstimate] = {}
        for number, (key, own) in enumerate(parts):
            cell, estimates[number] = self._cell(key, own, evidence)
            self.cells.append(dict(zip(self.by, map(_typed, key or (), totals.types), strict=True)) | cell)
        for later, earlier, gap in _differences(estimates):
            against = {name: self.cells[earlier][name] for name in self.by}
            self.cells[later]["differences"].append({"against": against} | gap)

    def _cell(
        self, key: CellKey | None, totals: CellTotals, evidence: dict[str, Evidence]
    ) -> tuple[Cell, CellEstimate]:
        posts = int(totals.posts.sum())
        means = (totals.probabilities.sum(axis=0) / posts).tolist() if posts else [None] * len(self._names)
        findings = {name: own.estimate_cell(key, totals) for name, own in evidence.items()}
        overall, groups = findings.get(OVERALL, CellEstimate(None)), {}
        for name, mean in zip(self._names[1:], means[1:], strict=True):
            finding = findings.get(name, CellEstimate(None))
            groups[name] = _figures(finding, mean) | {"annotators": len(finding.workloads)}
        shifted = None
        if posts and self._base_rate and not self._evidence:
            shifted = shifted_share(totals.probabilities[:, 0] / totals.posts, totals.posts, self._base_rate)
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
