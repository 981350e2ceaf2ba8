"""Annotators in tables: the name of their column, their ids, and their rejected work."""

import re

import polars as pl

from manyviews_score.io.columns import as_text
from manyviews_score.names import name_key, tidy

ID_SUFFIX = "[ .-]?(id|name|e-?mail)?"
EMAIL_ADDRESS = r"[^\s@]+@[^\s@]+\.\w+"
# The share of annotators whose value of a trait may vary. It is not 0, since an age can change in a study.
MOST_WITH_SEVERAL_VALUES = 0.1
_NAMES_AN_ANNOTATOR = re.compile(
    f"(annotator|worker|rater|coder|labell?er){ID_SUFFIX}|(completed|annotated|labell?ed) by"
)


def names_an_annotator(column: str) -> bool:
    return bool(_NAMES_AN_ANNOTATOR.fullmatch(name_key(column)))


def without_zero_decimal(value: str) -> str:
    """ "12.0" -> "12". Tools such as pandas write integers as floats in a column with missing values."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", value)


def person_id(value: str) -> str:
    """The canonical spelling of an id. Ids are case-sensitive, except for e-mail addresses."""
    spelled = without_zero_decimal(tidy(value))
    return spelled.lower() if re.fullmatch(EMAIL_ADDRESS, spelled) else spelled


def person_ids(column: pl.Series) -> pl.Series:
    """One spelling per person, and null for a blank cell."""
    texts = as_text(column)
    ids = {value: person_id(value) or None for value in texts.drop_nulls().unique()}
    return texts.replace_strict(ids, default=None, return_dtype=pl.String)


def share_with_several_values(annotators: pl.Series, values: pl.Series) -> float:
    """Among annotators with several rows, the share whose rows differ in value.

    It is near 0 for a column that describes annotators, and high for one that describes posts.
    """
    rows = pl.DataFrame({"annotator": annotators, "value": values}).drop_nulls()
    people = rows.group_by("annotator").agg(rows=pl.len(), values=pl.col("value").n_unique())
    return int((people["values"] > 1).sum()) / max(1, int((people["rows"] > 1).sum()))


def is_rejected(table: pl.DataFrame) -> pl.Series:
    """A mask of the rejected rows in Mechanical Turk's batch results. All false for any other table."""
    rejected = pl.repeat(False, len(table), eager=True)
    if "WorkerId" not in table.columns:
        return rejected
    if "AssignmentStatus" in table.columns:
        rejected |= as_text(table["AssignmentStatus"]).eq_missing("Rejected")
    if "Reject" in table.columns:  # marked, and not uploaded yet
        rejected |= as_text(table["Reject"]).str.strip_chars().fill_null("") != ""
    return rejected
