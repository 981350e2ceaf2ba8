"""`--where`: an SQL condition on rows whose numbers may be stored as text, as all of a CSV file's are.

Each comparison reads as numbers the fewest text columns that it needs to be well typed. That depends on the
expression and the schema alone, so a row's result does not depend on the rows beside it.
"""

import operator
import re
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

import polars as pl
import polars.selectors as cs

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.names import MISSING_WORDS

Operator = Callable[[Any, Any], Any]

_ORDERINGS = operator.lt, operator.le, operator.gt, operator.ge
_TYPES_OF_NULLS = (
    pl.String(),
    pl.Float64(),
    pl.Boolean(),
    pl.Datetime(),
    pl.List(pl.String),
    pl.List(pl.Int64),
)
# Quoted text and names come first, so that only a bare path such as user.age reaches the group.
_BARE_PATH = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w.])([^\W\d]\w*(?:\.[^\W\d]\w*)+)""")
_TRUTH_VALUES = {"true": "1", "false": "0"}
_FIRST_INEXACT_INTEGER = 2**53
_CAST_ADVICE = "CAST(name AS FLOAT) reads text as a number."


def parse(text: str) -> pl.Expr:
    """A dotted path becomes a name, as in other options, so that it is null in rows that lack it."""
    try:
        return pl.sql_expr(_BARE_PATH.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text))
    except pl.exceptions.PolarsError as error:
        raise ManyviewsError(f"--where is not an SQL expression: {error}") from error


def column_names(expression: pl.Expr) -> list[str]:
    return list(dict.fromkeys(expression.meta.root_names()))


def _operands(expression: pl.Expr) -> list[pl.Expr]:
    return expression.meta.pop()[::-1]


def _nodes(expression: pl.Expr) -> Iterator[pl.Expr]:
    yield expression
    for operand in _operands(expression):
        yield from _nodes(operand)


def _binary_operator(expression: pl.Expr, *operators: Operator) -> Operator | None:
    """Which of these is the expression's outermost operator."""
    operands = _operands(expression)
    if len(operands) != 2:
        return None
    return next((each for each in operators if expression.meta.eq(each(*operands))), None)


def _joins_text_columns(expression: pl.Expr, schema: pl.Schema, *operators: Operator) -> bool:
    return _binary_operator(expression, *operators) is not None and all(
        operand.meta.is_column() and schema[operand.meta.output_name()] == pl.String
        for operand in _operands(expression)
    )


def _treats_numbers_as_text(node: pl.Expr, blank: pl.DataFrame) -> bool:
    """Whether Polars would silently treat numbers as text at this node, instead of raising."""
    if _joins_text_columns(node, blank.schema, operator.add, *_ORDERINGS):
        return True
    types = [blank.select(operand).dtypes[0] for operand in _operands(node)]
    is_comparison = _binary_operator(node, operator.eq, operator.ne, *_ORDERINGS) is not None
    return pl.String in types and (pl.Decimal in types or (is_comparison and pl.Boolean in types))


def _is_well_typed(condition: pl.Expr, schema: dict[str, Any]) -> bool:
    blank = pl.DataFrame(schema=schema).clear(1)
    try:
        blank.select(condition)
        return not any(_treats_numbers_as_text(node, blank) for node in _nodes(condition))
    except pl.exceptions.PolarsError:
        return False


def _numeric_columns(condition: pl.Expr, rows: pl.DataFrame) -> tuple[str, ...]:
    """The fewest text columns that have to be numbers."""
    texts = [name for name in column_names(condition) if rows.schema[name] == pl.String]
    for count in range(len(texts) + 1):
        for names in combinations(texts, count):
            if _is_well_typed(condition, {**rows.schema, **dict.fromkeys(names, pl.Float64)}):
                return names
    rows.clear(1).select(condition)  # if Polars raises here, its error is the more specific
    raise ManyviewsError(f"--where mixes text and numbers in one comparison. {_CAST_ADVICE}")


def _without_placeholders(column: pl.Series) -> pl.Series:
    is_missing = column.str.strip_chars().str.to_lowercase().is_in(MISSING_WORDS)
    return column.set(is_missing.fill_null(False), None)


def _try_numbers(column: pl.Series) -> pl.Series:
    """Null where a cell is not a number."""
    cells = column.str.strip_chars().str.to_lowercase().replace(_TRUTH_VALUES)
    return cells.cast(pl.Float64, strict=False).fill_nan(None)


def _numbers(column: pl.Series) -> pl.Series:
    """Null where a cell is missing. Any other that is not a number is refused."""
    name, numbers = column.name, _try_numbers(column)
    if len(words := _without_placeholders(column.filter(numbers.is_null())).drop_nulls()):
        raise ManyviewsError(
            f"--where uses {name!r} as a number, and it holds {listing(words.head(1))}. To compare text, put "
            f"the value in single quotes. To pass over such rows, write TRY_CAST({name} AS FLOAT)."
        )
    large = column.filter(numbers.abs() >= _FIRST_INEXACT_INTEGER)
    if len(rounded := large.filter(large.str.contains(r"^\s*[+-]?\d+\s*$"))):
        raise ManyviewsError(
            f"--where uses {name!r} as a number, which would round {listing(rounded.head(1))}. To compare "
            f"text, put the value in single quotes. To compare integers, write CAST({name} AS BIGINT)."
        )
    return numbers


def _order_of_cells(ordering: Operator, left: pl.Series, right: pl.Series) -> pl.Series:
    """Compares two text columns: as numbers where both cells are, or else as text, which suits ISO dates."""
    first, second = _try_numbers(left), _try_numbers(right)
    rounded_alike = (first == second) & (first.abs() >= _FIRST_INEXACT_INTEGER)
    as_numbers: pl.Series = ordering(first, second).set(rounded_alike.fill_null(False), None)
    return as_numbers.fill_null(ordering(_without_placeholders(left), _without_placeholders(right)))


def _with_nulls_typed(condition: pl.Expr, rows: pl.DataFrame) -> pl.DataFrame:
    """Gives all-null columns the first type under which the condition is a valid boolean."""
    nulls = [name for name in column_names(condition) if rows.schema[name] == pl.Null]
    if not nulls:
        return rows
    for kind in _TYPES_OF_NULLS:
        typed = rows.cast(dict.fromkeys(nulls, kind))
        if not _is_well_typed(condition, typed.schema):
            continue
        if typed.clear(1).select(condition).dtypes == [pl.Boolean]:
            return typed
    return rows.cast(dict.fromkeys(nulls, pl.String))


def _comparison(condition: pl.Expr, rows: pl.DataFrame) -> pl.Series:
    rows = _with_nulls_typed(condition, rows)
    ordering = _binary_operator(condition, *_ORDERINGS)
    if ordering and _joins_text_columns(condition, rows.schema, ordering):
        return _order_of_cells(ordering, *(rows[each.meta.output_name()] for each in _operands(condition)))
    typed = rows.with_columns(_numbers(rows[name]) for name in _numeric_columns(condition, rows))
    if not condition.meta.is_row_separable(schema=typed.schema):
        raise ManyviewsError("--where looks at one row at a time, so it cannot use a total, mean or rank.")
    return typed.with_columns(condition.alias(""))[""]


def _evaluate(condition: pl.Expr, rows: pl.DataFrame) -> pl.Series:
    """Evaluates each comparison separately, so that a column may be text in one and a number in another."""
    operands = _operands(condition)
    if connective := _binary_operator(condition, operator.and_, operator.or_):
        return connective(_evaluate(operands[0], rows), _evaluate(operands[1], rows))
    if len(operands) == 1 and condition.meta.eq(~operands[0]):
        return ~_evaluate(operands[0], rows)
    if len(operands) == 1 and condition.meta.eq(operands[0].cast(pl.Boolean)):  # NOT casts its operand
        return _evaluate(operands[0], rows).cast(pl.Boolean)
    return _comparison(condition, rows)


def matching_rows(condition: pl.Expr, rows: pl.DataFrame) -> pl.Series:
    try:
        matches = _evaluate(condition, rows.with_columns(cs.categorical().cast(pl.String)))
    except pl.exceptions.PolarsError as error:
        raise ManyviewsError(f"--where failed: {str(error).splitlines()[0]}. {_CAST_ADVICE}") from error
    if matches.dtype != pl.Boolean:
        raise ManyviewsError(f"--where must be true or false for a row, and it gives {matches.dtype}.")
    return matches
