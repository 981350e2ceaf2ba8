import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import confusion_matrix, f1_score, log_loss, recall_score, roc_auc_score
from tiny import make_corpora

import manyviews
from manyviews_score.errors import ManyviewsError
from manyviews_score.runtime.engine import Engine
from manyviews_train.assess import comparison, evaluation, predictions, timed_fits
from manyviews_train.config import EXAMPLE_DATA, make_config
from manyviews_train.data.annotations import read_annotations


def test_evaluate_agrees_with_the_scored_file(cli, bundle, scorer, annotations, posts):
    result = json.loads(
        cli("evaluate", "--data", EXAMPLE_DATA, "--bundle", bundle, "--device", "cpu", "--json").out
    )
    shares = annotations.group_by("id", maintain_order=True).agg((pl.col("label") == "ironic").mean())
    truth, scored = shares["label"] > 0.5, scorer.score(posts)
    assert result["macro_f1"] == pytest.approx(
        f1_score(truth, scored["probability"] >= scorer.threshold, average="macro")
    )
    assert result["auc"] == pytest.approx(roc_auc_score(truth, scored["probability"]), abs=1e-4)
    assert result["macro_f1_interval"][0] < result["macro_f1"] < result["macro_f1_interval"][1]
    assert result["seen_in_training"] == 360
    assert sum(result["decision_share"].values()) == pytest.approx(1)
    judged = annotations.filter(region="west").join(scored.select("id", "p_region_west"), on="id")
    loss = log_loss(judged["label"] == "ironic", judged["p_region_west"])
    assert result["perspectives"]["region_west"]["own_log_loss"] == pytest.approx(loss, abs=1e-4)


AWKWARD_POSTS = [
    ("Oh, great.", "The train is cancelled."),
    ("Oh, great.", "The train is cancelled."),
    ("Oh, great.", "You passed."),
    ("Oh, great.", None),
    ("Oh, great.", ""),
    ("  Oh,\u00a0great.\n", " The train is cancelled. "),
    (None, "The train is cancelled."),
    ("", None),
    ("\u200b", "Rain."),
    ("long " * 999, "long " * 999),
    ("ПРЕКРАСНО " * 9, "Rain."),
    ("@someone look https://example.com &amp; 😀", "Rain."),
]


@pytest.fixture(scope="module")
def bundles(bundle, trainer):
    by_annotator = trainer(by=["annotator"])
    return {
        "groups": bundle,
        "annotators": manyviews.export(by_annotator, out=by_annotator.folder.with_name("bundle")).folder,
    }


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("groups", {}),
        ("groups", {"no_context": True, "deduplicate": False}),
        ("groups", {"perspectives": ["generation", "west"], "threshold": 0.2}),
        ("groups", {"aggregation": "majority", "precision": "fp32"}),
        ("annotators", {}),
        ("annotators", {"perspectives": "one"}),
    ],
)
def test_evaluate_and_score_agree_on_awkward_posts(bundles, posts, kind, options, monkeypatch):
    folder, options = bundles[kind], {"device": "cpu"} | options
    if options.get("perspectives") == "one":
        options["perspectives"] = manyviews.Scorer(folder, device="cpu").questions[0].perspectives[3]
    awkward = pl.DataFrame(AWKWARD_POSTS, ["text", "context"], orient="row")
    table = pl.concat([awkward, posts.drop("id").head(30)]).with_row_index("id")
    table = table.with_columns(label=pl.Series(["ironic", "not ironic"] * (len(table) // 2)))
    calls = []

    def recording(**fields):
        calls.append(real(**fields))
        return calls[-1]

    real = predictions.Predictions
    monkeypatch.setattr(predictions, "Predictions", recording)
    monkeypatch.setattr(predictions, "_CELLS_AT_ONCE", 200)
    result = manyviews.evaluate(table, bundle=folder, id_column="id", **options)

    no_context = options.pop("no_context", False)
    scorer = manyviews.Scorer(folder, **options)
    scored = scorer.score(table, no_context=no_context)
    read = scored.filter(pl.col("status") != "empty")
    (found,) = calls
    assert (result.empty_rows, result.posts) == (3, len(read))
    assert found.probability[:, 1] == pytest.approx(read["probability"].to_numpy(), abs=1e-6)
    assert found.calibrated.probabilities[..., 1] == pytest.approx(read.select("^p_.*$").to_numpy(), abs=1e-6)
    assert found.unfamiliar.tolist() == (read["status"] == "unfamiliar").to_list()
    labels = np.array(scorer.manifest.labels)[found.labels[scorer.rule]]
    assert labels[~found.unfamiliar].tolist() == read["prediction"].drop_nulls().to_list()


def test_evaluate_refuses_an_overflow_as_score_does(bundle, scorer, posts, monkeypatch):
    monkeypatch.setattr(
        evaluation, "Scorer", lambda *_, **__: scorer
    )  # a new one would fail its start-up check
    call = Engine._call
    monkeypatch.setattr(Engine, "_call", lambda *given: [output * np.nan for output in call(*given)])
    with pytest.raises(manyviews.ManyviewsError, match="overflowed"):
        scorer.score(posts)
    with pytest.raises(manyviews.ManyviewsError, match="overflowed"):
        manyviews.evaluate(EXAMPLE_DATA, bundle=bundle)


@pytest.mark.slow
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
    assert page.count("<img") == page.count('<img src="data:') == 5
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
    monkeypatch.setattr(timed_fits, "validate", None)
    assert json.loads(cli(*command, "--json").out)["rows"] == first["rows"]
    shown = cli(*command)
    assert ("scores highest" in shown.out.splitlines()[0], "`manyviews groups`" in shown.out) == (True, True)
    assert shown.err.index("cannot reject") < shown.err.index("seed 1")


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


def test_evaluating_in_windows_changes_nothing_but_what_it_samples(bundle, monkeypatch):
    whole = manyviews.evaluate(EXAMPLE_DATA, bundle=bundle, device="cpu")
    monkeypatch.setattr(predictions, "_CELLS_AT_ONCE", 370)
    monkeypatch.setattr(predictions, "_MOST_SAMPLED_CELLS", 1000)
    windowed = manyviews.evaluate(EXAMPLE_DATA, bundle=bundle, device="cpu")

    def figures(result):
        return [
            result.auc,
            *result.rules.values(),
            *(each.own_log_loss for each in result.perspectives.values()),
        ]

    assert figures(windowed) == pytest.approx(figures(whole), abs=1e-4)
    assert windowed.decision_share != whole.decision_share


@pytest.fixture
def compare(cli, encoder, tmp_path):
    epic = make_corpora(tmp_path) / "epic"
    usual = (
        f"--data {epic}/train.parquet --by perspective --preset paper --model logistic --no-controls --json"
    )
    return lambda test, *options: cli(
        "compare", *usual.split(), "--encoder", encoder, "--test", test, *options
    )


@pytest.mark.slow
def test_compare_in_python_takes_a_lone_name_or_seed_and_refuses_a_frame(encoder, tmp_path):
    epic = make_corpora(tmp_path) / "epic"
    given = {"data": epic / "consensus.parquet", "encoder": encoder, "layers": [1], "out": tmp_path / "out"}
    lone = manyviews.compare(epic / "test.parquet", models="logistic", calibrations="none", seeds=3, **given)
    listed = {"models": ["logistic"], "calibrations": ["none"], "seeds": [3, 3]}
    assert lone.rows == manyviews.compare(epic / "test.parquet", **listed, **given).rows
    for seeds in ([], [-1], [1.5], None):
        with pytest.raises(ManyviewsError, match="seeds"):
            manyviews.compare(epic / "test.parquet", seeds=seeds, **given)
    with pytest.raises(ManyviewsError, match="Save the frame"):
        manyviews.compare(pl.read_parquet(epic / "test.parquet"), **given)


def test_compare_needs_the_test_posts_context(compare):
    pl.read_parquet("epic/test.parquet").drop("context").write_parquet("bare.parquet")
    assert "--no-context" in compare("bare.parquet", "--seeds", 1).err
    assert compare("bare.parquet", "--seeds", 1, "--no-context").status == 0


def test_compare_counts_a_post_once_whatever_numbers_its_rows(compare):
    posts = pl.read_parquet("epic/test.parquet").drop("id")
    pl.concat([posts] * 4).with_row_index("id").write_parquet("numbered.parquet")
    assert f"the {len(posts)} test posts" in compare("numbered.parquet", "--seeds", 1).out


def test_compare_does_not_test_seeds_that_share_a_split(compare):
    Path("my.toml").write_text('split_column = "paper_split"')
    result = json.loads(compare("epic/test.parquet", "--seeds", "1-11", "--config", "my.toml").out)
    assert {(row["p_value"], row["seed_interval"]) for row in result["rows"]} == {(None, None)}
    assert any("split is fixed" in note for note in result["notes"])


def test_precision_recall_and_slices(bundle, scorer, annotations, posts):
    table = annotations.with_columns(long=pl.col("text").str.len_chars() > 45)
    result = manyviews.evaluate(table, bundle=bundle, by=["long", "region"], device="cpu")
    truth = annotations.group_by("id", maintain_order=True).agg(pl.col("label").mode().first())["label"]
    predicted = scorer.score(posts)["prediction"]
    assert result.confusion == confusion_matrix(truth, predicted, labels=["not ironic", "ironic"]).tolist()
    assert result.labels["ironic"].recall == pytest.approx(recall_score(truth, predicted, pos_label="ironic"))
    for column, value, rows in (
        ("long", "true", table.filter("long")),
        ("region", "west", table.filter(region="west")),
    ):
        alone = manyviews.evaluate(rows, bundle=bundle, device="cpu")
        assert (result.slices[column][value].posts, result.slices[column][value].macro_f1) == (
            alone.posts,
            alone.macro_f1,
        )


def test_shuffled_labels_do_not_beat_guessing(cli, bundle, annotations):
    annotations.with_columns(pl.col("label").shuffle(0)).write_csv("shuffled.csv")
    verdicts = [
        cli("evaluate", "--data", data, "--bundle", bundle).out for data in (EXAMPLE_DATA, "shuffled.csv")
    ]
    assert ["beats guessing" in verdict for verdict in verdicts] == [True, False]


@pytest.mark.slow
def test_against_gates_a_rollout(cli, bundle, trainer, annotations):
    worse = manyviews.export(
        trainer(annotations.with_columns(pl.col("label").shuffle(0))), out="worse"
    ).folder

    def gate(new, old, *options):
        result = cli(
            "evaluate", "--data", EXAMPLE_DATA, "--bundle", new, "--against", old, "--by", "region", *options
        )
        return result.status, json.loads(result.out)["against"] if "--json" in options else result.out

    (status, gain), (failed, loss) = gate(bundle, worse, "--json"), gate(worse, bundle, "--json")
    assert (status, gain["verdict"], failed, loss["verdict"]) == (0, "better", 3, "worse")
    assert (gain["gain"], gain["mended"]) == (-loss["gain"], loss["broken"])
    assert gain["flipped"] == len(gain["flips"]) == gain["mended"] + gain["broken"]
    assert gain["perspectives"]["region_west"]["log_loss"] < 0
    assert (gate(bundle, bundle)[0], gate(bundle, bundle, "--min-gain", 0.01)[0]) == (0, 3)
    assert "Could not check for overlap with the old" in gate(bundle, worse, "--report", "a.html")[1]


def test_an_empty_post_is_counted_and_left_out(bundle, annotations):
    table = pl.concat([annotations, annotations.head(1).with_columns(text=pl.lit("\u200b"))])
    result = manyviews.evaluate(table, bundle=bundle, device="cpu")
    assert (result.posts, result.empty_rows) == (360, 1)


def test_a_report_replaces_only_a_report(cli, bundle):
    Path("index.html").write_text("<title>My site</title>")
    command = ["evaluate", "--data", EXAMPLE_DATA, "--bundle", bundle, "--report", "index.html"]
    assert [cli(*command, *more).status for more in ([], ["--overwrite"], [])] == [2, 0, 0]
