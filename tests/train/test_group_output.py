"""`groups --tables` and `--plot`, and the report's posts where groups differ."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import manyviews
from benchmarks.simulator.studies import NOISIER, Design, simulate

DISPUTED = [f"post {number}" for number in range(20)]


@pytest.fixture(scope="module")
def table():
    """Two groups give opposite labels to the disputed posts."""
    table = simulate(Design((10, 10, 10), 150, per_post=30), 0)[0]
    parted = pl.col("text").is_in(DISPUTED) & (pl.col("group") != "g2")
    return table.with_columns(label=pl.when(parted).then(pl.col("group") == "g0").otherwise("label"))


def test_the_tables_hold_the_studys_figures_and_the_real_votes(table, tmp_path):
    found = manyviews.groups(table, by="group", tables=tmp_path).traits["group"]
    groups, contrasts, posts, people = (
        pl.read_csv(tmp_path / f"{name}.csv") for name in ("groups", "contrasts", "posts", "annotators")
    )
    rates = {name: group.rate for name, group in found.groups.items()}
    assert dict(groups["group", "rate"].rows()) == pytest.approx(rates, abs=1e-3)
    gaps = [rates[first] - rates[second] for first, second in contrasts["first", "second"].rows()]
    assert (len(gaps), contrasts["difference"].to_list()) == (3, pytest.approx(gaps, abs=1e-3))

    discovered = set(posts.filter(pl.col("false_discovery_rate") <= 0.05)["text"])
    assert set(DISPUTED) <= discovered
    assert len(discovered) <= 23
    assert posts["votes"][0].startswith("g0: 10 × 1; g1: 10 × 0; g2: ")

    judged = table.with_columns(others=(pl.col("label").sum().over("text") - pl.col("label")) / 29)
    judged = judged.filter(annotator=people["annotator"][0])
    assert len(people) == 30
    assert people["agreement"][0] == pytest.approx(
        np.corrcoef(judged["label"], judged["others"])[0, 1], abs=1e-3
    )
    assert people["lean"][0] == pytest.approx((judged["label"] - judged["others"]).mean(), abs=0.01)


def test_a_contrast_that_noise_explains_is_marked(tmp_path):
    table = simulate(NOISIER["15 of 60 answer a third at random, class of 20%"], 0)[0]
    assert not manyviews.groups(table, by="group", tables=tmp_path).traits["group"].differs
    (contrast,) = pl.read_csv(tmp_path / "contrasts.csv").to_dicts()
    assert (contrast["p_value"] < 0.05, contrast["explained_by_noise"]) == (True, True)


def test_no_post_is_discovered_where_groups_are_dealt_at_random(table, tmp_path):
    manyviews.groups(table.with_columns(group=pl.col("annotator") % 2), by="group", tables=tmp_path)
    assert pl.read_csv(tmp_path / "posts.csv")["false_discovery_rate"].min() > 0.1


def test_users_text_stays_text_and_their_files_stay_theirs(table, cli):
    table.with_columns(text="=1+" + pl.col("text"), group="@$\\bad{$" + pl.col("group")).write_csv("a.csv")
    command = "groups", "--data", "a.csv", "--by", "group", "--tables", "out", "--plot", "rates.svg"
    assert [cli(*command).status for _ in range(2)] == [0, 0]
    assert pl.read_csv("out/posts.csv")["text"].str.starts_with("'=").all()
    assert pl.read_csv("out/groups.csv")["group"].str.starts_with("'@").all()
    assert "<svg" in Path("rates.svg").read_text()
    Path("out/posts.csv").write_text("text\nMy own\n")
    assert "did not write it" in cli(*command).err
    assert Path("out/posts.csv").read_text() == "text\nMy own\n"


def test_the_report_shows_the_posts_whose_votes_part_the_groups(table, bundle, tmp_path):
    def section(annotations):
        named = annotations.with_columns(
            pl.col("label").replace_strict({0: "not ironic", 1: "ironic"}),
            context=pl.lit("Well?"),
            region=pl.col("group").replace({"g0": "north", "g1": "south", "g2": "west"}),
        )
        manyviews.evaluate(named, bundle=bundle, report=tmp_path / "report.html", device="cpu")
        return (tmp_path / "report.html").read_text().split("beyond noise</h2>")[1].split("<h2>")[0]

    assert section(table).count("north: 10 × ironic; south: 10 × not ironic") == 8
    assert "None: no post" in section(table.with_columns(pl.col("label").shuffle(0).over("text")))
