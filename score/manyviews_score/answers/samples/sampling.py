"""`manyviews sample`: which posts to label next."""

from pathlib import Path

import polars as pl

from manyviews_score.answers.samples.drawing import Classes, Request, draw
from manyviews_score.answers.samples.earlier import named_sample, samples_beside
from manyviews_score.answers.samples.keys import KEY_SCHEMA, SAMPLE_KEY
from manyviews_score.answers.samples.lake import open_lake
from manyviews_score.answers.scored import Positive, Scored, positive_of_each
from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.io.columns import root_column
from manyviews_score.io.places import Place
from manyviews_score.io.sources import split_name
from manyviews_score.io.writers import SPREADSHEET_WRITERS, spreadsheet_bytes
from manyviews_score.options import (
    ID_COLUMN,
    LABEL_COLUMN,
    SAMPLE_WEIGHT,
    FileFormat,
    Names,
    PostColumns,
    TableFormat,
    TableSource,
    as_names,
    checks_keywords,
    options_from,
)

MAX_SIZE = 1_000_000


def _check_output(place: Place, overwrite: bool) -> str:
    _, kind, compression = split_name(place.name)
    if kind is None or kind not in SPREADSHEET_WRITERS or compression:
        raise ManyviewsError(f"Cannot write {place}: end its name in .{', .'.join(SPREADSHEET_WRITERS)}.")
    if place.stat() and not overwrite:
        raise ManyviewsError(
            f"{place} exists, and may hold labels. To add to it, name a new file in the same folder. "
            "Pass --overwrite to replace it."
        )
    return kind


def _class_columns(source: Scored, positive: Positive) -> list[list[str]]:
    stem = f"{source.prefix}probability"
    if source.classes and positive is None:
        return [[f"{stem}_{name}"] for name in source.classes]
    with source.naming_errors():
        return [[stem + suffix for suffix in source.suffixes(positive)]]


def _to_label(sources: list[Scored], positive: Positive) -> dict[str, Classes]:
    """Each question's classes, by the name of the column for its labels."""
    positives = positive_of_each(sources, positive)
    return {each.question or LABEL_COLUMN: _class_columns(each, own) for each, own in positives.items()}


@checks_keywords()
def sample(
    scored: TableSource,
    size: int,
    *,
    output: str | Path | None = None,
    earlier: TableSource | None = None,
    seed: int = 0,
    keep: Names = (),
    questions: Names | None = None,
    positive: Positive = None,
    overwrite: bool = False,
    id_column: str = ID_COLUMN,
    text_column: str = PostColumns.text,
    context_column: str = PostColumns.context,
    prefix: str = "",
    # Reading a table
    encoding: str = TableFormat.encoding,
    delimiter: str | None = TableFormat.delimiter,
    skip_rows: int = TableFormat.skip_rows,
    quoting: bool = TableFormat.quoting,
    escape: str | None = TableFormat.escape,
    multiline: bool = TableFormat.multiline,
    sheet: str | None = TableFormat.sheet,
    format: FileFormat | None = TableFormat.format,
) -> pl.DataFrame:
    """Draw posts to label, more often where the model is unsure. The scores are hidden from annotators.

    The arguments from `encoding` on say how to read a table, as docs/inputs.md describes.

    Args:
        scored: What `score` wrote: a file, folder, glob or s3:// location, a list of those, or a Polars or
            pandas frame.
        size: How many posts to draw.
        output: A .csv, .xlsx, .tsv, .jsonl or .parquet file to write them to.
        earlier: Samples to add to, as a location or a frame. By default, those in the output's folder.
        seed: The same one draws the same posts, given the same scores and earlier samples.
        keep: Other columns to copy.
        questions: Of several, those to draw for and to label. By default, all.
        positive: Of more than two classes, those whose share is wanted.
        overwrite: Replace the output if it exists.
        id_column: The scored posts' column of ids, which must not repeat.
        text_column: Their column of texts.
        context_column: Their column of contexts, if they have one.
        prefix: The one that `score` had.

    Returns:
        Each post's id, text and context as strings, an empty `label`, `sample_weight` and `sample_key`.
        With several questions, each has an empty column of its name in place of `label`.

    Raises:
        ManyviewsError: A setting is unknown or wrong, the posts are unusable, or the output exists.
    """
    form = options_from(TableFormat, locals())
    if not 1 <= size <= MAX_SIZE or seed < 0:
        raise ManyviewsError(f"--size is 1 to {MAX_SIZE:,}, and --seed is not negative.")
    place = None if output is None else Place.of(output)
    kind = place and _check_output(place, overwrite)
    source = Scored(scored, form, prefix)
    columns = {"id": id_column, "text": text_column}
    if context_column != PostColumns.context or root_column(source.columns, context_column):
        columns["context"] = context_column
    to_label = _to_label(source.asking(questions), positive)
    if clashing := to_label.keys() & {SAMPLE_WEIGHT, SAMPLE_KEY, *columns}:
        raise ManyviewsError(
            f"The question {listing(clashing)} is named like a column of the sample. Pick the others with "
            "--question."
        )
    reserved = {*to_label, SAMPLE_WEIGHT, SAMPLE_KEY, *columns}
    columns |= {name: name for name in as_names(keep) if name not in reserved}
    request = Request(size, seed, columns, to_label)

    if earlier is not None:
        samples = {"--earlier": named_sample(earlier, form)}
    else:
        samples = samples_beside(place) if place else {}
    keys = pl.concat([pl.DataFrame(schema=KEY_SCHEMA), *samples.values()])
    with open_lake(source, id_column, keys["post"]) as lake:
        if lake.read_without_id:
            raise ManyviewsError(
                f"{lake.read_without_id:,} post(s) have no {id_column!r}, so their labels could not be "
                "joined. Check --id-column."
            )
        in_lake = pl.col("post").is_in(lake.found["post"].implode())
        used = [name for name, sample_keys in samples.items() if len(sample_keys.filter(in_lake))]
        if used:
            where = f", in {listing(used)}" if earlier is None else ""
            log.info("Adding to %s posts that were drawn before%s", f"{len(lake.found):,}", where)
        drawn = draw(source, lake, keys, request)
    if len(drawn) < size:
        log.warning("There are only %d posts to draw from", len(drawn))
    if place and kind:
        place.write(spreadsheet_bytes(drawn, kind))
    return drawn
