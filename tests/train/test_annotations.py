"""From users' exports to perspectives."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyviews import ManyviewsError
from manyviews_train.config import given_settings, make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.labels import find_labels, label_indices
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.data.votes import NO_LABEL, consensus


@pytest.fixture
def dataset(tmp_path):
    def read(table, **settings):
        table.write_csv(tmp_path / "a.csv")
        config = make_config({"data": str(tmp_path / "a.csv")} | settings)
        return make_dataset(read_annotations(config), config)

    return read


def names(dataset):
    return [perspective.name for perspective in dataset.question.perspectives]


def test_by_majority_a_group_says_what_its_majority_says_and_ties_are_dropped(dataset, annotations):
    found = dataset(annotations, by=["generation"], learn_from="majority")
    shares = annotations.filter(generation="older").group_by("id").agg((pl.col("label") == "ironic").mean())
    share = (
        found.posts.join(shares, on="id", how="left", maintain_order="left")["label"]
        .fill_null(0.5)
        .to_numpy()
    )
    assert found.question.labels == ["not ironic", "ironic"]
    assert np.array_equal(
        consensus(found.question.perspective_targets()[:, 0], False),
        np.where(share == 0.5, NO_LABEL, share > 0.5),
    )
    assert found.question.perspectives[0].annotators == 9


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "0", "1.0"], [0, 1]),
        ([True, False], [False, True]),
        (["Yes", "no", " yes", "Yes", "NA"], ["no", "Yes"]),
        (["iro", "not"], ["not", "iro"]),
        (["non-toxic", "toxic"], ["non-toxic", "toxic"]),
        (["hate", "not_hate"], ["not_hate", "hate"]),
        (["1", "-3", "0", "-1"], [-3, -1, 0, 1]),
    ],
)
def test_labels(values, expected):
    found = find_labels(pl.Series(values * 3), None, ["na"]).names
    assert (found, list(map(type, found))) == (expected, list(map(type, expected)))


@pytest.mark.parametrize(
    "values",
    [
        ["cat", "dog"],
        [1, 2],
        [-1, 1],
        ["not", "no"],
        ["safe", "unsafe"],
        ["civil", "uncivil"],
        ["ok", "not ok"],
        ["acceptable", "non-acceptable"],
        ["negative", "neutral"],
        ["no", "maybe"],
        ["0", "none"],
    ],
)
def test_an_ambiguous_positive_class_is_never_guessed(values):
    with pytest.raises(ManyviewsError, match="--positive"):
        find_labels(pl.Series(values * 3), None, [])
    assert find_labels(pl.Series(values * 3), str(values[0]).upper(), []).names == values[::-1]


def test_a_typo_is_not_a_class():
    with pytest.raises(ManyviewsError, match="irnic"):
        find_labels(pl.Series(["ironic", "not"] * 9 + ["irnic"]), None, [])


def test_messy_traits(dataset, annotations):
    row = pl.int_range(pl.len())
    region = (
        pl.when(row % 7 == 0)
        .then(" " + pl.col("region").str.to_uppercase())
        .when(row % 11 == 0)
        .then(pl.lit("DATA_EXPIRED"))
    )
    messy = annotations.with_columns(
        region=region.otherwise(pl.col("region").replace("west", "Other")).replace(" WEST", "other "),
        generation=pl.col("generation").replace("older", "Other"),
    )
    found = dataset(messy, by=["generation", "region"])
    assert names(found) == [
        "generation_Other",
        "generation_younger",
        "region_north",
        "region_Other",
        "region_south",
    ]


def test_a_second_table_bins_and_intersections(dataset, annotations, tmp_path):
    people = annotations.select(
        "annotator", "region", age=pl.col("generation").replace_strict({"older": 58, "younger": 26})
    )
    people.unique().rename({"annotator": "Annotator"}).write_csv(tmp_path / "people.csv")
    settings = {
        "by": ["region+age"],
        "traits": str(tmp_path / "people.csv"),
        "bins": {"age": {"younger": 26, "older": 58}},
    }
    joined, direct = (
        dataset(annotations.drop("region", "generation"), **settings),
        dataset(annotations, by=["region+generation"]),
    )
    assert names(joined)[0] == "region+age_north+older"
    assert np.array_equal(joined.question.perspective_targets(), direct.question.perspective_targets())


def test_the_wide_layout_equals_the_long_one(dataset, annotations):
    wide = annotations.pivot("annotator", index=["id", "text", "context"], values="label")
    found, long = (
        dataset(wide, by=["annotator"], label_columns=["sim*"]),
        dataset(annotations, by=["annotator"]),
    )
    assert sorted(p.label_counts for p in found.question.perspectives) == sorted(
        p.label_counts for p in long.question.perspectives
    )
    assert len(found.question.perspectives) == 18


@pytest.mark.parametrize(
    "change", [lambda table: table.drop("id"), lambda table: table.drop("id").with_row_index("id")]
)
def test_posts_are_found_without_post_ids(dataset, annotations, change):
    assert np.array_equal(
        dataset(change(annotations), by=["region"]).question.perspective_targets(),
        dataset(annotations, by=["region"]).question.perspective_targets(),
    )


def test_small_and_one_class_groups_are_left_out_by_name(trainer, annotations, logs):
    tiny, flat = annotations.head(5), annotations.filter(label="ironic").head(90)
    pair = annotations.filter(pl.col("annotator").is_in(annotations["annotator"].head(2).implode()))
    parts = {"tiny": tiny, "flat": flat, "pair": pair}
    extra = [
        part.with_columns(region=pl.lit(n), annotator=n + pl.col("annotator")) for n, part in parts.items()
    ]
    assert len(trainer(pl.concat([annotations, *extra])).record.perspectives) == 3
    assert "region=tiny (fewer than 10" in logs.text
    assert "region=flat (only one label" in logs.text
    assert "region=pair (fewer than three annotators" in logs.text


@pytest.mark.parametrize("column", ["user_id", None])
def test_without_annotators_it_says_what_it_could_not_check(dataset, annotations, column):
    assert not dataset(annotations, by=["region"]).warnings
    row_per_post = annotations.sample(fraction=1, shuffle=True, seed=0).unique("id", keep="first")
    renamed = row_per_post.rename({"annotator": column}) if column else annotations.drop("annotator")
    (warning,) = dataset(renamed, by=["region"]).warnings
    assert "could not be checked" in warning
    assert (f"--annotator-column {column!r}" in warning) == bool(column)


@given(st.integers(1, 9), st.sampled_from(["judgements", "majority"]))
def test_an_annotator_has_one_vote_however_often_they_judged(tmp_path_factory, times, learn_from):
    rows = [
        (f"post {n}", who, label)
        for n in range(12)
        for who, label in [("a", n % 2)] * times + [("b", 1 - n % 2), ("c", 1 - n % 2)]
    ]
    path = tmp_path_factory.mktemp("votes") / "a.csv"
    pl.DataFrame(rows, ["text", "annotator", "label"], orient="row").write_csv(path)
    config = make_config({"data": str(path), "learn_from": learn_from})
    found = make_dataset(read_annotations(config), config)
    assert found.question.counts.tolist() == [[1, 2], [2, 1]] * 6
    assert found.question.perspective_targets()[:, 0].argmax(axis=1).tolist() == [1, 0] * 6


@pytest.mark.parametrize(
    ("votes", "expected"), [("1112334455", 3), ("15", 3), ("1255", 3), ("11155", 1), ("22", 2)]
)
def test_a_posts_rating_is_its_median(votes, expected):
    assert consensus(np.bincount(list(map(int, votes)), minlength=6), ordinal=True) == expected


@pytest.mark.parametrize("positive", ["3,4,5", " 5, 3,4", [3, 4, 5]])
def test_a_scale_can_be_cut_in_two(positive):
    ratings = pl.Series(["1", "2", "3.0", "4", "5"] * 3)
    labels = find_labels(ratings, positive, [])
    assert labels == ([0, 1], [[1, 2], [3, 4, 5]])
    assert label_indices(ratings, labels, []).to_list() == [0, 0, 1, 1, 1] * 3
    for mistaken in ("3,6", "1,2,3,4,5"):
        with pytest.raises(ManyviewsError, match="positive"):
            find_labels(ratings, mistaken, [])


@pytest.mark.parametrize(
    "both",
    [
        '{"choices": ["rude", "ironic"]}',
        "['rude', 'ironic']",
        "rude,ironic",
        "ironic; rude",
        "rude|ironic",
        ["rude", "ironic"],
    ],
)
def test_multi_label_cells_are_refused_by_name(both):
    single = [["rude"], ["ironic"]] if isinstance(both, list) else ["rude", "ironic"]
    with pytest.raises(ManyviewsError, match="multi-label"):
        find_labels(pl.Series([*single, both] * 3), None, [])


@pytest.mark.parametrize(
    "labels", [["yes", "no", "yes, strongly", "no, hardly"], ["1", "5", "1,5"], ["a", "b+", "b"]]
)
def test_a_label_may_hold_a_comma(labels):
    assert len(find_labels(pl.Series(labels * 3), None, []).names) == len(labels)


def test_a_column_per_class_is_not_taken_for_a_column_per_annotator(dataset, posts):
    draws = np.random.default_rng(0).multinomial(3, [0.4, 0.3, 0.3], len(posts))
    agreeing = np.random.default_rng(0).integers(2, size=(len(posts), 1)) | (draws > 2)
    for names, cells in ((["toxic", "is_insult", "threat"], agreeing), (["red", "green", "blue"], draws)):
        with pytest.raises(ManyviewsError, match="multi-label"):
            dataset(posts.hstack(pl.DataFrame(cells, names)), label_columns=names)
    people = ["ana", "bo", "cy"]
    assert len(dataset(posts.hstack(pl.DataFrame(agreeing, people)), label_columns=people).posts) == 360


def test_row_numbers_are_not_posts_even_without_groups(dataset, annotations):
    assert len(dataset(annotations.select("text", "context", "label").with_row_index("id")).posts) == 360


def test_too_many_perspectives_are_refused(dataset, annotations):
    with pytest.raises(ManyviewsError, match="limit is 5,000"):
        dataset(pl.concat([annotations] * 3).with_row_index("row"), by=["row"])


@pytest.mark.parametrize(
    ("rows_per_post", "settings", "by_majority", "mentioned"),
    [
        (1, {"by": ["region"]}, False, False),
        (2, {"by": ["region"]}, True, True),
        (2, {"by": ["region"], "learn_from": "judgements"}, False, False),
        (2, {"by": ["region"], "learn_from": "majority"}, True, False),
        (2, {}, False, False),
    ],
)
def test_anonymous_rows_are_majority_labels_only_if_each_group_has_one(
    dataset, posts, rows_per_post, settings, by_majority, mentioned
):
    random = np.random.default_rng(0)
    first_region = random.integers(2, size=len(posts))
    table = pl.concat(
        posts.with_columns(region=(first_region + row) % 2, label=random.integers(2, size=len(posts)))
        for row in range(rows_per_post)
    )
    found = dataset(table, **settings)
    assert found.question.by_majority == by_majority
    assert ("learnt as majority labels" in str(found.warnings)) == mentioned


@pytest.mark.parametrize(
    ("line", "message"),
    [("sed = 1", "Unknown setting 'sed'"), ('model = "gpt"', "model"), ("[", "Cannot read")],
)
def test_a_bad_config_is_refused(tmp_path, line, message):
    (tmp_path / "my.toml").write_text(f'data = "a.csv"\n{line}')
    with pytest.raises(ManyviewsError, match=message):
        make_config(given_settings(tmp_path / "my.toml", {}))


def test_the_full_epic_config_reads_a_stand_in(annotations, tmp_path, pytestconfig):
    """The stand-in is the synthetic example under the column names that the real file is reported to have."""
    person = pl.col("annotator").str.tail(2).cast(pl.Int64)
    annotations.select(
        "text",
        user="annotator",
        label=pl.col("label").replace({"ironic": "iro", "not ironic": "not"}),
        id_original="id",
        parent_text="context",
        Sex=(person % 2).replace_strict({0: "Male", 1: "Female"}),
        Age=pl.when(person == 1)
        .then(pl.lit("DATA_EXPIRED"))
        .otherwise(pl.when(person > 14).then(60).otherwise(12 + 3 * person).cast(pl.String)),
        Nationality="region",
    ).write_csv(tmp_path / "EPICorpus.csv")
    config = make_config(
        given_settings(pytestconfig.rootpath / "examples/epic.toml", {"data": tmp_path / "EPICorpus.csv"})
    )
    found = make_dataset(read_annotations(config), config)
    assert found.question.labels == ["not", "iro"]
    assert names(found)[:6] == ["Sex_Female", "Sex_Male", "Age_Boomer", "Age_GenX", "Age_GenY", "Age_GenZ"]


def test_copies_that_differ_only_in_noise_are_one_post(dataset, annotations):
    noise = (
        pl.int_range(pl.len())
        .mod(4)
        .replace_strict(dict(enumerate(["", " https://t.co/a", "\u200b", "&#32;"])))
    )
    noisy = annotations.with_columns(pl.col("text", "context").str.replace(" ", "  ") + noise)
    assert np.array_equal(
        dataset(noisy, by=["region"]).question.perspective_targets(),
        dataset(annotations, by=["region"]).question.perspective_targets(),
    )
    assert len(dataset(noisy, clean=False).posts) > 360


def test_an_id_with_different_texts_is_reported(dataset, annotations, logs):
    dataset(annotations)
    assert "different texts" not in logs.text
    dataset(pl.concat([annotations, annotations.head(1).with_columns(text=pl.lit("Another post"))]))
    assert (
        f"different texts or contexts, which count as separate posts: {annotations['id'][0]!r}" in logs.text
    )
