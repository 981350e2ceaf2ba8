"""Which column names the annotators, and matching their ids between tables."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import polars as pl

from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.io.annotators import ID_SUFFIX, names_an_annotator, person_ids
from manyviews_score.io.columns import find_column
from manyviews_score.names import name_key

# Column names that refer to a person, who may be the annotator or the post's author.
_NAMES_ANYONE = re.compile(
    f"(user|participant|judge|reviewer|respondent|person){ID_SUFFIX}"
    "|(full|first|last|sur|real|screen|display)? ?name"
    "|e-?mail( ?address)?|phone( number)?|ip( ?address)?|prolific ?p?id|created by"
)


def names_a_person(column: str) -> bool:
    return names_an_annotator(column) or bool(_NAMES_ANYONE.fullmatch(name_key(column)))


def _by_name_key(ids: Iterable[str]) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for each in sorted(set(ids)):
        grouped[name_key(each)].append(each)
    return grouped


def match_ids(ids: Iterable[str], listed: Iterable[str]) -> dict[str, str]:
    """Maps each id to its spelling in `listed`. Ids without a match are left out.

    Case and spacing are ignored, unless either side has two ids that differ only in those.
    """
    listed_by_key, matches = _by_name_key(listed), {}
    for key, spellings in _by_name_key(ids).items():
        listed_spellings = listed_by_key.get(key, [])
        if len(spellings) == len(listed_spellings) == 1:
            matches[spellings[0]] = listed_spellings[0]
        else:
            matches |= {each: each for each in spellings if each in listed_spellings}
    return matches


def report_similar_ids(annotators: pl.Series) -> None:
    similar = [ids for ids in _by_name_key(annotators.drop_nulls().unique()).values() if len(ids) > 1]
    if similar:
        log.warning(
            "These annotator ids are alike but for case or spacing, and count as different people: %s",
            listing(similar, 5),
        )


def _most_posts_have_several(values: pl.Series, post: pl.Series) -> bool:
    """Whether at least half of the posts have more than one distinct value."""
    pairs = pl.DataFrame({"post": post, "value": values}).drop_nulls().unique()
    posts_with_several = pairs["post"].filter(pairs["post"].is_duplicated()).n_unique()
    return 2 * posts_with_several >= post.n_unique()


def _could_be_annotators(people: pl.Series, post: pl.Series, labels: pl.Series) -> bool:
    """Whether a column's values behave like annotator ids.

    An annotator appears in several rows. Annotators also vary within a post, whereas its author does not.
    """
    if not people.drop_nulls().is_duplicated().any():
        return False
    varies_within_posts = _most_posts_have_several(people, post)
    if names_an_annotator(people.name):
        has_a_row_per_post = not _most_posts_have_several(pl.int_range(len(post), eager=True), post)
        return varies_within_posts or has_a_row_per_post
    # Authors vary too if several posted the same text, but then its rows would agree on the label.
    labels_disagree = pl.DataFrame({"post": post, "label": labels}).n_unique() > post.n_unique()
    return varies_within_posts and labels_disagree


def _are_the_same_people(columns: Sequence[pl.Series]) -> bool:
    """Whether the columns map one to one, as a column of ids and a column of names do."""
    combinations = pl.DataFrame(columns).n_unique()
    return all(column.n_unique() == combinations for column in columns)


def infer_annotators(
    table: pl.DataFrame, post: pl.Series, labels: pl.Series, traits: Sequence[str]
) -> pl.Series | None:
    """The ids in the one column whose name and values both show that it holds the annotators.

    `post` numbers each row's post. Among several such columns, one that `traits` names is preferred.
    """
    named = [column for column in table if names_a_person(column.name) and not column.dtype.is_nested()]
    # The CSV reader takes R's NA as missing only in the columns that it was told of.
    people = [person_ids(column).replace("NA", None) for column in named]
    possible = [column for column in people if _could_be_annotators(column, post, labels)]
    if not possible:
        return None
    asked_for = [column for column in possible if find_column(traits, column.name)]
    by_role = [column for column in possible if names_an_annotator(column.name)]
    likeliest = by_role or asked_for or possible
    if not _are_the_same_people(likeliest):
        raise ManyviewsError(
            f"The annotators could be in any of the columns {listing(c.name for c in likeliest)}. "
            "Name theirs with --annotator-column."
        )
    log.info("Taking %r as the annotator column; --annotator-column names another", likeliest[0].name)
    return likeliest[0]
