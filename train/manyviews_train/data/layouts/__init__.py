"""Layouts of annotations. Each gives a row per judgement, or None if the table is not of its kind.

A layout whose export names its questions returns `Answers`, so that the model can record those names.
"""

from collections.abc import Callable

import polars as pl

from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.argilla import argilla
from manyviews_train.data.layouts.base import Answers
from manyviews_train.data.layouts.label_studio import label_studio
from manyviews_train.data.layouts.lewidi import lewidi
from manyviews_train.data.layouts.lists import judgement_lists
from manyviews_train.data.layouts.mturk import mturk
from manyviews_train.data.layouts.prodigy import prodigy
from manyviews_train.data.layouts.wide import column_per_annotator, vote_counts

LAYOUTS: list[Callable[[pl.DataFrame, DataConfig], Answers | pl.DataFrame | None]] = [
    column_per_annotator,
    label_studio,
    mturk,
    prodigy,
    argilla,
    lewidi,
    judgement_lists,
    vote_counts,
]


def to_long_format(table: pl.DataFrame, config: DataConfig) -> Answers:
    """Converts a table by the first layout that recognises it. Any other is taken to be long already."""
    for layout in LAYOUTS:
        converted = layout(table, config)
        if converted is not None:
            return converted if isinstance(converted, Answers) else Answers(converted)
    return Answers(table)
