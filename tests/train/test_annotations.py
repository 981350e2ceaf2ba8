"""From users' exports to perspectives."""

import logging

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyviews import ManyviewsError
from manyviews_train.config import given_settings, make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.labels import find_labels
from manyviews_train.data.perspectives import NO_LABEL, Dataset, make_dataset
from manyviews_train.data.splits import assign_folds, text_keys


@pytest.fixture
def dataset(tmp_path):
    def read(table, **settings):
        table.write_csv(tmp_path / "a.csv")
        return make_dataset(read_annotations(make_config({"data": str(tmp_path / "a.csv")} | settings)))

    return read


def names(dataset):
    return [perspective.name for perspective in dataset.perspectives]


def test_a_group_says_what_its_majority_says_and_ties_are_dropped(dataset, annotations):
    found = dataset(annotations, by=["generation"])
    shares = annotations.filter(generation="older").group_by("id").agg((pl.col("label") == "ironic").mean())
    share = (
        found.posts.join(shares, on="id", how="left", maintain_order="left")["label"]
        .fill_null(0.5)
        .to_numpy()
    )
    assert found.labels == ["not ironic", "ironic"]
    assert np.array_equal(found.targets[:, 0], np.where(share == 0.5, NO_LABEL, share > 0.5))
    assert found.perspectives[0].annotators == 9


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
    found = find_labels(pl.Series(values * 3), None, ["na"])
    assert (found, list(map(type, found))) == (expected, list(map(type, expected)))


@pytest.mark.parametrize("values", [["cat", "dog"], [1, 2], [-1, 1], ["not", "no"]])
def test_an_ambiguous_positive_class_is_never_guessed(values):
    with pytest.raises(ManyviewsError, match="--positive"):
        find_labels(pl.Series(values * 3), None, [])
    assert find_labels(pl.Series(values * 3), str(values[0]).upper(), []) == values[::-1]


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
    assert np.array_equal(joined.targets, direct.targets)


def test_the_wide_layout_equals_the_long_one(dataset, annotations):
    wide = annotations.pivot("annotator", index=["id", "text", "context"], values="label")
    found, long = (
        dataset(wide, by=["annotator"], label_columns=["sim*"]),
        dataset(annotations, by=["annotator"]),
    )
    assert sorted(p.label_counts for p in found.perspectives) == sorted(
        p.label_counts for p in long.perspectives
    )
    assert len(found.perspectives) == 18


@pytest.mark.parametrize(
    "change", [lambda table: table.drop("id"), lambda table: table.drop("id").with_row_index("id")]
)
def test_posts_are_found_without_post_ids(dataset, annotations, change):
    assert np.array_equal(
        dataset(change(annotations), by=["region"]).targets, dataset(annotations, by=["region"]).targets
    )


def test_small_and_one_class_groups_are_left_out_by_name(dataset, annotations, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("manyviews"), "propagate", True)
    tiny, flat = annotations.head(5), annotations.filter(label="ironic").head(90)
    extra = [part.with_columns(region=pl.lit(name)) for part, name in ((tiny, "tiny"), (flat, "flat"))]
    assert len(dataset(pl.concat([annotations, *extra]), by=["region"]).perspectives) == 3
    assert "region=tiny (fewer than" in caplog.text
    assert "region=flat (only one label" in caplog.text


def test_too_many_perspectives_are_refused(dataset, annotations):
    with pytest.raises(ManyviewsError, match="limit is 2,000"):
        dataset(pl.concat([annotations] * 2).with_row_index("row"), by=["row"])


@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 200), st.booleans()), max_size=60),
    st.integers(0, 99),
)
def test_no_text_or_id_is_on_both_sides_of_a_split(rows, seed):
    rows = rows + [(n, n, False) for n in range(1000, 1010)]
    texts = [f"POST  {text} " if loud else f"post {text}" for _, text, loud in rows]
    posts = pl.DataFrame({"id": [str(row[0]) for row in rows], "text": texts})
    counts = np.eye(2)[[row[1] % 2 for row in rows]]
    folds = posts.with_columns(
        text=text_keys(posts["text"]), fold=assign_folds(Dataset([0, 1], posts, [], counts, counts), seed)
    )
    assert folds["fold"].n_unique() == 5
    for key in ("id", "text"):
        assert folds.group_by(key).agg(pl.col("fold").n_unique())["fold"].max() == 1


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
        Age=pl.when(person == 1).then(pl.lit("DATA_EXPIRED")).otherwise((15 + 3 * person).cast(pl.String)),
        Nationality="region",
    ).write_csv(tmp_path / "EPICorpus.csv")
    config = make_config(
        given_settings(pytestconfig.rootpath / "examples/epic.toml", {"data": tmp_path / "EPICorpus.csv"})
    )
    found = make_dataset(read_annotations(config))
    assert found.labels == ["not", "iro"]
    assert names(found)[:6] == ["Sex_Female", "Sex_Male", "Age_Boomer", "Age_GenX", "Age_GenY", "Age_GenZ"]


def test_copies_that_differ_only_in_noise_are_one_post(dataset, annotations):
    noise = (
        pl.int_range(pl.len())
        .mod(4)
        .replace_strict(dict(enumerate(["", " https://t.co/a", "\u200b", "&#32;"])))
    )
    noisy = annotations.with_columns(pl.col("text", "context").str.replace(" ", "  ") + noise)
    assert np.array_equal(dataset(noisy, by=["region"]).targets, dataset(annotations, by=["region"]).targets)
    assert len(dataset(noisy, clean=False).posts) > 360


def test_an_id_with_different_texts_is_reported(dataset, annotations, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("manyviews"), "propagate", True)
    dataset(annotations)
    assert "different texts" not in caplog.text
    dataset(pl.concat([annotations, annotations.head(1).with_columns(text=pl.lit("Another post"))]))
    assert (
        f"different texts or contexts, which count as separate posts: {annotations['id'][0]!r}" in caplog.text
    )
