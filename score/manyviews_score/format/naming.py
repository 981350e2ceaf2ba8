"""What a model's columns, tensors, questions and perspectives are called."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.format.manifest import Description, Perspective, QuestionDescription
from manyviews_score.names import name_key
from manyviews_score.options import Names, as_names


def numbered(stem: str, questions: int) -> list[str]:
    """The name of a tensor or file for each question. A sole question's has no number."""
    return [stem] if questions == 1 else [f"{stem}_{number}" for number in range(questions)]


def column_prefix(question: str, questions: int) -> str:
    """What a question's columns start with, in a model of so many questions."""
    return "" if questions == 1 else f"{question}_"


def label_suffixes(labels: Sequence[object]) -> dict[int, str]:
    """The labels that get a column, by index, and how its name ends. Of two, only the positive one does."""
    return {1: ""} if len(labels) == 2 else {index: f"_{label}" for index, label in enumerate(labels)}


def question_columns(labels: Sequence[object], perspectives: Sequence[str], ordinal: bool) -> list[str]:
    """One question's score columns, without their prefix."""
    stems = ["probability", *(f"p_{name}" for name in perspectives)]
    probabilities = [stem + suffix for stem in stems for suffix in label_suffixes(labels).values()]
    ratings = ["expected", *(f"expected_{name}" for name in perspectives)] if ordinal else []
    return ["prediction", *probabilities, *ratings, "disagreement"]


def choose_questions(
    names: Sequence[str], wanted: Names | None, left_out: Mapping[str, str] | None = None
) -> list[int]:
    """The places of the wanted questions among `names`, in rising order. By default, all."""
    keys = list(map(name_key, names))
    reasons = {name_key(name): reason for name, reason in (left_out or {}).items()}
    for name in as_names(wanted):
        if reason := reasons.get(name_key(name)):
            raise ManyviewsError(f"The question {name!r} was left out: {reason}.")
        if name_key(name) not in keys:
            raise ManyviewsError(f"There is no question {name!r}. The questions are {listing(names, 50)}.")
    return sorted({keys.index(name_key(name)) for name in as_names(wanted) or names})


def _choose_perspectives(question: QuestionDescription, wanted: Names | None, whose: str) -> list[int]:
    """A perspective is named as trait_value, or by its value or trait alone."""
    if not wanted:
        return list(range(len(question.perspectives)))
    chosen: set[int] = set()
    known_as = [set(map(name_key, (p.name, p.value, p.trait))) for p in question.perspectives]
    for name in as_names(wanted):
        matches = [index for index, keys in enumerate(known_as) if name_key(name) in keys]
        if not matches:
            names = listing(p.name for p in question.perspectives)
            raise ManyviewsError(f"{whose} has no perspective {name!r}. It has {names}.")
        chosen.update(matches)
    return sorted(chosen)


class QuestionSelection(NamedTuple):
    """One of a model's questions, with those of its perspectives that are to be used."""

    number: int  # its place in the model
    description: QuestionDescription
    chosen: list[int]  # the places of the perspectives
    prefix: str  # of its columns

    @property
    def chosen_perspectives(self) -> list[Perspective]:
        return [self.description.perspectives[index] for index in self.chosen]

    @property
    def perspectives(self) -> list[str]:
        return [perspective.name for perspective in self.chosen_perspectives]

    @property
    def has_all_perspectives(self) -> bool:
        return len(self.chosen) == len(self.description.perspectives)


def select(
    model: Description, questions: Names | None, perspectives: Names | None = None
) -> list[QuestionSelection]:
    """What `--question` and `--perspective` name. By default, everything."""
    names, selected = [question.name for question in model.questions], []
    for number in choose_questions(names, questions, model.left_out_questions):
        question = model.questions[number]
        whose = f"The question {question.name!r}" if model.has_several_questions else "The bundle"
        chosen = _choose_perspectives(question, perspectives, whose)
        selected.append(QuestionSelection(number, question, chosen, column_prefix(question.name, len(names))))
    return selected
