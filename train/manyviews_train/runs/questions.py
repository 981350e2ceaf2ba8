"""What a model's annotators were asked, and whether two models answer the same."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from manyviews_score.errors import listing
from manyviews_score.folders import digest
from manyviews_score.format.labels import label_key
from manyviews_score.format.manifest import QuestionDescription, QuestionIdentity
from manyviews_score.names import name_key, tidy
from manyviews_train.data.labels import Labels


def _question(layout: str, name: str, columns: Sequence[str]) -> QuestionIdentity:
    return QuestionIdentity(name=tidy(name), id=digest([layout, sorted(set(map(name_key, columns)))]))


def question_of(config: Mapping[str, Any]) -> QuestionIdentity:
    """The sole question that a config reads. An older run's config lacks some keys."""
    if names := config.get("label_columns"):
        # These columns may be named after annotators, so only their digest is kept.
        return _question("label_columns", "a column per annotator", names)
    if names := config.get("count_columns"):
        return _question("count_columns", ", ".join(sorted(names)), names)
    name = ".".join(filter(None, [config.get("judgements"), config["label_column"]]))
    # An older run may name an export's question by its column in Mechanical Turk or Argilla.
    return _question("label_column", name, [name.removeprefix("Answer.").removesuffix(".responses")])


def named_question(name: str, listed_in: str | None = None) -> QuestionIdentity:
    """One that is known by its name alone, as each of several is."""
    return _question("label_column", name, [name]).model_copy(update={"listed_in": listed_in})


_DEFAULT = question_of({"label_column": "label"})


class Subject(NamedTuple):
    """A question and its classes."""

    question: QuestionIdentity | None
    labels: Labels
    from_export: bool

    @classmethod
    def of(cls, described: QuestionDescription) -> Self:
        from_export = getattr(described, "question_from_export", False)  # only a run records it
        return cls(described.question, Labels(described.labels, described.merged_labels), from_export)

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


def first_difference(old: Sequence[Subject], new: Sequence[Subject]) -> str | None:
    """Why the new questions cannot stand in for the old, if they cannot. Adding to several is harmless."""
    if len(old) == len(new) == 1:
        return old[0].difference(new[0])
    was, now = ({each.question.name if each.question else "": each for each in side} for side in (old, new))
    if len(old) == 1 or len(new) == 1:
        return f"it has {len(old)} question(s), and this has {len(new)}, so its columns have other names"
    if lost := [name for name in was if name not in now]:
        return f"this one lacks {listing(lost)}"
    changes = (f"for {name!r}, {change}" for name in was if (change := was[name].difference(now[name])))
    return next(changes, None)
