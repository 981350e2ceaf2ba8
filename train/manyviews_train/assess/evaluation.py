"""`manyviews evaluate`: a bundle against labelled posts."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import polars as pl

from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.manifest import QuestionDescription
from manyviews_score.io.columns import find_column, root_column
from manyviews_score.names import name_key
from manyviews_score.options import (
    DEFAULT_BUNDLE,
    LABEL_COLUMN,
    FileFormat,
    Names,
    PrecisionChoice,
    Rule,
    ScorerOptions,
    TableSource,
    as_names,
    checks_keywords,
    field_names,
    select_arguments,
)
from manyviews_score.runtime.questions import QuestionScorer
from manyviews_score.runtime.scorer import Scorer
from manyviews_train.assess.bundle_quality import EvaluatedBundle, evaluate_bundle
from manyviews_train.assess.report import check_report_path, write_report
from manyviews_train.assess.results import Evaluation, Evaluations
from manyviews_train.assess.rollout import against as compare_with
from manyviews_train.assess.rollout import counterparts, warn_if_merely_previous
from manyviews_train.config import Config, DataConfig, given_settings, make_config, split_data
from manyviews_train.data.annotations import Annotations, AnnotationSet, Terms, read_questions, read_tables
from manyviews_train.data.answers.questions import QuestionSpec
from manyviews_train.data.files import Tables
from manyviews_train.data.labels import Labels
from manyviews_train.data.votes import NO_LABEL, consensus
from manyviews_train.options import Bins, SettingsByQuestion
from manyviews_train.runs.history import find_run, search_history
from manyviews_train.runs.run_record import RunFolder

_ALWAYS_INHERITED_KEYS = "bins", "missing_traits", "missing_labels", "label_separator", "per_question"
_POST_KEYS = "text_column", "context_column", "id_column", "annotator_column"
_LABEL_KEYS = "label_column", "label_columns", "count_columns", "judgements"


def _find_run(scorer: Scorer, named: str | Path | None) -> RunFolder | None:
    if named is None:
        return find_run(scorer.bundle.folder, scorer.manifest.run_id)
    if run := search_history(Path(named), scorer.manifest.run_id):
        return run
    RunFolder.open(named)  # raises a clearer error if the folder is not a run
    raise ManyviewsError(f"The bundle was not exported from {named}.")


def _has_column(columns: list[str], pattern: str) -> bool:
    """`pattern` is a column's name, a dotted path into a column, or a glob."""
    if root_column(columns, pattern):
        return True
    return any(fnmatchcase(column.casefold(), pattern.casefold()) for column in columns)


def _column_settings(trained: dict[str, Any], keys: Sequence[str], columns: list[str]) -> dict[str, Any]:
    """Those of these settings of training whose columns are all in the table."""
    settings = {}
    for key in keys:
        value = trained.get(key)
        patterns = [value] if isinstance(value, str) else value
        if patterns and all(_has_column(columns, pattern) for pattern in patterns):
            settings[key] = value
    return settings


def _named_questions(scorer: Scorer, terms: Terms, run: RunFolder | None) -> Sequence[QuestionSpec]:
    """Those that are found by their own names. Any other is in the column that training read."""
    trained_on = as_names(run.record.config.get("label_column")) if run else []
    is_one_of_several = scorer.manifest.has_several_questions or len(trained_on) > 1
    return terms.questions if is_one_of_several or terms.questions[0].listed_in else []


def _label_columns(questions: Sequence[QuestionSpec], columns: list[str]) -> list[str]:
    """Those that the table has. If it has none, they may be questions inside a tool's export."""
    present = [name for each in questions if (name := each.column_among(columns))]
    return list(dict.fromkeys(present or (each.listed_in or each.name for each in questions)))


def _inherited_settings(
    trained: dict[str, Any], given: dict[str, Any], columns: list[str], questions: Sequence[QuestionSpec]
) -> dict[str, Any]:
    """The settings of training that apply to a table with these columns."""
    inherited = {key: trained[key] for key in _ALWAYS_INHERITED_KEYS if key in trained}
    inherited |= _column_settings(trained, _POST_KEYS, columns)
    if given.keys() & _LABEL_KEYS:
        return inherited
    label_settings = _column_settings(trained, _LABEL_KEYS, columns)
    if questions:
        label_settings["label_column"] = _label_columns(questions, columns)
    elif not label_settings and "label_column" in trained and not find_column(columns, LABEL_COLUMN):
        # In an annotation tool's export, `label_column` names a question and not a column.
        label_settings = {"label_column": trained["label_column"]}
    return inherited | label_settings


def _read_tables(
    given: dict[str, Any],
    run: RunFolder | None,
    frame: pl.DataFrame | None,
    questions: Sequence[QuestionSpec],
) -> tuple[Config, Tables]:
    """The labelled tables, and the settings to read them by: those given, over those of training."""
    trained = run.record.config if run else {}
    if frame is None:
        post_settings = {key: trained[key] for key in _POST_KEYS if key in trained}
        tables = read_tables(make_config(post_settings | given))
    else:
        tables = {given["data"]: frame}
    # Tables may spell one column differently, which would make its name ambiguous.
    spellings = {name_key(name): name for table in tables.values() for name in table.columns}
    inherited = _inherited_settings(trained, given, list(spellings.values()), questions)
    return make_config(inherited | given), tables


def _old_scorer(folder: Path, new: Scorer, options: dict[str, Any]) -> Scorer:
    """It may lack some of the questions that were asked for."""
    old = Bundle(folder)
    known = {name_key(question.name) for question in old.manifest.questions}
    wanted = (
        as_names(options.get("questions")) if new.manifest.has_several_questions or len(known) > 1 else []
    )
    options = options | {"questions": [name for name in wanted if name_key(name) in known] or wanted}
    return Scorer(old, **options)


def _spec(question: QuestionDescription) -> QuestionSpec:
    listed_in = question.question.listed_in if question.question else None
    return QuestionSpec(question.name, Labels(question.labels, question.merged_labels), listed_in)


def _terms(scorers: Sequence[Scorer]) -> Terms:
    """The first bundle's questions and cleaning, for posts that every bundle can read."""
    return Terms(
        questions=[_spec(question.description) for question in scorers[0].questions],
        cleaning=scorers[0].manifest.preprocessing.cleaning,
        needs_context=any(scorer.manifest.preprocessing.reads_context for scorer in scorers),
        tokenizers=[scorer.tokenizer for scorer in scorers],
    )


def _answers(scorer: Scorer, annotations: AnnotationSet, source: str) -> dict[QuestionScorer, Annotations]:
    """Of the questions for which some post has a majority label."""
    by_name, answers = {question.name: question for question in scorer.questions}, {}
    for each in annotations.questions:
        question = by_name[each.spec.name]
        if (consensus(each.label_counts(), question.decision.ordinal) != NO_LABEL).any():
            answers[question] = each
        elif len(annotations.questions) > 1:
            log.warning("No post has a majority label for %r", question.name)
    if not answers:
        raise ManyviewsError(f"No post in {source} has a majority label.")
    return answers


@checks_keywords(ignored=Config.model_fields)
def evaluate(
    data: TableSource | None,
    *,
    bundle: str | Path = DEFAULT_BUNDLE,
    by: Names = (),
    against: str | Path | None = None,
    min_gain: float | None = None,
    report: str | Path | None = None,
    overwrite: bool = False,
    run: str | Path | None = None,
    config: str | Path | None = None,
    # Scoring
    device: str = ScorerOptions.device,
    precision: PrecisionChoice = ScorerOptions.precision,
    aggregation: Rule | None = ScorerOptions.aggregation,
    questions: Names | None = ScorerOptions.questions,
    perspectives: Names | None = ScorerOptions.perspectives,
    threshold: float | None = ScorerOptions.threshold,
    deduplicate: bool = ScorerOptions.deduplicate,
    # Reading the annotations
    text_column: str | None = None,
    context_column: str | None = None,
    id_column: str | None = None,
    label_column: Names | None = None,
    label_separator: str | None = None,
    per_question: SettingsByQuestion | None = None,
    annotator_column: str | None = None,
    label_columns: Names | None = None,
    count_columns: Names | None = None,
    judgements: str | None = None,
    no_context: bool | None = None,
    traits: str | Path | None = None,
    traits_key: str | None = None,
    bins: Bins | None = None,
    missing_traits: Sequence[str] | None = None,
    missing_labels: Sequence[str] | None = None,
    # Reading a table
    encoding: str | None = None,
    delimiter: str | None = None,
    skip_rows: int | None = None,
    quoting: bool | None = None,
    escape: str | None = None,
    multiline: bool | None = None,
    sheet: str | None = None,
    format: FileFormat | None = None,
) -> Evaluation | Evaluations:
    """Measure a bundle against labelled posts.

    The arguments that are not listed below are the options of `Scorer`, and a config file's keys for reading
    annotations, which docs/training.md describes. A key that is None is left to `config`, then to the
    bundle's run, then to its default. Keys that only training reads are ignored.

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

    Returns:
        Figures such as `macro_f1` and `against.passes`, under the names that `--json` prints. For a
        bundle of several questions, `questions[name]` has those, beside their means.

    Raises:
        ManyviewsError: A setting is unknown or wrong, or a bundle or the data is unusable.
    """
    passed = select_arguments(locals(), DataConfig.model_fields.keys() - {"by"})
    scorer_options = select_arguments(locals(), field_names(ScorerOptions))
    if report is not None:
        check_report_path(Path(report), overwrite)
    if min_gain is not None and against is None:
        raise ManyviewsError("--min-gain needs a bundle to gain on: name it with --against.")
    scorer = Scorer(bundle, **scorer_options)
    old_scorer = scorer if against is None else _old_scorer(Path(against), scorer, scorer_options)
    new_run, terms = _find_run(scorer, run), _terms(list(dict.fromkeys([scorer, old_scorer])))
    predecessors = {} if against is None else counterparts(scorer, old_scorer)

    location, frame = split_data(data)
    given = given_settings(config, passed | {"data": location})
    # A config's `by` names traits, and here those are the bundle's. The argument `by` names slices.
    trait_names = (each.trait for question in scorer.questions for each in question.description.perspectives)
    given |= {"by": list(dict.fromkeys(trait_names)), "split_column": None}
    reading, tables = _read_tables(given, new_run, frame, _named_questions(scorer, terms, new_run))
    annotations = read_questions(reading, terms, table=tables, slices=as_names(by), weighted=True)
    answers = _answers(scorer, annotations, reading.data_name)

    old: dict[QuestionScorer, EvaluatedBundle] = {}
    if against is not None:
        warn_if_merely_previous(Path(bundle), Path(against))
        named_runs = [] if run is None else [Path(run)]
        old_run = find_run(Path(against), old_scorer.manifest.run_id, *named_runs)
        if unchecked := [question.name for question in predecessors if question not in answers]:
            raise ManyviewsError(
                f"The gate cannot check {listing(unchecked)} on this data. To compare the other questions, "
                "name them with --question."
            )
        compared = [question for question in answers if question in predecessors]
        old_answers = {predecessors[question]: answers[question] for question in compared}
        old = dict(
            zip(
                compared,
                evaluate_bundle(old_scorer, annotations.posts, old_answers, old_run, {}),
                strict=True,
            )
        )
    old_labels = {question: each.predicted for question, each in old.items()}
    evaluated = []
    for new in evaluate_bundle(scorer, annotations.posts, answers, new_run, old_labels):
        change = compare_with(new, old[new.question], min_gain, len(old)) if new.question in old else None
        evaluated.append(replace(new, result=new.result.model_copy(update={"against": change})))
    results = Evaluations.of({each.question.name: each.result for each in evaluated})
    if report is not None:
        write_report(Path(report), results, evaluated, new_run)
        log.info("Report: %s", report)
    return results if scorer.manifest.has_several_questions else evaluated[0].result
