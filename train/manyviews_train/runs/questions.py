"""What a model's annotators were asked, and whether two models answer the same."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from manyviews_score.errors import listing
from manyviews_score.folders import digest
from manyviews_score.format.labels import label_key
from manyviews_score.format.manifest import Description, QuestionIdentity
from manyviews_score.names import name_key, tidy
from manyviews_train.data.labels import Labels


def _question(layout: str, name: str, columns: Sequence[str]) -> QuestionIdentity:
    return QuestionIdentity(name=tidy(name), id=digest([layout, sorted(set(map(name_key, columns)))]))


def question_of(config: Mapping[str, Any], export_question: str | None = None) -> QuestionIdentity:
    """The one that a tool's export names, or else from a config. An older run's config lacks some keys."""
    if export_question:
        return _question("label_column", export_question, [export_question])
    if names := config.get("label_columns"):
        # These columns may be named after annotators, so only their digest is kept.
        return _question("label_columns", "a column per annotator", names)
    if names := config.get("count_columns"):
        return _question("count_columns", ", ".join(sorted(names)), names)
    name = ".".join(filter(None, [config.get("judgements"), config["label_column"]]))
    # An older run may name an export's question by its column in Mechanical Turk or Argilla.
    return _question("label_column", name, [name.removeprefix("Answer.").removesuffix(".responses")])


_DEFAULT = question_of({"label_column": "label"})


class Subject(NamedTuple):
    """A question and its classes."""

    question: QuestionIdentity | None
    labels: Labels
    from_export: bool

    @classmethod
    def of(cls, model: Description) -> Self:
        from_export = getattr(model, "question_from_export", False)  # only a run records it
        return cls(model.question, Labels(model.labels, model.merged_labels), from_export)

    def _question_beside(self, other: Self) -> QuestionIdentity | None:
        """Beside an export's question, the default "label" is unknown.

        Runs of 0.3.0 say it of an export's sole question, and so does a plain table that an export joins.
        """
        is_default = self.question and self.question.id == _DEFAULT.id and not self.from_export
        return None if is_default and other.from_export else self.question

    @property
    def _classes(self) -> list[str] | set[str]:
        """Of merged labels only the positive ones count, since the negative class is all the rest."""
        names, merged = self.labels
        return set(map(label_key, merged[-1])) if merged else list(map(label_key, names))

    def difference(self, new: Self) -> str | None:
        """In words, or None if there is none. An unknown question is judged by its classes alone."""
        was, now = self._question_beside(new), new._question_beside(self)
        if was and now and was.id != now.id:
            if was.name == now.name:
                return "its labels came from other columns"
            return f"its labels came from {was.name!r}, and these from {now.name!r}"
        if self._classes != new._classes:
            before, after = (listing(each.labels.merged or each.labels.names) for each in (self, new))
            return f"its labels are {before}, and these are {after}; of two, the positive one is last"
        return None
