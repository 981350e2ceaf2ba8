"""`manyviews evaluate`: a bundle against labelled posts."""

from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import polars as pl

from manyviews_score.errors import ManyviewsError, log
from manyviews_score.io.columns import find_column, root_column
from manyviews_score.names import name_key
from manyviews_score.options import DEFAULT_BUNDLE, ScorerOptions, take_options
from manyviews_score.runtime.scorer import Scorer
from manyviews_train.assess.measures import evaluate_bundle
from manyviews_train.assess.report import check_report_path, write_report
from manyviews_train.assess.results import Evaluation
from manyviews_train.assess.rollout import against as compare_with
from manyviews_train.assess.rollout import check_comparable, warn_if_merely_previous
from manyviews_train.config import Config, given_settings, make_config, split_data
from manyviews_train.data.annotations import Terms, read_annotations, read_tables
from manyviews_train.data.files import Tables
from manyviews_train.data.labels import Labels
from manyviews_train.data.votes import NO_LABEL, consensus
from manyviews_train.runs.history import find_run, search_history
from manyviews_train.runs.run_record import RunFolder

_AS_IN_TRAINING = "bins", "missing_traits", "missing_labels"
_COLUMNS = "text_column", "context_column", "id_column", "annotator_column"
_LABEL_KEYS = "label_column", "label_columns", "count_columns", "judgements"


def _find_run(scorer: Scorer, named: str | Path | None) -> RunFolder | None:
    if named is None:
        return find_run(scorer.bundle.folder, scorer.manifest.run_id)
    if run := search_history(Path(named), scorer.manifest.run_id):
        return run
    RunFolder.open(named)  # says so if it is no run at all
    raise ManyviewsError(f"The bundle was not exported from {named}.")


def _has(columns: list[str], wanted: str | list[str] | None) -> bool:
    patterns = [wanted] if isinstance(wanted, str) else wanted or []
    matching = (
        root_column(columns, p) or any(fnmatchcase(c.casefold(), p.casefold()) for c in columns)
        for p in patterns
    )
    return bool(patterns) and all(matching)


def _as_in_training(trained: dict[str, Any], given: dict[str, Any], columns: list[str]) -> dict[str, Any]:
    """Training's settings for the columns that this table has too. The usual names serve for the others."""
    inherited = {key: trained[key] for key in _AS_IN_TRAINING if key in trained}
    inherited |= {key: trained[key] for key in _COLUMNS if _has(columns, trained.get(key))}
    if not given.keys() & _LABEL_KEYS:
        inherited |= {key: trained[key] for key in _LABEL_KEYS if _has(columns, trained.get(key))}
        if (
            "label_column" in trained
            and not find_column(columns, "label")
            and not inherited.keys() & _LABEL_KEYS
        ):
            inherited["label_column"] = trained["label_column"]  # a tool's export has it as a question's name
    return inherited


def _reading(
    given: dict[str, Any], run: RunFolder | None, table: pl.DataFrame | None
) -> tuple[Config, Tables]:
    trained = run.record.config if run else {}
    if table is None:
        tables = read_tables(make_config({key: trained[key] for key in _COLUMNS if key in trained} | given))
    else:
        tables = {given["data"]: table}
    # One spelling of each, since the tables may differ in that.
    columns = list({name_key(name): name for each in tables.values() for name in each.columns}.values())
    return make_config(_as_in_training(trained, given, columns) | given), tables


def evaluate(
    data: Any,
    *,
    bundle: str | Path = DEFAULT_BUNDLE,
    by: str | Sequence[str] = (),
    against: str | Path | None = None,
    min_gain: float | None = None,
    report: str | Path | None = None,
    overwrite: bool = False,
    run: str | Path | None = None,
    config: str | Path | None = None,
    **settings: Any,
) -> Evaluation:
    """Measure a bundle against labelled posts.

    Args:
        data: Labelled posts, with one row per post or per judgement: a location, a list of those, or a
            Polars or pandas frame. If `sample` drew them, the figures use its weights.
        bundle: The bundle's folder.
        by: Columns to slice the figures by.
        against: The bundle in service, to compare with on the same posts.
        min_gain: What the gain in macro-F1 must surely reach to pass. By default, only a sure loss fails.
        report: Where to also write a self-contained HTML page.
        overwrite: Let the report replace a page that is not a report.
        run: The bundle's run, if it is not beside it. It gives training's columns, and the posts seen there.
        config: A TOML file that says how to read the data.
        **settings: The options of `Scorer`, and a config file's keys for reading a table.

    Returns:
        Figures such as `macro_f1` and `against.passes`, under the names that `--json` prints.

    Raises:
        ManyviewsError: A setting is unknown or wrong, or a bundle or the data is unusable.
    """
    if report is not None:
        check_report_path(Path(report), overwrite)
    if min_gain is not None and against is None:
        raise ManyviewsError("--min-gain needs a bundle to gain on: name it with --against.")
    options = asdict(take_options(ScorerOptions, settings))
    scorers = [Scorer(folder, **options) for folder in (bundle, against) if folder is not None]
    manifest, found = scorers[0].manifest, _find_run(scorers[0], run)
    check_comparable(manifest, scorers[-1].manifest)
    location, table = split_data(data)
    traits = {"by": list(dict.fromkeys(p.trait for p in manifest.perspectives)), "split_column": None}
    reading, tables = _reading(given_settings(config, {"data": location, **settings}) | traits, found, table)
    terms = Terms(
        Labels(manifest.labels, manifest.merged_labels),
        manifest.preprocessing.cleaning,
        any(each.manifest.preprocessing.reads_context for each in scorers),
        [each.tokenizer for each in scorers],
    )
    slices = [by] if isinstance(by, str) else by
    annotations = read_annotations(reading, terms, table=tables, slices=slices, weighted=True)
    truth = consensus(annotations.label_counts(), scorers[0].decision.ordinal)
    if (truth == NO_LABEL).all():
        raise ManyviewsError(f"No post in {reading.data_name} has a majority label.")
    old = None
    if against is not None:
        warn_if_merely_previous(Path(bundle), Path(against))
        others = [] if run is None else [Path(run)]
        old_run = find_run(Path(against), scorers[1].manifest.run_id, *others)
        old = evaluate_bundle(scorers[1], annotations, truth, old_run)
    new = evaluate_bundle(scorers[0], annotations, truth, found, old.predicted if old else None)
    result = new.result.model_copy(
        update={"against": old and compare_with(new, old, annotations, truth, min_gain)}
    )
    if report is not None:
        write_report(Path(report), result, new, annotations, truth, found)
        log.info("Report: %s", report)
    return result
