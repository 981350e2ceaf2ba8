"""All that a model is fitted on: posts, and the questions that annotators answered about them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from manyviews_score.format.manifest import CleaningStep
from manyviews_train.data.question import Question


@dataclass(frozen=True)
class Dataset:
    posts: pl.DataFrame  # id, text, context
    cleaning: Sequence[CleaningStep]
    questions: list[Question]
    pseudonyms: dict[str, str]  # from a personal perspective's name to the annotator's id
    left_out: dict[str, str] = field(default_factory=dict)  # why a question is not among those, by name
    warnings: tuple[str, ...] = ()  # what was left out or could not be checked, for the command to log

    @property
    def has_several_questions(self) -> bool:
        return len(self.questions) > 1

    @property
    def question(self) -> Question:
        """For work that takes one question."""
        (sole,) = self.questions
        return sole
