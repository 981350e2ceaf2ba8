"""Who judged: finding their column, telling their ids apart, and joining their traits."""

import json
import logging
from pathlib import Path

import polars as pl
import pytest

import manyviews
from manyviews import ManyviewsError
from manyviews_train.config import make_config
from manyviews_train.data.annotations import read_annotations

PEOPLE = ["ana", "bo", "cy", "di"]
POSTS = 12
POST, ROW = pl.int_range(pl.len()) // len(PEOPLE), pl.int_range(pl.len())


def judged_by(people, column="annotator"):
    rows = [
        (f"post {post}", person, int((post + place) % 3 == 0))
        for post in range(POSTS)
        for place, person in enumerate(people)
    ]
    return pl.DataFrame(rows, ["text", column, "label"], orient="row")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def from_tables(table, traits=None, slices=(), **settings):
        table.write_csv("a.csv")
        if traits is not None:
            pl.DataFrame(traits).write_csv("people.csv")
            settings["traits"] = "people.csv"
        return read_annotations(make_config({"data": "a.csv"} | settings), slices=slices)

    return from_tables


def annotators(found):
    return found.judgements["annotator"].to_list()


@pytest.mark.parametrize(
    "column", ["worker_id", "WorkerId", "Rater", "annotator_id", "labeled_by", "user", "name", "PROLIFIC_PID"]
)
def test_a_column_of_people_that_varies_within_posts_is_the_annotator(read, logs, column):
    logs.set_level(logging.INFO, "manyviews")
    assert annotators(read(judged_by(PEOPLE, column))) == PEOPLE * POSTS
    assert f"Taking {column!r} as the annotator column" in logs.text


@pytest.mark.parametrize(
    ("column", "is_annotator"),
    [("worker_id", True), ("coder", True)]
    + [(name, False) for name in ("user", "name", "user_id", "screen_name", "reviewer", "participant_id")],
)
def test_with_a_row_per_post_only_the_name_can_tell_an_annotator_from_an_author(read, column, is_annotator):
    table = judged_by(PEOPLE, column).with_columns(text=pl.format("post {}", ROW), id=ROW)
    assert any(annotators(read(table))) == is_annotator


AUTHORS = {
    "of posts that several people judged": {"user": pl.format("author {}", POST % 3)},
    "of a text that many posted": {
        "text": pl.when(ROW < 24).then(pl.lit("lol")).otherwise(ROW.cast(pl.String))
    },
    "of retweets": {"label": POST % 2},
    "who wrote once each": {"user": ROW},
}


@pytest.mark.parametrize("kind", AUTHORS)
def test_authors_are_not_annotators(read, kind):
    table = judged_by(PEOPLE, "user").with_columns(**AUTHORS[kind])
    found, without = read(table), read(table.drop("user"))
    assert found.judgements.equals(without.judgements)


def test_a_note_on_how_posts_were_labelled_is_not_an_annotator(read):
    table = judged_by(PEOPLE).drop("annotator").with_columns(labeled_by=pl.lit("crowd"))
    assert not any(annotators(read(table)))


@pytest.mark.parametrize(
    ("column", "others"),
    [
        ("worker_id", {"user_id": POST % 3}),  # the author
        ("user", {"name": POST % 3}),
        ("worker_id", {"ip_address": ROW % 5}),
        ("worker_id", {"worker_name": pl.col("worker_id") + " smith"}),
    ],
)
def test_other_columns_of_people_do_not_hide_the_annotator(read, column, others):
    assert annotators(read(judged_by(PEOPLE, column).with_columns(**others))) == PEOPLE * POSTS


@pytest.mark.parametrize(("column", "other"), [("worker_id", "rater"), ("user", "reviewer")])
def test_several_possible_columns_are_refused_with_the_option(read, column, other):
    table = judged_by(PEOPLE, column).with_columns((ROW % 5).alias(other))
    with pytest.raises(ManyviewsError, match=f"'{column}', '{other}'.*--annotator-column"):
        read(table)
    assert annotators(read(table, annotator_column=column)) == PEOPLE * POSTS


def test_an_inferred_column_reads_as_a_named_one(read):
    table = judged_by([*PEOPLE, "NA"], "worker_id")
    traits = {"worker_id": PEOPLE, "gender": ["f", "m", "m", "f"]}
    inferred, named = (read(table, traits, by=["gender"], annotator_column=c) for c in (None, "worker_id"))
    assert inferred.judgements.equals(named.judgements)
    assert inferred.traits.equals(named.traits)


@pytest.mark.parametrize(
    ("first", "second", "people"),
    [
        ("aB3", "Ab3", 2),
        ("a_b", "a b", 2),
        ("v1", "v1.0", 2),
        ("7", "007", 2),
        ("aB3", " aB3 ", 1),
        ("7", "7.0", 1),
        ("Ana@Example.org", "ana@example.org", 1),
    ],
)
@pytest.mark.parametrize("column", ["annotator", "who"])
def test_which_ids_are_one_person(read, column, first, second, people):
    found = read(judged_by([first, second], column), annotator_column=column, by=[column])
    assert found.judgements["annotator"].n_unique() == found.traits[column].n_unique() == people
    assert found.judgements["weight"].sum() == people * POSTS


@pytest.mark.parametrize(
    ("ids", "listed", "expected"),
    [
        (["aB3", "Ab3"], ["Ab3", "aB3"], ["y", "x"]),
        (["aB3", "Ab3"], ["Ab3", "bo"], [None, "x"]),
        (["ab3", "bo"], ["Ab3", "aB3"], [None, None]),
        (["ana", "BO"], ["Ana", "Bo"], ["x", "y"]),
        (["7", "Bo@x.org"], [" 7.0", "bo@X.org"], ["x", "y"]),
    ],
)
def test_traits_join_across_case_only_where_that_is_unambiguous(read, ids, listed, expected):
    found = read(judged_by(ids), {"annotator": listed, "team": ["x", "y"]}, by=["team"])
    assert found.traits["team"].to_list() == expected * POSTS


def test_a_model_per_annotator_keeps_ids_apart_through_evaluation(trainer, annotations, tmp_path):
    first, second = annotations["annotator"].unique().sort().head(2)
    table = annotations.with_columns(pl.col("annotator").replace({first: "aB3", second: "Ab3"}))
    run = trainer(table, by=["annotator"])
    bundle = manyviews.export(run, out=tmp_path / "bundle").folder
    result = manyviews.evaluate(table, bundle=bundle, run=run.folder, device="cpu")
    posts = {person: result.perspectives[name].own_posts for name, person in run.record.pseudonyms.items()}
    assert posts == dict(table["annotator"].value_counts().iter_rows())


GENDERS = {"annotator": PEOPLE, "gender": ["f", "m", "m", "f"], "age": ["old", "old", "young", "young"]}
TARGET = pl.when(POST % 2 == 0).then(pl.lit("women")).otherwise(pl.lit("men"))


@pytest.mark.parametrize("column", ["gender", "Gender"])
@pytest.mark.parametrize("trait", ["gender", "gender+age"])
def test_a_column_of_posts_does_not_override_a_trait(read, column, trait):
    table = judged_by(PEOPLE)
    found = read(table.with_columns(TARGET.alias(column)), GENDERS, by=[trait])
    assert found.traits.equals(read(table, GENDERS, by=[trait]).traits)


def test_a_trait_does_not_override_the_label_of_its_name(read):
    table = judged_by(PEOPLE).drop("label").with_columns(gender=TARGET)
    found = read(table, GENDERS, by=["gender"], label_column="gender", positive="women")
    assert found.labels.names == ["men", "women"]
    assert found.traits["gender"].to_list() == GENDERS["gender"] * POSTS


def test_a_trait_in_both_tables_must_agree_and_each_fills_the_gaps_of_the_other(read):
    traits = {"annotator": PEOPLE[:3], "gender": ["f", "m", "m"]}
    table = judged_by(PEOPLE).with_columns(gender=pl.Series(["F", None, "m", "f"] * POSTS))
    assert read(table, traits, by=["gender"]).traits["gender"].to_list() == ["F", "m", "m", "F"] * POSTS
    with pytest.raises(ManyviewsError, match="both have a column 'gender', and they differ for 'cy'"):
        read(table.with_columns(pl.col("gender").replace("m", "f")), traits, by=["gender"])


def test_a_slice_that_could_be_of_posts_or_of_people_is_refused(read):
    with pytest.raises(ManyviewsError, match="both have a column 'gender'"):
        read(judged_by(PEOPLE).with_columns(gender=TARGET), GENDERS, slices=["gender"])


def test_a_column_of_posts_does_not_override_a_field_of_their_judgements(tmp_path):
    listed = [
        {"name": "irony", "worker_id": person, "gender": gender, "label": place % 2}
        for place, (person, gender) in enumerate(zip(PEOPLE, GENDERS["gender"], strict=True))
    ]
    records = [{"text": f"post {post}", "gender": "women", "votes": listed} for post in range(POSTS)]
    Path(tmp_path / "a.json").write_text(json.dumps(records))
    found = read_annotations(make_config({"data": str(tmp_path / "a.json"), "by": ["gender"]}))
    assert annotators(found) == PEOPLE * POSTS
    assert found.traits["gender"].to_list() == GENDERS["gender"] * POSTS
