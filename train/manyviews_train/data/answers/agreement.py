"""Whether several tables of annotations asked a question in the same way."""

from collections.abc import Sequence
from itertools import combinations

import polars as pl

from manyviews_score.errors import ManyviewsError, listing
from manyviews_train.data.answers.questions import LabelColumn, QuestionSpec

_MOST_MISSED_POSTS = 20  # where so many posts should have a label, chance does not leave none


def _check_common_classes(spec: QuestionSpec, answers: pl.DataFrame) -> None:
    """Ratings and a table of one class are passed over, since corpora often come as a file per class."""
    if spec.labels.may_be_ratings:
        return
    by_table = answers.group_by("table", maintain_order=True).agg(pl.col("label").unique().sort())
    several = by_table.filter(pl.col("label").list.len() > 1).rows()
    for (one, classes), (other, others) in combinations(several, 2):
        if set(classes).isdisjoint(others):
            these, those = (listing(spec.labels.names[index] for index in each) for each in (classes, others))
            raise ManyviewsError(
                f"For {spec.name!r}, {one} has the labels {these}, and {other} has {those}. Spell them one "
                "way, or merge them with --positive. If they are all classes, join the files."
            )


def _check_offered_everywhere(spec: QuestionSpec, answers: pl.DataFrame) -> None:
    """A label that was added to the choices later would count as no throughout the earlier tables."""
    posts = answers.group_by("table", "post", maintain_order=True).agg(pl.col("label").max())
    by_table = posts.group_by("table", maintain_order=True).agg(pl.len(), pl.col("label").sum())
    listing_it = by_table.filter(pl.col("label") > 0)
    rate = int(listing_it["label"].sum()) / max(int(listing_it["len"].sum()), 1)
    for table, count, with_label in by_table.rows():
        if not with_label and rate * count > _MOST_MISSED_POSTS:
            raise ManyviewsError(
                f"{table} never lists {spec.name!r}, which {rate:.0%} of the other posts have. If it was not "
                "offered there, give each label a column, and name those with --label-column. If it was, "
                "join the files."
            )


def check_tables_agree(questions: Sequence[LabelColumn], post: pl.Series, table: pl.Series) -> None:
    """`post` and `table` have each row's post, and the name of its table."""
    if table.n_unique() < 2:
        return
    lists_any = pl.repeat(False, len(table), eager=True)
    for spec, label in questions:
        if spec.listed_in:
            lists_any |= label.eq_missing(1)
    # A table that lists nothing at all is one of harmless posts.
    in_listing_table = table.is_in(table.filter(lists_any).unique().implode())
    for spec, label in questions:
        answers = pl.DataFrame({"label": label, "post": post, "table": table})
        if spec.listed_in:
            _check_offered_everywhere(spec, answers.filter(in_listing_table).drop_nulls())
        else:
            _check_common_classes(spec, answers.drop_nulls())
