"""The bundle format: manifest.json and reference.json. docs/bundle.md is its specification."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from manyviews_score.arrays import Array
from manyviews_score.format.labels import Label, label_key, named_absence
from manyviews_score.format.records import PerQuestion, Record, omitted_if_empty
from manyviews_score.options import LABEL_COLUMN, Precision, Rule

MANIFEST_FILE = "manifest.json"
TOKENIZER_FILE = "tokenizer.json"
REFERENCE_FILE = "reference.json"
MAX_PERSPECTIVES = 5000
MAX_CLASSES = 100
MAX_QUESTIONS = 200

Positive = Annotated[float, Field(gt=0)]


class Limits(NamedTuple):
    mean_error: float
    worst_error: float
    equal_labels: float
    batch_error: float


LIMITS: dict[Precision, Limits] = {
    "fp32": Limits(1e-4, 1e-4, 1.0, 1e-5),
    "fp16": Limits(0.002, 0.02, 0.995, 0.005),
    "int8": Limits(0.01, 0.06, 0.98, 0.005),
}


class Substitution(Record):
    pattern: str
    replacement: str | None = Field(description="$1 is the first group. Null decodes an HTML entity")


class Normalisation(Record):
    normal_form: Literal["NFKC"]


CleaningStep = Substitution | Normalisation


class Cutting(Record):
    """How a long text is cut into passages that overlap."""

    most_chars: int = Field(gt=0, le=1_000_000, description="Takes the place of max_chars for the text")
    whole_tokens: int = Field(gt=0, description="A text of up to so many tokens is one passage")
    passage_tokens: int = Field(gt=0)
    stride: int = Field(gt=0, description="Tokens from one passage's start to the next one's")


class Combination(Record):
    """How the passages' probabilities become the post's."""

    method: Literal["max", "mean"]
    penalty: float = Field(ge=0, description="Log odds that `max` takes off, times ln(passages)")


class Preprocessing(Record):
    """A sequence is start_ids, text, end_ids, then context_start_ids, context, context_end_ids."""

    cleaning: list[CleaningStep] = Field(description="Applied in order, to the text and to the context")
    max_chars: int = Field(gt=0, le=1_000_000)
    max_tokens: int = Field(gt=0, le=8192)
    context_tokens: int = Field(ge=0, description="0 when the model does not read context")
    start_ids: list[int]
    end_ids: list[int]
    context_start_ids: list[int]
    context_end_ids: list[int]
    context_type_id: Literal[0, 1] = Field(description="The token type that the graphs give the context")
    pad_id: int
    split_words: bool = Field(description="Whether tokenising word by word gives the same ids")
    cutting: Cutting | None = Field(None, description="Null where only the start of a long text is read")

    @property
    def text_room(self) -> int:
        """The most tokens of text in one sequence."""
        return self.max_tokens - len(self.start_ids + self.end_ids)

    @property
    def chars_read(self) -> int:
        """The most characters of a cleaned text."""
        return self.cutting.most_chars if self.cutting else self.max_chars

    @property
    def reads_context(self) -> bool:
        return self.context_tokens > 0


class Perspective(Record):
    trait: str
    value: str
    annotators: int | None = Field(description="Null when the data did not identify annotators")
    posts: int = Field(description="Training posts that it labelled")
    label_counts: list[int] = Field(
        description="Its members' votes per label, or its majorities' if it learnt those"
    )

    @property
    def name(self) -> str:
        return f"{self.trait}_{self.value}"


def default_usual_label(labels: Sequence[Label], perspectives: Sequence[Perspective]) -> int:
    """The index of the label that flags nothing: the negative of two, one named so, or else the commonest."""
    if len(labels) == 2:
        return 0
    if (named := named_absence(list(map(label_key, labels)))) is not None:
        return named
    return int(np.sum([perspective.label_counts for perspective in perspectives], axis=0).argmax())


class Decision(Record):
    """Everything that turns the perspectives' probabilities into one label."""

    points: list[list[Positive]] = Field(description="Each perspective's decision point, per label")
    confidence_scales: list[Positive]
    slope: float = Field(description="Platt calibrator of the summed confidences")
    bias: list[float]
    point: list[Positive] = Field(description="Decision point of the calibrated sum")
    stacking_weights: list[float]
    stacking_bias: list[float]
    ordinal: bool = Field(default=False, description="Whether the labels are ratings, in rising order")

    @property
    def threshold(self) -> float | None:
        return self.point[1] if len(self.point) == 2 else None


class Quality(Record):
    posts: int
    macro_f1: float
    auc: float | None
    brier: float
    calibration_error: float
    absolute_error: float | None = Field(None, description="Mean, in the ratings' units, on an ordinal scale")


class Baseline(Record):
    """What the model said of held-out training posts, for a job to compare itself with."""

    unfamiliar_share: float
    label_shares: dict[Rule, list[float]] = Field(description="Per label, of the familiar posts")
    mean_probability: list[float] = Field(description="Per label, of the familiar posts")


class Errors(Record):
    """A graph against the model that it was made from."""

    posts: int
    mean_error: float
    worst_error: float
    equal_labels: float
    batch_error: float


class QuestionVariant(Record):
    """What one precision has for each question."""

    decision: Decision


class Variant(PerQuestion):
    """One precision's graphs."""

    graph: str = Field(description="Token ids to probabilities and labels")
    encoders: list[str]
    heads: str
    calibrators: str
    passages: str | None = Field(None, description="One post's passages to its probabilities and label")
    weights: list[str]
    questions: Sequence[QuestionVariant]
    errors: Errors | None = Field(description="Null when the exporting machine could not run the graph")


class Provenance(Record):
    manyviews_version: str
    model: str
    encoder: str
    layers: int
    with_token_table: bool = omitted_if_empty(False, "Whether a token table stands beside those layers")
    flops_per_token: int = Field(gt=0)
    seed: int
    source: str
    licence: str | None
    example: bool = Field(description="Whether the data was the bundled example")
    source_id: str = Field(description="Digest of each location of the training data, joined by +")


class QuestionIdentity(Record):
    """What the annotators labelled."""

    name: str = Field(description="As a tool's export names it, or else the columns of labels or counts")
    id: str = Field(description="Digest of those names")
    listed_in: str | None = omitted_if_empty(description="The column whose cells list `name` among labels")


def from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Fills in the fields that format 1 lacks: no cleaning and no check for unfamiliar posts."""
    preprocessing = {"cleaning": [], "context_type_id": 1} | fields["preprocessing"]
    absent: dict[str, Any] = {
        "beats_chance": None,
        "languages": {},
        "strangeness_limit": None,
        "baseline": None,
    }
    perspectives = [{"posts": sum(each["label_counts"])} | each for each in fields["perspectives"]]
    return absent | fields | {"preprocessing": preprocessing, "perspectives": perspectives}


class QuestionDescription(Record):
    """What a run and its bundle both say about one question."""

    question: QuestionIdentity | None = Field(None, description="Null in a bundle of format 1 or 2")
    labels: list[Label] = Field(min_length=2, max_length=MAX_CLASSES, description="Of two, positive last")
    usual_label: int = Field(0, ge=0, description="The index of the label that flags nothing")
    merged_labels: list[list[Label]] | None = Field(None, description="The data's labels behind each label")
    perspectives: list[Perspective] = Field(min_length=1, max_length=MAX_PERSPECTIVES)
    quality: Quality = Field(description="The default rule on posts held out of fitting")
    beats_chance: bool | None = Field(description="Whether that quality is more than luck; null if untested")
    baseline: Baseline | None
    combination: Combination | None = Field(None, description="Null where no text is cut into passages")

    @property
    def name(self) -> str:
        return self.question.name if self.question else LABEL_COLUMN

    @property
    def ratings(self) -> Array:
        """The labels as numbers, where they are ordinal."""
        return np.array(self.labels, np.float32)

    @property
    def shape(self) -> tuple[int, int]:
        """Of one post's probabilities."""
        return len(self.perspectives), len(self.labels)


class Description(PerQuestion):
    """What a run and its bundle both say about the model."""

    format_version: int
    questions: Sequence[QuestionDescription] = Field(min_length=1, max_length=MAX_QUESTIONS)
    left_out_questions: dict[str, str] = omitted_if_empty({}, "Why training left out a question, by name")
    preprocessing: Preprocessing
    default_rule: Rule = "sum-confidence"
    languages: dict[str, float] = Field(description="Each main language's share of the training posts")
    strangeness_limit: float | None = Field(description="Above it a post is unfamiliar; null if unchecked")
    provenance: Provenance
    files: dict[str, str] = Field(description="SHA-256 of every other file, by relative path")

    @property
    def has_several_questions(self) -> bool:
        return len(self.questions) > 1

    @property
    def scores_per_post(self) -> int:
        return sum(math.prod(question.shape) for question in self.questions)

    @model_validator(mode="before")
    @classmethod
    def _in_todays_format(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "usual_label" in fields or "questions" in fields:
            return fields
        fields = from_format_1(fields) if fields.get("format_version") == 1 else fields
        perspectives = [Perspective.model_validate(each) for each in fields["perspectives"]]
        return fields | {"usual_label": default_usual_label(fields["labels"], perspectives)}


def _fits(decision: Decision, question: QuestionDescription) -> bool:
    perspectives, labels = question.shape
    by_perspective = (decision.points, decision.confidence_scales, decision.stacking_weights)
    by_label = (*decision.points, decision.bias, decision.point, decision.stacking_bias)
    return all(len(part) == perspectives for part in by_perspective) and all(
        len(part) == labels for part in by_label
    )


class Manifest(Description):
    kind: Literal["manyviews-bundle"] = "manyviews-bundle"
    id: str = Field(description="Digest of the rest of the manifest")
    run_id: str
    rules: list[Rule]
    precisions: dict[Precision, Variant] = Field(min_length=1)
    left_out: dict[Precision, str] = Field(description="Why a precision has no graph")

    def decisions(self, precision: Precision) -> list[Decision]:
        """One for each question."""
        return [each.decision for each in self.precisions[precision].questions]

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        if any(question.usual_label >= len(question.labels) for question in self.questions):
            raise ValueError("usual_label is not the index of a label")
        for precision in self.precisions:
            decisions = self.decisions(precision)
            if len(decisions) != len(self.questions) or not all(map(_fits, decisions, self.questions)):
                raise ValueError(f"the {precision} decision does not fit the perspectives and labels")
        return self


class ExpectedAnswer(Record):
    probabilities: list[list[float]] = Field(description="Per perspective and label")
    probability: list[float] = Field(description="Per label")
    label: int = Field(description="Index into the question's labels, under the default rule")


class Expected(PerQuestion):
    questions: Sequence[ExpectedAnswer]


class ReferenceCase(Record):
    text: str
    context: str | None
    input_ids: list[int]
    strangeness: float | None = None
    expected: dict[Precision, Expected]


class LongCase(Record):
    text: str
    context: str | None
    passages: list[list[int]] = Field(description="Each passage's input_ids")
    strangeness: float | None
    expected: dict[Precision, Expected]


class Reference(Record):
    cases: list[ReferenceCase] = Field(min_length=1)
    long_cases: list[LongCase] = []  # noqa: RUF012
    empty_texts: list[str] = []  # noqa: RUF012
