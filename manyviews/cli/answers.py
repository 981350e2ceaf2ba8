"""Commands that answer questions about scored posts. They need only the base install."""

from json import dumps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from manyviews.cli import options as shared
from manyviews_score.names import printable
from manyviews_score.options import TableFormat, field_names, options_from

_MOST_NAMED_COLUMNS = 6
ScoredInput = Annotated[
    list[str], Option("--input", help="What `score` wrote: a file, folder, glob or s3://. Repeatable.")
]
_SCORES: shared.Group = {
    "questions": shared.Questions,
    "positive": shared.option(str, "Of more than two classes or ratings, those that count, like 3,4,5."),
    "id_column": shared.ANNOTATIONS["id_column"],
    "prefix": shared.option(str, "The one that `score` had."),
    **shared.TABLE,
}
_PREVALENCE: shared.Group = {
    "by": shared.option(list[str], "A column such as the day. A time counts as its day. Repeatable."),
    "labelled": shared.option(
        str, "Labelled samples of these posts: a file, folder or glob. A share needs them."
    ),
    "label_column": shared.option(
        str, "The sample's column of labels. [default: label, or the question's name]"
    ),
    "annotator_column": shared.ANNOTATIONS["annotator_column"],
    "weights": shared.option(str, "A table of trait, value and weight: each group's share of a population."),
    "plot": shared.PLOT,
    "bundle": shared.option(Path, "The one that scored the posts, if they are not in Parquet or Arrow."),
}
_SAMPLE: shared.Group = {
    "earlier": shared.option(str, "Samples to add to. [default: those in the output's folder]"),
    "seed": shared.option(int, "[default: 0]"),
    "keep": shared.option(list[str], "Also copy this column. Repeatable."),
    **{name: shared.POSTS[name] for name in ("text_column", "context_column")},
}


@shared.takes(_PREVALENCE, _SCORES)
def prevalence(
    scored: ScoredInput,
    json: shared.Json = False,
    **settings: Any,
) -> None:
    """Estimate what share of the scored posts is positive, from a labelled sample."""
    from manyviews.cli.shares import describe_prevalence
    from manyviews_score.answers.prevalence import all_cells, all_notes, estimate
    from manyviews_score.errors import log

    table_options = field_names(TableFormat)
    others = {name: value for name, value in settings.items() if name not in table_options}
    results = estimate(scored, form=options_from(TableFormat, settings), **others)
    print(dumps(all_cells(results), indent=2) if json else printable(describe_prevalence(results)))
    if json:
        log.info("%s", "\n".join(all_notes(results)))


@shared.takes(_SAMPLE, _SCORES)
def sample(
    scored: ScoredInput,
    size: Annotated[int, Option(help="How many posts to draw.")],
    output: Annotated[str, Option(help="A .csv or .xlsx file for a spreadsheet, or .jsonl or .parquet.")],
    overwrite: shared.Overwrite = False,
    **settings: Any,
) -> None:
    """Draw the posts to label next, more often where the model is unsure."""
    from manyviews_score.answers.samples import sampling

    drawn = sampling.sample(scored, size, output=output, overwrite=overwrite, **settings)
    blank = [f"`{column.name}`" for column in drawn.drop("context", strict=False) if not column.count()]
    empty = ", ".join(blank) if len(blank) <= _MOST_NAMED_COLUMNS else "the empty columns"
    print(f"Drew {len(drawn):,} posts. Fill in {empty} from the top down, and keep the other columns.")
    print(f"Sample: {output}")
