"""`groups --tables`: what a paper needs, as CSV files. docs/groups.md explains each column."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import whole_file
from manyviews_score.io.writers import spreadsheet_bytes
from manyviews_train.people.agreement import correlations_with_others
from manyviews_train.people.differences.posts import describe_votes
from manyviews_train.people.study import Study

Row = tuple[Any, ...]

_HEADERS = {
    "groups": [
        *("trait", "group", "set", "annotators", "judgements"),
        *("measure", "rate", "low", "high", "unadjusted", "less_consistent"),
    ],
    "contrasts": [
        "trait",
        "first",
        "second",
        "measure",
        "difference",
        "low",
        "high",
        "p_value",
        "explained_by_noise",
    ],
    "posts": ["trait", "rank", "id", "text", "context", "gap", "p_value", "false_discovery_rate", "votes"],
    "annotators": ["annotator", "judgements", "measure", "lean", "agreement", "flag"],  # and then the traits
}


def check_folder(folder: Path) -> None:
    """Earlier tables are replaced, but not a file of the user's that has one of their names."""
    if folder.is_file():
        raise ManyviewsError(f"--tables takes a folder, and {folder} is a file.")
    for name, header in _HEADERS.items():
        if (path := folder / f"{name}.csv").exists():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                if next(csv.reader([file.readline(10_000)]), [])[: len(header)] != header:
                    raise ManyviewsError(
                        f"{path} exists, and `groups` did not write it. Choose another folder."
                    )


def _groups(study: Study) -> Iterator[Row]:
    for trait, found in study.traits.items():
        for column, measure in enumerate(study.scale.measures):
            for name, own in study.analyses[trait].group_rates(column).items():
                counts = found.set_of(name), own.annotators, own.judgements
                rates = None if own.low is None else own.rate, own.low, own.high, own.unadjusted
                yield trait, name, *counts, measure, *rates, name in found.less_consistent


def _contrasts(study: Study) -> Iterator[Row]:
    for trait, analysis in study.analyses.items():
        for each in analysis.contrasts():
            figures = *(each.difference or [None] * 3), each.p_value, each.explained_by_noise
            yield trait, each.first, each.second, each.measure, *figures


def _posts(study: Study) -> Iterator[Row]:
    posts = study.annotations.posts.select("id", "text", "context").rows()
    for trait, analysis in study.analyses.items():
        for rank, test in enumerate(study.posts(trait), 1):
            votes = describe_votes(test, analysis.trait.names, study.scale.labels)
            yield trait, rank, *posts[test.post], test.gap, test.p_value, test.false_discovery_rate, votes


def _annotators(study: Study) -> Iterator[Row]:
    """Of several classes, each annotator's lean is given for the one that they favour or shun most."""
    judgements, gaps, agreement = study.judgements, study.leans.gaps(), correlations_with_others(study.leans)
    flags = {each.annotator: each.kind for each in study.outliers}
    traits = [analysis.trait for analysis in study.analyses.values()]
    for person, name in enumerate(judgements.names):
        column = int(np.abs(gaps[person]).argmax())
        lean = gaps[person, column] if judgements.design.shared_work[person] else None
        groups = ([*trait.names, None][trait.group[person]] for trait in traits)
        workload, measure = int(judgements.workload[person]), study.scale.measures[column]
        yield name, workload, measure, lean, agreement[person], flags.get(name), *groups


def write_tables(study: Study, folder: Path) -> None:
    traits = [f"by_{name}" if name in _HEADERS["annotators"] else name for name in study.analyses]
    sources = {"groups": _groups, "contrasts": _contrasts, "posts": _posts, "annotators": _annotators}
    for name, rows in sources.items():
        header = _HEADERS[name] + (traits if name == "annotators" else [])
        table = pl.DataFrame(list(rows(study)), header, orient="row", infer_schema_length=None)
        table = table.with_columns(pl.col(pl.Float64).fill_nan(None).round_sig_figs(4))
        with whole_file(folder / f"{name}.csv") as temporary:
            temporary.write_bytes(spreadsheet_bytes(table, "csv"))
