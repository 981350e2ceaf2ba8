"""A small study of three check boxes, and reading it back as plain rows."""

import polars as pl

from manyviews_train.config import given_settings, make_config
from manyviews_train.data.annotations import read_questions

LABELS = ["ironic", "rude", "spam"]
TEXTS = [f"Post number {number} of the day" for number in range(40)]
PEOPLE = ["ana", "bo", "cy"]


def ticked(post, person):
    """Every subset of the labels occurs, the empty one too."""
    return [label for bit, label in enumerate(LABELS) if (post + (person == 2)) >> bit & 1]


ROWS = [
    (text, who, ticked(post, person)) for post, text in enumerate(TEXTS) for person, who in enumerate(PEOPLE)
]
LISTS = pl.DataFrame(ROWS, ["text", "annotator", "label"], orient="row")
COLUMNS = LISTS.select(
    "text", "annotator", *(pl.col("label").list.contains(each).cast(int).alias(each) for each in LABELS)
)
EXPECTED = {label: sorted((text, who, int(label in given)) for text, who, given in ROWS) for label in LABELS}


def config_of(data="a table", **settings):
    return make_config(given_settings(None, {"data": data} | settings))


def read(data, terms=None, **settings):
    if isinstance(data, pl.DataFrame):
        return read_questions(config_of(**settings), terms, table=data)
    return read_questions(config_of(data, **settings), terms)


def judgements(annotations):
    def rows(each):
        post, label, who = each.judgements["post", "label", "annotator"]
        assert annotations.posts[each.post_rows].equals(each.posts)
        return sorted(zip(each.posts["text"].gather(post), who, label, strict=True))

    return {each.spec.name: rows(each) for each in annotations.questions}
