"""The score command."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any, Literal

from typer import Option

from manyviews.cli import options as shared
from manyviews_score.errors import ManyviewsError
from manyviews_score.names import printable
from manyviews_score.options import (
    DEFAULT_BUNDLE,
    STANDARD_STREAM,
    JobOptions,
    PostColumns,
    ScorerOptions,
    TableFormat,
    options_from,
)

_OUTPUT_HELP = "A .parquet, .jsonl, .csv or .arrow file, a folder for several inputs, s3:// or - for a pipe."


@shared.takes(shared.SCORER, shared.POSTS, shared.TABLE)
def score(
    locations: Annotated[
        list[str],
        Option("--input", help="Posts: a file, folder, glob, s3://, hf:// or - for a pipe. Repeatable."),
    ],
    bundle: shared.BundleOption = DEFAULT_BUNDLE,
    output: Annotated[str | None, Option(help=_OUTPUT_HELP)] = None,
    keep: Annotated[list[str] | None, Option(help="Copy only this input column. Repeatable.")] = None,
    prefix: Annotated[str, Option(help="Put this before the name of each score column.")] = "",
    where: Annotated[
        str | None, Option(help='Write only rows that match, as in "probability >= 0.8".')
    ] = None,
    escape_formulas: Annotated[
        bool, Option(help="In CSV, put ' before what a spreadsheet would run.")
    ] = True,
    explain: Annotated[
        bool, Option("--explain", help="Add `evidence`: the words that most raised a flagged post's score.")
    ] = False,
    deduplicate: Annotated[bool, Option(help="Score a post that repeats once.")] = True,
    engine: Annotated[Literal["local", "ray"], Option(help="Score in this process, or on Ray.")] = "local",
    ray_address: Annotated[
        str | None, Option(help="auto, or HOST:PORT. [default: start a local Ray]")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Score all of the input again, over its results.")
    ] = False,
    prune: Annotated[bool, Option("--prune", help="Delete the results whose input is gone.")] = False,
    prune_most: Annotated[
        bool, Option("--prune-most", help="As --prune, even for most of the output, or a lake that is gone.")
    ] = False,
    skip_bad_files: Annotated[bool, Option("--skip-bad-files", help="Name them, and still succeed.")] = False,
    json: shared.Json = False,
    **settings: Any,
) -> None:
    """Score posts with a bundle. The same command, run again, scores only what is new or unfinished."""
    from manyviews.cli.progress import progress_display
    from manyviews.cli.summaries import describe_job
    from manyviews_score.jobs.job import Job
    from manyviews_score.jobs.streams import score_stream

    column_settings = {name.removesuffix("_column"): settings.get(name) for name in shared.POSTS}
    options = JobOptions(
        bundle=bundle,
        scorer=options_from(ScorerOptions, settings | {"explain": explain, "deduplicate": deduplicate}),
        form=options_from(TableFormat, settings),
        columns=options_from(PostColumns, column_settings),
        keep=keep or (),
        prefix=prefix,
        where=where,
        escape_formulas=escape_formulas,
        overwrite=overwrite,
        prune=prune or prune_most,
        prune_most=prune_most,
        skip_bad_files=skip_bad_files,
        engine="ray" if ray_address else engine,
        ray_address=ray_address,
    )
    out = sys.stdout
    with progress_display() as progress, redirect_stdout(sys.stderr):  # Ray prints its warnings there
        if STANDARD_STREAM in (*locations, output):
            summary = score_stream(locations, output, options, out.buffer, progress)
        else:
            summary = Job(locations, output, options).run(progress)
    words = summary.model_dump_json(indent=2) if json else printable(describe_job(summary))
    print(words, file=sys.stderr if summary.output == STANDARD_STREAM else out)
    if summary.bad_files and not skip_bad_files:
        raise ManyviewsError(
            f"{len(summary.bad_files):,} file(s) were not scored, as named above. Mend them and run the same "
            "command, or pass --skip-bad-files."
        )
