"""The score command."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Annotated, Any, Literal

from typer import Option

from manyviews.cli import options as shared
from manyviews_score.options import (
    DEFAULT_BUNDLE,
    JobOptions,
    PostColumns,
    ScorerOptions,
    TableFormat,
    take_options,
)


@shared.takes(shared.SCORER, shared.POSTS)
def score(
    location: Annotated[str, Option("--input", help="Posts: a file, folder, glob, s3:// or hf:// location.")],
    bundle: shared.BundleOption = DEFAULT_BUNDLE,
    output: Annotated[
        str | None, Option(help="A .parquet, .jsonl or .csv file, or a folder for several inputs.")
    ] = None,
    keep: Annotated[list[str] | None, Option(help="Copy only this input column. Repeatable.")] = None,
    prefix: Annotated[str, Option(help="Put this before the name of each score column.")] = "",
    deduplicate: Annotated[bool, Option(help="Score a post that repeats once.")] = True,
    engine: Annotated[
        Literal["local", "ray"], Option(help="Score in this process, or on Ray Data.")
    ] = "local",
    ray_address: Annotated[str | None, Option(help="The Ray cluster. [default: start a local one]")] = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
    **settings: Any,
) -> None:
    """Score posts with a bundle. After a crash, the same command continues."""
    from manyviews.cli.progress import progress_display
    from manyviews.cli.summaries import describe_job
    from manyviews_score.jobs.job import Job

    options = JobOptions(
        bundle=bundle,
        scorer=replace(take_options(ScorerOptions, settings), deduplicate=deduplicate),
        form=take_options(TableFormat, settings),
        columns=PostColumns(**{name.removesuffix("_column"): value for name, value in settings.items()}),
        keep=keep or (),
        prefix=prefix,
        overwrite=overwrite,
        engine="ray" if ray_address else engine,
        ray_address=ray_address,
    )
    with progress_display() as progress, redirect_stdout(sys.stderr):  # Ray prints its warnings there
        summary = Job(location, output, options).run(progress)
    print(summary.model_dump_json(indent=2) if json else describe_job(summary))
