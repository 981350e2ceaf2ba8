"""`manyviews groups`: do these groups of annotators differ?"""

from pathlib import Path
from typing import Any

from manyviews_score.charts import picture_kind
from manyviews_score.errors import ManyviewsError, log
from manyviews_train.config import given_settings, make_config, split_data
from manyviews_train.data.annotations import read_annotations
from manyviews_train.people.output.plot import plot_rates
from manyviews_train.people.output.tables import check_folder, write_tables
from manyviews_train.people.results import GroupStudy
from manyviews_train.people.study import Study


def groups(
    data: Any = None,
    *,
    config: str | Path | None = None,
    tables: str | Path | None = None,
    plot: str | Path | None = None,
    **settings: Any,
) -> GroupStudy:
    """Test whether groups of annotators differ, from their labels alone.

    Args:
        data: Annotations: a file, folder, glob, s3:// or hf:// location, a list of those, or a Polars or
            pandas frame.
        config: A TOML file of settings, which the other arguments override.
        tables: A folder for groups.csv, contrasts.csv, posts.csv and annotators.csv.
        plot: Where to draw the groups' rates, as .png, .svg or .pdf.
        **settings: A config file's keys for reading annotations, such as `by=["gender"]`, and `seed`.

    Returns:
        What `manyviews groups --json` prints, such as `traits["gender"].p_value`.

    Raises:
        ManyviewsError: A setting is unknown or wrong, or the data is unusable or names no annotators.
    """
    if tables is not None:
        check_folder(Path(tables))
    if plot is not None:
        picture_kind(Path(plot))
    location, table = split_data(data)
    given = make_config(given_settings(config, {"data": location, **settings}))
    annotations = read_annotations(given, table=table)
    if not annotations.judgements["annotator"].count():
        raise ManyviewsError(
            "Groups are compared over their annotators: name that column with --annotator-column."
        )
    if given.scale == "ordinal" and any(isinstance(name, str) for name in annotations.labels.names):
        raise ManyviewsError("--scale ordinal needs labels that are numbers.")
    for name in sorted(annotations.personal):
        log.warning("%s is not tested, since it names individuals", name)
    study = Study(annotations, given.scale != "nominal" and annotations.labels.may_be_ratings, given.seed)
    if plot is not None:
        if not study.traits:
            raise ManyviewsError("--plot draws the groups of a trait of annotators: name one with --by.")
        plot_rates(study.traits, Path(plot))
    if tables is not None:
        write_tables(study, Path(tables))
    return study.result()
