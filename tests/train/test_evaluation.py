import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score, roc_auc_score
from tiny import make_corpora

import manyviews
from manyviews_train.assess import comparison, trials
from manyviews_train.config import EXAMPLE_DATA, make_config
from manyviews_train.data.annotations import read_annotations


def test_evaluate_agrees_with_the_scored_file(cli, bundle, scorer, annotations, posts):
    result = json.loads(
        cli("evaluate", "--data", EXAMPLE_DATA, "--bundle", bundle, "--device", "cpu", "--json").out
    )
    truth = annotations.group_by("id", maintain_order=True).agg((pl.col("label") == "ironic").mean() > 0.5)[
        "label"
    ]
    scored = scorer.score(posts)
    assert result["macro_f1"] == pytest.approx(
        f1_score(truth, scored["prediction"] == "ironic", average="macro")
    )
    assert result["auc"] == pytest.approx(roc_auc_score(truth, scored["probability"]), abs=1e-4)
    assert result["macro_f1_interval"][0] < result["macro_f1"] < result["macro_f1_interval"][1]
    assert result["seen_in_training"] == 360
    assert sum(result["decision_share"].values()) == pytest.approx(1)
    assert [p["own_posts"] for p in result["perspectives"].values()] == [
        sum(p.label_counts) for p in scorer.manifest.perspectives
    ]


def test_the_report_is_self_contained_and_escapes_users_text(trainer, annotations, tmp_path):
    marked = annotations.with_columns(
        text="<script>x</script>" + pl.col("text"), region="<img src=x> $\\bad{$" + pl.col("region")
    )
    run = trainer(marked)
    bundle = manyviews.export(run, out=tmp_path / "bundle").folder
    manyviews.evaluate(
        run.record.config["data"], bundle=bundle, report=tmp_path / "report.html", device="cpu"
    )
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert page.count("<img") == page.count('<img src="data:') == 2
    assert "<img" not in (bundle / "README.md").read_text().replace("\\<", "")


def test_compare_continues_and_says_when_seeds_are_too_few(cli, encoder, tmp_path, monkeypatch):
    epic = make_corpora(tmp_path) / "epic"
    command = [
        "compare",
        "--data",
        epic / "train.parquet",
        "--test",
        epic / "test.parquet",
        "--by",
        "perspective",
    ]
    command += [
        "--encoder",
        encoder,
        "--preset",
        "paper",
        "--model",
        "logistic",
        "--model",
        "svm",
        "--seeds",
        "1-2",
    ]
    first = json.loads(cli(*command, "--json").out)
    assert {row["groups"] for row in first["rows"]} == {"real", "none", "shuffled"}
    assert any("cannot reject" in note for note in first["notes"])
    assert any(len(set(row["by_seed"])) == 2 for row in first["rows"])
    monkeypatch.setattr(trials, "fit_network", None)
    assert json.loads(cli(*command, "--json").out)["rows"] == first["rows"]
    assert "over posts" in cli(*command).out


def test_compare_joins_traits_that_its_test_file_lacks(cli, encoder, annotations):
    raw = annotations.rename({"annotator": "who"})
    raw.drop("region").write_csv("raw.csv")
    raw.select("who", "region").unique().write_csv("people.csv")
    raw.select("text", "context", "label").unique("text", maintain_order=True).write_csv("test.csv")
    options = "--data raw.csv --test test.csv --traits people.csv --annotator-column who --by region"
    quick = "--preset paper --model logistic --seeds 1 --no-controls --json"
    result = json.loads(cli("compare", *options.split(), *quick.split(), "--encoder", encoder).out)
    assert list(result["decision_share"]["logistic/none"]) == ["region_north", "region_south", "region_west"]


@pytest.mark.parametrize("known_annotators", [True, False])
def test_shuffled_groups_keep_their_sizes(annotations, tmp_path, known_annotators):
    annotations.drop([] if known_annotators else ["annotator"]).write_parquet(tmp_path / "a.parquet")
    real = read_annotations(make_config({"data": str(tmp_path / "a.parquet"), "by": ["region"]}))
    shuffled = comparison.shuffle_groups(real, 0)
    unit = "annotator" if known_annotators else "post"
    sizes = [
        side.judgements.hstack(side.traits).group_by("region").agg(pl.col(unit).n_unique()).sort("region")
        for side in (real, shuffled)
    ]
    assert sizes[0].equals(sizes[1])
    assert np.mean(real.traits["region"].to_numpy() != shuffled.traits["region"].to_numpy()) > 0.3
