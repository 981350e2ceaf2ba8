"""What a model's annotators were asked, and whether two models answer the same."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from manyviews_score.errors import listing
from manyviews_score.folders import digest
from manyviews_score.format.labels import label_key
from manyviews_score.format.manifest import Description, Question
from manyviews_score.names import name_key, tidy
from manyviews_train.data.labels import Labels


def question_of(config: Mapping[str, Any]) -> Question:
    """From a config as a run stores it. An older run's lacks some keys."""
    if names := config.get("label_columns"):
        # These columns may be named after annotators, so only their digest is kept.
        layout, name = "label_columns", "a column per annotator"
    elif names := config.get("count_columns"):
        layout, name = "count_columns", ", ".join(sorted(names))
    else:
        names = [".".join(filter(None, [config.get("judgements"), config["label_column"]]))]
        layout, name = "label_column", names[0]
    return Question(name=tidy(name), id=digest([layout, sorted(set(map(name_key, names)))]))


class Task(NamedTuple):
    """A question and its classes."""

    question: Question | None
    labels: Labels

    @classmethod
    def of(cls, model: Description) -> Self:
        return cls(model.question, Labels(model.labels, model.merged_labels))

    @property
    def _classes(self) -> list[str] | set[str]:
        """Of merged labels only the positive ones count, since the negative class is all the rest."""
        names, merged = self.labels
        return set(map(label_key, merged[-1])) if merged else list(map(label_key, names))

    def difference(self, new: Self) -> str | None:
        """In words, or None if there is none. An unknown question is judged by its classes alone."""
        if self.question and new.question and self.question.id != new.question.id:
            if self.question.name == new.question.name:
                return "its labels came from other columns"
            return f"its labels came from {self.question.name!r}, and these from {new.question.name!r}"
        if self._classes != new._classes:
            before, after = (listing(each.labels.merged or each.labels.names) for each in (self, new))
            return f"its labels are {before}, and these are {after}; of two, the positive one is last"
        return None
