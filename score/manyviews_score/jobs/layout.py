"""Which columns a job reads, and which rows and columns it writes."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from manyviews_score.format.manifest import Description
from manyviews_score.io.arrow_types import to_polars
from manyviews_score.io.columns import check_no_clash, find_column, post_columns, posts_frame, require_column
from manyviews_score.io.gaps import MissingFields
from manyviews_score.io.nested import with_pieces_joined
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import SourceFile
from manyviews_score.io.tables import TableFile
from manyviews_score.io.where import column_names, matching_rows, parse
from manyviews_score.options import JobOptions
from manyviews_score.runtime.evidence import EVIDENCE_TYPE, evidence_as_json


def _operand(window: pa.Table, name: str) -> pl.Series:
    """A column for --where. An all-null one gets the null type, since its declared type is arbitrary."""
    column = to_polars(window.select([name])).to_series()
    is_blank = 0 < len(column) == column.null_count() and not column.dtype.is_nested()
    return pl.repeat(None, len(column), eager=True) if is_blank else column


class Layout:
    def __init__(self, options: JobOptions, model: Description, scores: Sequence[str]) -> None:
        self._options, self._reads_context = options, model.preprocessing.reads_context
        self._where = None if options.where is None else parse(options.where)
        self._where_columns = [] if self._where is None else column_names(self._where)
        columns = options.columns
        context = [columns.context] if self._reads_context and not columns.no_context else []
        kept = [*options.keep, *self._where_columns]
        self._needs = Needs(columns.text, context, kept, keeps_all=not options.keep)
        added = [options.prefix + name for name in scores]
        where_inputs = [name for name in self._where_columns if not find_column(added, name)]
        self._named = [columns.text, *context, *options.keep, *where_inputs]

    def table(self, file: SourceFile) -> TableFile:
        return TableFile(file, self._options.form, self._needs)

    def missing_fields(self, table: TableFile) -> MissingFields:
        return MissingFields(table, self._named)

    def posts(self, table: TableFile, window: pa.Table) -> pl.DataFrame:
        if not window.num_columns:  # an empty file has no header
            return posts_frame([pl.Series(dtype=pl.String)])
        names = post_columns(table.known_columns(window), self._options.columns, self._reads_context)
        return posts_frame(to_polars(with_pieces_joined(window.select([name]))).to_series() for name in names)

    def _kept(self, table: TableFile, window: pa.Table) -> pa.Table:
        keep = self._options.keep
        if not window.num_columns:
            return pa.table(
                {name: pa.array([], pa.string()) for name in keep or [self._options.columns.text]}
            )
        if not keep:
            return window.select([name for name in window.column_names if name in table.reader.columns])
        columns = table.known_columns(window)
        found = [require_column(columns, name, "Check --keep.") for name in keep]
        return window.select(list(dict.fromkeys(found)))

    def _matches(self, table: TableFile, window: pa.Table, scores: pl.DataFrame, where: pl.Expr) -> pa.Array:
        columns = [*scores.columns, *table.known_columns(window)]
        operands = {}
        for name in self._where_columns:
            column = find_column(scores.columns, name) or require_column(columns, name, "Check --where.")
            operands[name] = scores[column] if column in scores else _operand(window, column)
        # A condition without columns still needs a frame with the right number of rows.
        return matching_rows(where, pl.DataFrame(operands or scores)).to_arrow()

    def result(self, table: TableFile, window: pa.Table, scores: pl.DataFrame, kind: str) -> pa.Table:
        """The window's kept columns, then its scores, to be written in the format `kind`."""
        written = scores
        if self._options.scorer.explain and kind in ("csv", "tsv"):
            written = scores.with_columns(
                evidence_as_json(each) for each in scores if each.dtype == EVIDENCE_TYPE
            )
        scores, written = (
            each.rename(lambda name: self._options.prefix + name) for each in (scores, written)
        )
        kept, added = self._kept(table, window), written.to_arrow()
        check_no_clash(kept.column_names, scores.columns)
        joined = pa.table([*kept.columns, *added.columns], schema=pa.schema([*kept.schema, *added.schema]))
        if self._where is None or not window.num_columns:
            return joined
        return joined.filter(self._matches(table, window, scores, self._where))
