"""`sample`, and what becomes of one between the draw and `prevalence`."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lakes import covers, figures, filled, known_lake

import manyviews
from manyviews import ManyviewsError
from manyviews_score.answers import scored as scored_module
from manyviews_score.answers.samples import lake as lake_module
from manyviews_score.answers.samples.ids import id_hashes


def test_a_sample_favours_doubt_and_its_weights_undo_that():
    lake = known_lake(model="right").with_columns(unsure=pl.col("probability").is_between(0.2, 0.8))
    drawn = manyviews.sample(lake, 1000).join(lake, on="id")
    assert drawn["unsure"].mean() > 1.25 * lake["unsure"].mean()
    weighted = np.average(drawn["unsure"], weights=drawn["sample_weight"])
    assert weighted == pytest.approx(lake["unsure"].mean(), abs=0.04)
    assert drawn["sample_weight"].sum() == pytest.approx(len(lake), rel=0.1)


def test_the_size_of_the_pieces_that_are_read_changes_nothing(monkeypatch):
    lake = known_lake((0.1, 0.5))

    def routine():
        first = manyviews.sample(lake.head(4000), 100)
        both = pl.concat([first, manyviews.sample(lake, 100, earlier=first)])
        return both, figures(manyviews.prevalence(lake, labelled=filled(both, lake))[0])

    drawn, found = routine()
    monkeypatch.setattr(scored_module, "_WINDOW_ROWS", 300)
    monkeypatch.setattr(lake_module, "_CHUNK_ROWS", 700)
    drawn_in_pieces, found_in_pieces = routine()
    assert drawn_in_pieces.equals(drawn)
    assert found_in_pieces == pytest.approx(found)


def test_the_hashes_in_stored_keys_never_change():
    assert id_hashes(pl.Series(["7", "p001", "1234567890123456789", "é😀", None])).tolist() == [
        12884433463095375050,
        14635345336448944953,
        17504990415257872476,
        5770254533099635370,
        0,
    ]


@given(st.lists(st.text("abé1", min_size=1, max_size=20), min_size=1, unique=True))
def test_an_ids_hash_is_its_own_whatever_its_neighbours(ids):
    hashes = id_hashes(pl.Series(ids)).tolist()
    assert hashes == [id_hashes(pl.Series([each])).item() for each in ids]
    assert len(set(hashes)) == len(ids)


@pytest.mark.parametrize("names", [["1", "2", "3"], ["b", "c", "a"]])
def test_a_monthly_routine(cli, names):
    """Each month's file may sort anywhere among the earlier ones."""
    lake = known_lake((0.1, 0.5, 0.3))
    for month, name in enumerate(names):
        lake.filter(day=month).write_parquet(f"scored/{name}.parquet", mkdir=True)
        if month:
            *sampled, new = manyviews.prevalence("scored", labelled="samples", by="day")
            assert (new["share"], all(cell["share"] for cell in sampled)) == (None, True)
            assert "4,000 of them" in cli("prevalence", "--input", "scored", "--labelled", "samples").err
        output = f"samples/{month}.csv"
        assert cli("sample", "--input", "scored", "--size", 200, "--output", output).status == 0
        drawn = filled(pl.read_csv(output, infer_schema=False), lake)
        drawn.write_csv(output)
        assert (drawn["id"].cast(pl.Int64) // 4000 == month).mean() > 0.8
        (found,) = manyviews.prevalence("scored", labelled="samples")
        assert found["labelled"] == 200 * (month + 1)
        assert covers(found, lake.filter(pl.col("day") <= month))


def test_samples_run_out_without_repeating_a_post():
    lake = known_lake().head(50)
    first = manyviews.sample(lake, 30)
    both = pl.concat([first, manyviews.sample(lake, 30, earlier=first)])
    assert sorted(both["id"]) == sorted(lake["id"])
    (found,) = manyviews.prevalence(lake, labelled=filled(both, lake))
    assert figures(found) == pytest.approx([lake["truth"].mean()] * 3)
    with pytest.raises(ManyviewsError, match="in an earlier sample"):
        manyviews.sample(lake, 1, earlier=both)


TOOLS = {
    "renames": lambda table: table.rename(lambda name: f"{'Answer' if name == 'label' else 'Input'}.{name}"),
    "renumbers": lambda table: table.with_columns(id=pl.int_range(pl.len())),
    "rounds ids": lambda table: table.with_columns(id=pl.lit("1.23E+18")),
    "sorts": lambda table: table.sort("text"),
    "keeps only the key": lambda table: table.select("label", reference="sample_key"),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_sample_survives_a_tool_that(tool):
    lake = known_lake()
    labelled = filled(manyviews.sample(lake, 200), lake)
    (before,), (after,) = (manyviews.prevalence(lake, labelled=t) for t in (labelled, TOOLS[tool](labelled)))
    assert figures(after) == pytest.approx(figures(before))


def test_ids_under_another_name_are_found_again():
    lake = known_lake()
    renamed = lake.rename({"id": "tweet_id"})
    labelled = filled(manyviews.sample(renamed, 200, id_column="tweet_id"), lake)
    for table in labelled, labelled.drop("sample_key"):
        assert covers(manyviews.prevalence(renamed, labelled=table, id_column="tweet_id")[0], lake)


def test_a_model_that_learnt_the_sample_does_not_move_the_share():
    lake = known_lake()
    labelled = filled(manyviews.sample(lake, 200), lake)
    in_sample = pl.col("id").is_in(labelled["id"].implode())
    learnt = lake.with_columns(probability=pl.when(in_sample).then("truth").otherwise(0.9))
    (found,) = manyviews.prevalence(learnt, labelled=labelled)
    alone = np.average(labelled["label"], weights=labelled["sample_weight"])
    assert found["share"] == pytest.approx(alone, abs=1e-4)


@pytest.mark.parametrize(("dropped", "message"), [([], "another text"), (["text"], "unrelated")])
def test_a_sample_is_refused_for_other_posts_under_the_same_ids(dropped, message):
    lake = known_lake((0.1, 0.5))
    january, february = lake.head(4000), lake.tail(4000).with_columns(id=lake["id"].head(4000))
    labelled = filled(manyviews.sample(january, 200), lake).drop(dropped)
    with pytest.raises(ManyviewsError, match=message):
        manyviews.prevalence(february, labelled=labelled)
    assert covers(
        manyviews.prevalence(january.with_columns(pl.col("probability") ** 2), labelled=labelled)[0], january
    )


def test_a_deletion_is_named_also_where_another_sample_still_fits():
    lake = known_lake((0.3, 0.3))
    first = manyviews.sample(lake.head(4000), 100)
    labelled = filled(pl.concat([first, manyviews.sample(lake, 100, earlier=first)]), lake)
    with pytest.raises(ManyviewsError, match="If only a few were deleted"):
        manyviews.prevalence(lake.slice(1), labelled=labelled)
    assert covers(
        manyviews.prevalence(lake.slice(1), labelled=labelled.drop("sample_key", "sample_weight"))[0], lake
    )


def test_a_few_new_posts_only_widen_the_interval():
    lake = known_lake((0.3, 0.3))
    labelled = filled(manyviews.sample(lake.head(4000), 200), lake)
    (before,), (after,) = (manyviews.prevalence(lake.head(n), labelled=labelled) for n in (4000, 4030))
    assert after["low"] < before["low"] < before["high"] < after["high"]


def test_a_sample_that_does_not_fit_is_refused():
    lake = known_lake((0.1, 0.5), model="right")
    keyed = filled(manyviews.sample(lake.head(4000), 200), lake)
    keyless = keyed.drop("sample_key")
    cases = [
        (lake.slice(100, 3900), keyed, "not all among these"),
        (lake.head(4000), keyed.with_columns(pl.col("sample_key").str.replace("A", "B")), "was changed"),
        (lake, keyless, "weights stand for about"),
        (lake.head(4000), keyless.with_columns(id=pl.int_range(200)), "renumbered"),
        (lake, keyless.select("id", "label"), "no random sample"),
        (lake, filled(lake.top_k(200, by="probability"), lake), "no random sample"),
    ]
    for scored, labelled, message in cases:
        with pytest.raises(ManyviewsError, match=message):
            manyviews.prevalence(scored, labelled=labelled)


@pytest.mark.parametrize(("changed", "message"), [("5", "repeat an earlier row"), (None, "have no 'id'")])
def test_ids_that_labels_could_not_be_joined_on_are_refused_before_the_labelling(changed, message):
    lake = known_lake().with_columns(pl.col("id").replace("3000", changed))
    with pytest.raises(ManyviewsError, match=message):
        manyviews.sample(lake, 10)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["next.csv", "next.xlsx"])
def test_a_labelled_sample_goes_into_prevalence_and_train(score, cli, posts, encoder, name):
    posts = posts.with_columns(id="-" + pl.col("id"), text="@sam é " + pl.col("text"))
    posts.write_parquet("posts.parquet")
    score()
    command = ["sample", "--input", "posts.scored.parquet", "--size", 80, "--output", name]
    assert cli(*command).status == 0
    written = Path(name).read_bytes()
    assert ("--overwrite" in cli(*command).err, Path(name).read_bytes()) == (True, written)
    labels = ["ironic", "not ironic"] * 35 + [None] * 10
    if name == "next.csv":
        pl.read_csv(name).with_columns(label=pl.Series(labels)).write_csv(name)
    else:
        book = openpyxl.load_workbook(name)
        for row, label in enumerate(labels, 2):
            book.active.cell(row, 4, label)
        book.save(name)
    (found,) = json.loads(
        cli("prevalence", "--input", "posts.scored.parquet", "--labelled", name, "--json").out
    )
    assert found["labelled"] == 70
    trained = manyviews.train(name, encoder=encoder, layers=[1]).posts()
    assert len(trained.join(posts, on=["id", "text"])) == 70
