"""`evaluate` on a labelled sample describes the posts that it was drawn from."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as reference

import manyviews
from manyviews_score.arrays import softmax
from manyviews_train.assess import charts
from manyviews_train.config import make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.fit import metrics


@pytest.mark.parametrize("classes", [2, 4])
def test_weighted_metrics_agree_with_scikit_learn(classes):
    random = np.random.default_rng(0)
    truth, weights = random.integers(classes, size=300), random.lognormal(size=300)
    scores = np.eye(classes)[truth] + random.normal(size=(300, classes))
    probability = softmax(scores.round())  # rounded, so that some tie
    predicted, weighted = probability.argmax(axis=1), {"sample_weight": weights}
    found = metrics.quality(truth, predicted, probability, np.arange(classes), weights)
    ranked = probability[:, 1] if classes == 2 else probability
    assert found.posts == 300
    assert (found.macro_f1, found.auc, found.brier, found.absolute_error) == pytest.approx(
        (
            reference.f1_score(truth, predicted, average="macro", **weighted),
            reference.roc_auc_score(truth, ranked, multi_class="ovr", **weighted),
            reference.brier_score_loss(truth, ranked, **weighted),
            reference.mean_absolute_error(truth, predicted, **weighted),
        )
    )


def test_a_bin_counts_as_fewer_posts_where_weights_are_uneven():
    truth, probability = np.array([0, 1, 1]), np.full((3, 2), 0.5)
    assert metrics.reliability(truth, probability, np.full(3, 50.0)).effective_posts == pytest.approx([3])
    assert metrics.reliability(truth, probability, np.array([4.0, 1, 1])).effective_posts == pytest.approx(
        [2]
    )


@pytest.mark.slow
@pytest.mark.parametrize("level", [-1.0, -4.0])
def test_weighted_figures_recover_the_whole_set_and_intervals_cover(level):
    random, posts, size, draws = np.random.default_rng(0), 50_000, 500, 400
    logits = random.normal(level, 3, posts)
    chance = 1 / (1 + np.exp(-logits))
    truth, probability = (random.random(posts) < chance).astype(int), np.stack([1 - chance, chance], axis=1)
    new, old = (logits > 0).astype(int), (logits + random.normal(0, 2, posts) > 0).astype(int)
    whole = metrics.quality(truth, new, probability)
    gain = whole.macro_f1 - metrics.macro_f1(truth, old)
    doubt = 0.08 + np.sqrt(chance * (1 - chance))
    inclusion = size * doubt / doubt.sum()
    figures, unweighted, covered = [], [], []
    for _ in range(draws):
        drawn = np.flatnonzero(random.random(posts) < inclusion)
        weights = 1 / inclusion[drawn]
        found = metrics.quality(truth[drawn], new[drawn], probability[drawn], weights=weights)
        figures.append((found.macro_f1, found.auc, found.brier))
        unweighted.append(metrics.macro_f1(truth[drawn], new[drawn]))
        new_f1, old_f1 = (metrics.bootstrap_f1(truth[drawn], labels[drawn], weights) for labels in (new, old))
        lows, highs = np.transpose([metrics.interval(new_f1), metrics.interval(new_f1 - old_f1)])
        covered.append((lows <= [whole.macro_f1, gain]) & ([whole.macro_f1, gain] <= highs))
    assert np.mean(figures, axis=0) == pytest.approx((whole.macro_f1, whole.auc, whole.brier), abs=0.004)
    assert np.mean(unweighted) < whole.macro_f1 - 0.02
    assert np.mean(covered, axis=0).min() >= 0.93


@pytest.fixture(scope="module")
def sampled(annotations):
    weight = 1 + pl.col("id").rank("dense") % 2 + 3 * (pl.col("text").str.len_chars() > 50)
    return annotations.with_columns(sample_weight=weight.cast(pl.Int64))


@pytest.fixture(scope="module")
def weaker_bundle(trainer, annotations):
    run = trainer(annotations.with_columns(pl.col("label").shuffle(0)), by=["annotator", "region"])
    return manyviews.export(run, out=run.folder.with_name("bundle")).folder


def leaves(value, path=""):
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, f"{path}/{key}")
    else:
        yield path, value


@pytest.mark.slow
def test_a_weight_counts_as_that_many_copies_in_every_figure_and_in_no_count(sampled, bundle, weaker_bundle):
    copies = sampled.with_columns(copy=pl.int_ranges("sample_weight")).explode("copy")
    copies = copies.with_columns(id=pl.format("{}-{}", "id", "copy")).drop("sample_weight")
    options = {"bundle": weaker_bundle, "against": bundle, "by": ["generation"], "device": "cpu"}
    weighted, copied, plain = (
        dict(leaves(manyviews.evaluate(table, **options).model_dump()))
        for table in (sampled, copies, sampled.drop("sample_weight"))
    )
    assert (weighted["/weighted"], plain["/weighted"]) == (True, False)
    counts = [path for path, value in weighted.items() if type(value) is int]
    intervals = [path for path in weighted if "interval" in path]
    figures = [path for path, value in weighted.items() if type(value) is float and path not in intervals]
    assert {"/annotator_error", "/against/gain", "/labels/ironic/precision"} < set(figures)
    assert {p: weighted[p] for p in figures} == pytest.approx({p: copied[p] for p in figures}, abs=1e-5)
    assert {p: weighted[p] for p in counts} == {p: plain[p] for p in counts}
    assert all(weighted[path] != plain[path] for path in intervals)


def test_the_output_and_the_report_say_that_they_are_weighted(cli, bundle, sampled, monkeypatch):
    binned = []
    monkeypatch.setattr(
        charts, "reliability", lambda *given: binned.append(given[2]) or metrics.reliability(*given)
    )
    for table, is_weighted in ((sampled, True), (sampled.drop("sample_weight"), False)):
        table.write_csv("labelled.csv")
        shown = cli("evaluate", "--data", "labelled.csv", "--bundle", bundle, "--report", "report.html").out
        words = "weighted to stand for"
        assert (words in shown) == (words in Path("report.html").read_text()) == is_weighted
        assert (np.ptp(binned.pop()) > 0) == is_weighted


@pytest.mark.slow
def test_training_ignores_the_weights(trainer, sampled):
    plain = trainer(sampled.drop("sample_weight")).record.quality
    assert trainer(sampled).record.quality == plain
    assert trainer(sampled.with_columns(sample_weight=pl.lit("lost"))).record.quality == plain


def label_studio(post, votes):
    results = [(who, [{"from_name": "q", "value": {"choices": [label]}}]) for who, label in votes.items()]
    return [
        {"data": post, "annotations": [{"completed_by": who, "result": result} for who, result in results]}
    ]


def mturk(post, votes):
    inputs = {f"Input.{name}": value for name, value in post.items()}
    return [inputs | {"WorkerId": who, "Answer.label": label} for who, label in votes.items()]


def prodigy(post, votes):
    task = {"text": post["text"], "meta": post, "answer": "accept"}
    return [task | {"_annotator_id": who, "accept": [label]} for who, label in votes.items()]


EXPORTS = {
    "plain": lambda post, votes: [post | {"annotator": who, "label": label} for who, label in votes.items()],
    "label studio": label_studio,
    "mturk": mturk,
    "prodigy": prodigy,
    "argilla": lambda post, votes: [post | {"q.responses": [*votes.values()], "q.responses.users": [*votes]}],
    "lewidi": lambda post, votes: [post | {"annotators": ",".join(votes), "annotations": votes}],
    "lists": lambda post, votes: [post | {"label": [*votes.values()], "annotator": [*votes]}],
    "wide": lambda post, votes: [post | votes],
}


@pytest.mark.parametrize("tool", EXPORTS)
@pytest.mark.parametrize("kept", ["sample_weight", "sample_key"])
def test_every_layout_passes_the_weights_through(tmp_path, tool, kept):
    texts = [f"@you post {number}" for number in range(200)]
    scores = {"prediction": "yes", "probability": np.linspace(0, 1, 200), "status": "ok"}
    drawn = manyviews.sample(pl.DataFrame({"id": range(200), "text": texts} | scores), 20)
    votes = {"rater_1": "yes", "rater_2": "no", "rater_3": "yes"}
    records = [
        each for post in drawn.select("id", "text", kept).to_dicts() for each in EXPORTS[tool](post, votes)
    ]
    (tmp_path / "a.json").write_text(json.dumps(records))
    wide = {"label_columns": ["rater_*"]} if tool == "wide" else {}
    found = read_annotations(make_config({"data": str(tmp_path / "a.json")} | wide), weighted=True)
    expected = drawn["sample_weight"].to_numpy()
    assert found.posts["text"].equals(drawn["text"])
    assert found.sample_weights / found.sample_weights.sum() == pytest.approx(
        expected / expected.sum(), rel=1e-3
    )
