"""All that a model is fitted on: posts, the perspectives of those who judged them, and a question."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.format.manifest import CleaningStep, Perspective
from manyviews_train.data.question import Question


@dataclass(frozen=True)
class Dataset:
    posts: pl.DataFrame  # id, text, context
    cleaning: Sequence[CleaningStep]
    perspectives: list[Perspective]
    personal: Array  # (perspectives,): whether it is a single annotator's
    pseudonyms: dict[str, str]  # from a personal perspective's name to the annotator's id
    question: Question
    warnings: tuple[str, ...] = ()  # what was left out or could not be checked, for the command to log
