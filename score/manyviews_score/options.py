"""Names and options shared by the command line and the library. Light, so that --help is quick."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from manyviews_score.errors import ManyviewsError, listing

T = TypeVar("T")
Precision = Literal["fp32", "int8", "fp16"]
PrecisionChoice = Literal["auto", "fp32", "fp16", "int8"]
Rule = Literal["sum-confidence", "max-confidence", "majority", "stacking"]

FileFormat = Literal["parquet", "csv", "tsv", "jsonl", "json", "arrow", "xlsx"]

STANDARD_STREAM = "-"
SAMPLE_WEIGHT = "sample_weight"  # the column that `sample` adds
FEWEST_ANNOTATORS = 3  # in a group that figures are given for
DEFAULT_BUNDLE = Path("artifacts/bundle")


def is_location(given: object) -> bool:
    """One location or a list of them, as opposed to a frame."""
    several = given if isinstance(given, list | tuple) else [given]
    return all(isinstance(each, str | Path) for each in several)


def check_choice(what: str, value: object, choices: object) -> None:
    if value not in get_args(choices):
        raise ManyviewsError(f"Unknown {what} {value!r}. Choose from {listing(get_args(choices))}.")


def take_options(kind: type[T], settings: dict[str, Any]) -> T:
    """Move the settings that are fields of this dataclass out of the dictionary, and into one."""
    names = settings.keys() & kind.__annotations__.keys()
    return kind(**{name: settings.pop(name) for name in names})


@dataclass(frozen=True)
class TableFormat:
    """How to read a table, where its name and content do not tell."""

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    skip_rows: int = 0
    quoting: bool = True
    escape: str | None = None
    multiline: bool = False
    sheet: str | None = None
    format: FileFormat | None = None

    def __post_init__(self) -> None:
        if self.format is not None:
            check_choice("format", self.format, FileFormat)

    def for_second_table(self) -> "TableFormat":
        """It is likely saved as the first is, but has a name and sheets of its own."""
        return replace(self, format=None, sheet=None)


def table_format(settings: dict[str, Any]) -> TableFormat:
    """From the last of a call's settings."""
    form = take_options(TableFormat, settings)
    if settings:
        raise ManyviewsError(f"Unknown setting {next(iter(settings))!r}.")
    return form


@dataclass(frozen=True)
class PostColumns:
    """Where a table keeps its posts."""

    text: str = "text"
    context: str = "context"
    no_context: bool = False


@dataclass(frozen=True)
class ScorerOptions:
    """The options of Scorer, which documents them."""

    device: str = "auto"
    precision: PrecisionChoice = "auto"
    aggregation: Rule | None = None
    perspectives: Sequence[str] | None = None
    threshold: float | None = None
    deduplicate: bool = True

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, PrecisionChoice)
        if self.aggregation is not None:
            check_choice("aggregation", self.aggregation, Rule)


@dataclass(frozen=True)
class JobOptions:
    bundle: str | Path = DEFAULT_BUNDLE
    scorer: ScorerOptions = ScorerOptions()
    columns: PostColumns = PostColumns()
    form: TableFormat = TableFormat()
    keep: Sequence[str] = ()
    prefix: str = ""
    where: str | None = None
    escape_formulas: bool = True
    overwrite: bool = False
    prune: bool = False
    prune_most: bool = False
    skip_bad_files: bool = False
    engine: Literal["local", "ray"] = "local"
    ray_address: str | None = None
