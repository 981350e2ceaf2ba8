"""`groups --tables`: what a paper needs, as CSV files. docs/groups.md explains each column."""

import csv
from collections.abc import Iterator, Mapping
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
    "groups": "trait,group,set,annotators,judgements,measure,rate,low,high,unadjusted,less_consistent",
    "contrasts": "trait,first,second,measure,difference,low,high,p_value,explained_by_noise",
    "posts": "trait,rank,id,text,context,gap,p_value,false_discovery_rate,votes",
    "annotators": "annotator,judgements,measure,lean,agreement,flag",  # and then a column for each trait
}
_COLUMNS = {table: header.split(",") for table, header in _HEADERS.items()}


def _starts_with_columns(path: Path, columns: list[str]) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first_row = next(csv.reader([file.readline(10_000)]), [])
    return columns in (first_row[: len(columns)], first_row[1 : 1 + len(columns)])  # after `question`


def check_folder(folder: Path) -> None:
    """Earlier tables are replaced, but not a file of the user's that has one of their names."""
    if folder.is_file():
        raise ManyviewsError(f"--tables takes a folder, and {folder} is a file.")
    for name, columns in _COLUMNS.items():
        path = folder / f"{name}.csv"
        if path.exists() and not _starts_with_columns(path, columns):
            raise ManyviewsError(f"{path} exists, and `groups` did not write it. Choose another folder.")


def _groups(study: Study) -> Iterator[Row]:
    for trait, findings in study.traits.items():
        for column, measure in enumerate(study.scale.measures):
            for name, group in study.analyses[trait].group_rates(column).items():
                counts = group.annotators, group.judgements
                rates = group.adjusted, group.low, group.high, group.unadjusted
                is_less_consistent = name in findings.less_consistent
                yield trait, name, findings.set_of(name), *counts, measure, *rates, is_less_consistent


def _contrasts(study: Study) -> Iterator[Row]:
    for trait, analysis in study.analyses.items():
        for contrast in analysis.contrasts():
            names = trait, contrast.first, contrast.second, contrast.measure
            difference, low, high = contrast.difference or (None, None, None)
            yield *names, difference, low, high, contrast.p_value, contrast.explained_by_noise


def _posts(study: Study) -> Iterator[Row]:
    posts = study.annotations.posts.select("id", "text", "context").rows()
    for trait, analysis in study.analyses.items():
        for rank, test in enumerate(study.posts(trait), 1):
            votes = describe_votes(test, analysis.trait.names, study.scale.labels)
            yield trait, rank, *posts[test.post], test.gap, test.p_value, test.false_discovery_rate, votes


def _annotators(study: Study) -> Iterator[Row]:
    """Of several classes, each annotator's lean is given for the one that they favour or shun most."""
    judgements, gaps = study.judgements, study.leans.gaps()
    agreement = correlations_with_others(study.leans)
    flags = {outlier.annotator: outlier.kind for outlier in study.outliers}
    traits = [analysis.trait for analysis in study.analyses.values()]
    for annotator, name in enumerate(judgements.names):
        column = int(np.abs(gaps[annotator]).argmax())
        shares_a_post = judgements.design.degree[annotator] > 0
        lean = gaps[annotator, column] if shares_a_post else None
        groups = [trait.group_name(annotator) for trait in traits]
        workload, measure = int(judgements.workload[annotator]), study.scale.measures[column]
        yield name, workload, measure, lean, agreement[annotator], flags.get(name), *groups


def _table(study: Study, name: str) -> pl.DataFrame:
    rows = {"groups": _groups, "contrasts": _contrasts, "posts": _posts, "annotators": _annotators}[name]
    columns = list(_COLUMNS[name])
    if name == "annotators":
        columns += [f"by_{trait}" if trait in (*columns, "question") else trait for trait in study.analyses]
    table = pl.DataFrame(list(rows(study)), columns, orient="row", infer_schema_length=None)
    return table.with_columns(pl.col(pl.Float64).fill_nan(None).round_sig_figs(4))


def write_tables(studies: Mapping[str, Study], folder: Path) -> None:
    """With several questions, each table starts with a column that names them."""
    for name in _COLUMNS:
        tables = [
            _table(study, name).insert_column(0, pl.lit(question).alias("question"))
            for question, study in studies.items()
        ]
        table = pl.concat(tables, how="diagonal_relaxed") if len(tables) > 1 else tables[0].drop("question")
        with whole_file(folder / f"{name}.csv") as temporary:
            temporary.write_bytes(spreadsheet_bytes(table, "csv"))
