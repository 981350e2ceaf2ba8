"""The settings that say where the annotations are and how to read them."""

from typing import Self

from pydantic import model_validator

from manyviews_score.format.cleaning import CLEANING
from manyviews_score.format.labels import Label
from manyviews_score.format.manifest import CleaningStep
from manyviews_score.format.records import Record
from manyviews_score.names import MISSING_WORDS
from manyviews_score.options import LABEL_COLUMN, PostColumns, TableFormat, options_from

PLACEHOLDERS = (
    "", "-", "?", "#n/a", "n/a", "na", "nan", "null", "missing", "unknown", "not specified", "no answer",
    "data expired", "consent revoked", "prefer not to say", "prefer not to answer", "rather not say",
)  # fmt: skip


class DataConfig(Record, TableFormat):  # type: ignore[misc]  # mypy cannot see that a Record is frozen
    """Where the annotations are and how to read them. It inherits the options for reading a table."""

    data: str | list[str]
    by: list[str] = []  # noqa: RUF012
    text_column: str = PostColumns.text
    context_column: str | None = None
    id_column: str | None = None
    label_column: str = LABEL_COLUMN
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
