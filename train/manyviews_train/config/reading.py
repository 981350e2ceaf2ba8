"""The settings that say where the annotations are and how to read them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from manyviews_score.format.cleaning import CLEANING
from manyviews_score.format.labels import Label
from manyviews_score.format.manifest import CleaningStep
from manyviews_score.format.records import Record
from manyviews_score.names import MISSING_WORDS, name_key
from manyviews_score.options import LABEL_COLUMN, PostColumns, TableFormat, as_names, options_from
from manyviews_train.options import Calibration, LearnFrom, Scale

PLACEHOLDERS = (
    "", "-", "?", "#n/a", "n/a", "na", "nan", "null", "missing", "unknown", "not specified", "no answer",
    "data expired", "consent revoked", "prefer not to say", "prefer not to answer", "rather not say",
)  # fmt: skip


Share = Annotated[float, Field(gt=0, lt=1)]


class QuestionSettings(Record):
    """The keys that one question may set for itself. None leaves a key to the whole config."""

    positive: Label | list[Label] | None = None
    missing_labels: list[str] | None = None
    label_separator: str | None = Field(default=None, min_length=1)
    scale: Scale | None = None
    learn_from: LearnFrom | None = None
    usual_label: Label | None = None
    long_posts: Literal["auto", "max", "mean"] | None = None  # all questions read the same passages
    calibration: Calibration | None = None
    target_precision: Share | None = None
    target_recall: Share | None = None


class DataConfig(Record, TableFormat):  # type: ignore[misc]  # mypy cannot see that a Record is frozen
    """Where the annotations are and how to read them. It inherits the options for reading a table."""

    data: str | list[str]
    by: list[str] = []  # noqa: RUF012
    text_column: str = PostColumns.text
    context_column: str | None = None
    id_column: str | None = None
    label_column: str | list[str] = LABEL_COLUMN
    label_separator: str | None = Field(None, min_length=1)
    questions: list[str] = []  # noqa: RUF012
    per_question: dict[str, QuestionSettings] = {}  # noqa: RUF012
    annotator_column: str | None = None
    label_columns: list[str] = []  # noqa: RUF012
    count_columns: list[str] = []  # noqa: RUF012
    judgements: str | None = None
    no_context: bool = PostColumns.no_context
    clean: bool = True
    positive: Label | list[Label] | None = None
    traits: str | None = None
    traits_key: str | None = None
    bins: dict[str, dict[str, float]] = {}  # noqa: RUF012
    missing_traits: list[str] = list(PLACEHOLDERS)  # noqa: RUF012
    missing_labels: list[str] = list(MISSING_WORDS)  # noqa: RUF012
    split_column: str | None = None

    @model_validator(mode="after")
    def _check_table_options(self) -> Self:
        TableFormat.__post_init__(self)  # pydantic inherits a dataclass's fields, but not its checks
        return self

    def for_question(self, name: str) -> Self:
        """With the keys that `per_question` sets for it."""
        tables = (each for key, each in self.per_question.items() if name_key(key) == name_key(name))
        keys = next(tables, QuestionSettings()).model_dump(exclude_none=True)
        targets = dict.fromkeys(["target_precision", "target_recall"])
        # A question's target replaces the general one, also if that is of the other kind.
        return self.model_copy(update=targets | keys if keys.keys() & targets else keys)

    def has_own_separator(self, column: str) -> bool:
        return any(
            name_key(key) == name_key(column) and each.label_separator
            for key, each in self.per_question.items()
        )

    @property
    def label_names(self) -> list[str]:
        """What --label-column names: columns, or the questions of a tool's export."""
        return as_names(self.label_column)

    @property
    def locations(self) -> list[str]:
        return [self.data] if isinstance(self.data, str) else self.data

    @property
    def data_name(self) -> str:
        return ", ".join(self.locations)

    @property
    def cleaning(self) -> list[CleaningStep]:
        return CLEANING if self.clean else []

    @property
    def form(self) -> TableFormat:
        return options_from(TableFormat, dict(self))
