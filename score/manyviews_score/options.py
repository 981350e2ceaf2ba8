"""Names and options shared by the command line and the library. Light, so that --help is quick."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any, Literal, Protocol, get_args

from manyviews_score.errors import ManyviewsError, listing


class DataFrameLike(Protocol):
    """A Polars DataFrame or LazyFrame, or a pandas DataFrame. pandas need not be installed."""

    @property
    def columns(self) -> Any: ...

    def head(self, n: int = ...) -> Any: ...


Names = str | Sequence[str]  # one name, or several
TableSource = str | Path | Sequence[str | Path] | DataFrameLike
Precision = Literal["fp32", "int8", "fp16"]
PrecisionChoice = Literal["auto", "fp32", "fp16", "int8"]
Rule = Literal["sum-confidence", "max-confidence", "majority", "stacking"]

FileFormat = Literal["parquet", "csv", "tsv", "jsonl", "json", "arrow", "xlsx"]

STANDARD_STREAM = "-"
SAMPLE_WEIGHT = "sample_weight"  # the column that `sample` adds
ID_COLUMN, LABEL_COLUMN = "id", "label"
FEWEST_ANNOTATORS = 3  # figures for a smaller group would describe individuals
DEFAULT_BUNDLE = Path("artifacts/bundle")


def is_location(given: object) -> bool:
    """One location or a list of them, as opposed to a frame."""
    several = given if isinstance(given, list | tuple) else [given]
    return all(isinstance(each, str | Path) for each in several)


def as_names(given: Names | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def check_choice(what: str, value: object, choices: object) -> None:
    if value not in get_args(choices):
        raise ManyviewsError(f"Unknown {what} {value!r}. Choose from {listing(get_args(choices))}.")


def checks_keywords[**P, T](ignored: Collection[str] = ()) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Make a public function raise ManyviewsError, and not TypeError, for a keyword that it lacks.

    Of those keywords, any in `ignored` is dropped instead. So one dictionary of training's settings can be
    passed to every function, as one config file can.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        parameters = [name for name in signature(function).parameters if name != "self"]

        @wraps(function)
        def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
            for name in sorted(keywords.keys() - parameters):
                if name not in ignored:
                    raise ManyviewsError(
                        f"Unknown setting {name!r}. The settings are {', '.join(parameters)}."
                    )
                del keywords[name]
            return function(*arguments, **keywords)

        return checked

    return decorate


def select_arguments(arguments: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The arguments with these names, less any that is None, which means that it was not passed."""
    return {name: arguments[name] for name in names if arguments.get(name) is not None}


def field_names(options_type: type[Any]) -> list[str]:
    return [field.name for field in fields(options_type)]


def options_from[T](options_type: type[T], arguments: Mapping[str, Any]) -> T:
    """A dataclass of options, from the arguments that are named as its fields."""
    return options_type(**select_arguments(arguments, field_names(options_type)))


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
        if self.skip_rows < 0:
            raise ManyviewsError(f"skip_rows must be 0 or more, not {self.skip_rows}.")

    def for_second_table(self) -> "TableFormat":
        """For a side table, such as traits. It shares the CSV dialect, but not the format or sheet."""
        return replace(self, format=None, sheet=None)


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
    questions: Names | None = None
    perspectives: Names | None = None
    threshold: float | None = None
    explain: bool = False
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
