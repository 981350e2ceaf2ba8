"""`manyviews groups`: do these groups of annotators differ?"""

from collections.abc import Sequence
from pathlib import Path

from manyviews_score.charts import picture_kind
from manyviews_score.errors import ManyviewsError, log, naming_question
from manyviews_score.format.labels import Label
from manyviews_score.options import FileFormat, Names, TableSource, checks_keywords, select_arguments
from manyviews_train.config import Config, given_settings, make_config, split_data
from manyviews_train.data.annotations import Annotations, read_questions
from manyviews_train.options import Bins, Preset, Scale, SettingsByQuestion
from manyviews_train.people.output.plot import plot_rates
from manyviews_train.people.output.tables import check_folder, write_tables
from manyviews_train.people.results import GroupStudies, GroupStudy
from manyviews_train.people.study import Study

_MOST_PANELS = 12


def _study(annotations: Annotations, settings: Config, questions: int) -> Study:
    scale = settings.for_question(annotations.spec.name).scale
    with naming_question(annotations.spec.name, questions > 1):
        if not annotations.judgements["annotator"].count():
            raise ManyviewsError(
                "Groups are compared over their annotators: name that column with --annotator-column."
            )
        if scale == "ordinal" and any(isinstance(name, str) for name in annotations.labels.names):
            raise ManyviewsError("--scale ordinal needs labels that are numbers.")
    return Study(
        annotations, scale != "nominal" and annotations.labels.may_be_ratings, settings.seed, questions
    )


def _plot(studies: dict[str, Study], path: Path) -> None:
    panels = {
        f"{name}: {trait}" if len(studies) > 1 else trait: findings
        for name, study in studies.items()
        for trait, findings in study.traits.items()
    }
    if not panels:
        raise ManyviewsError("--plot draws the groups of a trait of annotators: name one with --by.")
    if len(studies) > 1 and len(panels) > _MOST_PANELS:
        raise ManyviewsError(
            f"--plot draws up to {_MOST_PANELS} panels, one per question and trait. Pick some with "
            "--question."
        )
    plot_rates(panels, path)


@checks_keywords(ignored=Config.model_fields)
def groups(
    data: TableSource | None = None,
    *,
    config: str | Path | None = None,
    tables: str | Path | None = None,
    plot: str | Path | None = None,
    # Reading the annotations
    by: Names | None = None,
    positive: Label | Sequence[Label] | None = None,
    text_column: str | None = None,
    context_column: str | None = None,
    id_column: str | None = None,
    label_column: Names | None = None,
    label_separator: str | None = None,
    questions: Names | None = None,
    per_question: SettingsByQuestion | None = None,
    annotator_column: str | None = None,
    label_columns: Names | None = None,
    count_columns: Names | None = None,
    judgements: str | None = None,
    no_context: bool | None = None,
    clean: bool | None = None,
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
    # The analysis
    preset: Preset | None = None,
    scale: Scale | None = None,
    seed: int | None = None,
) -> GroupStudy | GroupStudies:
    """Test whether groups of annotators differ, from their labels alone.

    The arguments that are not listed below are keys of a config file, which docs/training.md describes.
    One that is None is left to `config`, then to the preset, then to its default. Keys that only training
    reads are ignored.

    Args:
        data: Annotations: a file, folder, glob, s3:// or hf:// location, a list of those, or a Polars or
            pandas frame.
        config: A TOML file of settings, which the other arguments override.
        tables: A folder for groups.csv, contrasts.csv, posts.csv and annotators.csv.
        plot: Where to draw the groups' rates, as .png, .svg or .pdf.

    Returns:
        What `manyviews groups --json` prints, such as `traits["gender"].p_value`. With several questions,
        `questions[name]` has that for each.

    Raises:
        ManyviewsError: A setting is unknown or wrong, or the data is unusable or names no annotators.
    """
    passed = select_arguments(locals(), Config.model_fields)
    if tables is not None:
        check_folder(Path(tables))
    if plot is not None:
        picture_kind(Path(plot))
    location, table = split_data(data)
    settings = make_config(given_settings(config, passed | {"data": location}))
    annotations = read_questions(settings, table=table)
    studies = {
        each.spec.name: _study(each, settings, len(annotations.questions)) for each in annotations.questions
    }
    for name in sorted(annotations.questions[0].personal):
        log.warning("%s is not tested, since it names individuals", name)
    if plot is not None:
        _plot(studies, Path(plot))
    if tables is not None:
        write_tables(studies, Path(tables))
    results = {name: study.result() for name, study in studies.items()}
    if len(results) + len(annotations.left_out) == 1:
        return results.popitem()[1]
    return GroupStudies(questions=results, left_out_questions=annotations.left_out)
