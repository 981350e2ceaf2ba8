"""All that a model is fitted on: posts, the perspectives of those who judged them, and a question."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.format.labels import label_key
from manyviews_score.format.manifest import CleaningStep, Perspective, default_usual_label
from manyviews_train.config import Config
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


def usual_label_of(dataset: Dataset, config: Config) -> int:
    """The index of the label that flags nothing."""
    labels = dataset.question.labels
    if config.usual_label is None:
        return default_usual_label(labels, dataset.perspectives)
    if len(labels) == 2:
        raise ManyviewsError("--usual-label is for three or more labels. Of two, --positive settles it.")
    keys, key = list(map(label_key, labels)), label_key(config.usual_label)
    if key not in keys:
        raise ManyviewsError(
            f"--usual-label {config.usual_label} is not one of the labels {listing(labels)}."
        )
    return keys.index(key)
