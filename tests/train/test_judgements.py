"""Group differences must be real. Simulated annotators judge posts with cues that a tiny encoder reads."""

import shutil
import tracemalloc

import numpy as np
import polars as pl
import pytest

import manyviews

GROUPS = {"large": 60, "middle": 12, "small": 3}
TONES = np.array(["no no no", "the day", "great great great"])


def simulate(posts, seed=0, groups=GROUPS, per_post=9, spread=0.0, lean=0.0, on_questions=0.0):
    """Annotators' leans have this spread. The middle group leans further, and further still on questions."""
    random = np.random.default_rng(seed)
    tone, asks = random.integers(3, size=len(posts)), random.random(len(posts)) < 0.3
    texts = pl.Series(TONES[tone]) + " " + posts["text"].str.head(25) + pl.Series(np.where(asks, "?????", ""))
    group = np.repeat(list(groups), list(groups.values()))
    individual = random.normal(0, spread, len(group))
    post = np.repeat(np.arange(len(posts)), per_post)
    who = np.concatenate([random.choice(len(group), per_post, replace=False) for _ in range(len(posts))])
    latent = (tone - 2 + random.normal(0, 0.8, len(posts)))[post] + individual[who]
    latent += (group[who] == "middle") * (lean + on_questions * asks[post])
    rating = np.digitize(latent + random.logistic(size=len(post)), [-2, -1, 0, 1]) + 1
    columns = {"id": post, "text": texts[post], "annotator": who, "group": group[who], "rating": rating}
    return pl.DataFrame(
        columns | {"label": (rating > 3).astype(int), "asks": asks[post], "individual": individual[who]}
    )


@pytest.fixture
def scored(trainer):
    """Each post of a table, with every group's probability under a model trained on it."""

    def score(table, **settings):
        run = trainer(table, **{"by": ["group"]} | settings)
        model, posts = (
            run.models()[0],
            table.unique("id", maintain_order=True).with_columns(context=pl.lit(None, pl.String)),
        )
        predicted = model.verdicts(model.network.features(posts)).probabilities[..., 1]
        return posts.select("asks").hstack(
            pl.DataFrame(predicted, [each.value for each in run.record.perspectives])
        )

    return score


@pytest.mark.parametrize("anonymous", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_labels_shuffled_within_posts_give_no_differences(scored, posts, seed, anonymous):
    table = simulate(posts, seed, spread=1, lean=1.5)
    table = table.with_columns(pl.col("label").shuffle(seed).over("id")).drop(["annotator"] * anonymous)
    predicted = scored(table).select(*GROUPS).to_numpy()
    assert np.ptp(predicted.mean(axis=0)) <= 0.03
    assert np.ptp(predicted, axis=1).mean() <= 0.05
    assert predicted.mean() == pytest.approx(table["label"].mean(), abs=0.02)
    assert predicted.std() > 0.08


def test_majority_labels_would_invent_them(scored, posts):
    assert np.ptp(scored(simulate(posts), learn_from="majority").select(*GROUPS).mean().row(0)) > 0.05


@pytest.mark.slow
@pytest.mark.parametrize("model", ["logistic", "svm", "forest", "xgboost", "roberta-shared"])
def test_a_real_lean_is_found_at_its_size(scored, posts, model):
    table = simulate(posts, spread=0.3, lean=1.5)
    rates = dict(table.group_by("group").agg(pl.col("label").mean()).iter_rows())
    predicted = scored(table, model=model, learning_rate=2e-3).mean()
    assert (predicted["middle"] - predicted["large"]).item() == pytest.approx(
        rates["middle"] - rates["large"], abs=0.08
    )


def test_annotators_are_the_unit_of_evidence(scored, posts):
    """Three people who lean as a quarter of all people do are no evidence, however much they judged."""
    table, rank = simulate(posts, per_post=30, spread=1.2), pl.col("individual").rank("dense")
    others = pl.when(rank % 2 == 0).then(pl.lit("large")).otherwise(pl.lit("middle"))
    table = table.with_columns(group=pl.when(rank.is_between(55, 57)).then(pl.lit("small")).otherwise(others))
    rates = dict(table.group_by("group").agg(pl.col("label").mean()).iter_rows())
    known, anonymous = (scored(each).mean() for each in (table, table.drop("annotator")))
    gaps = [(predicted["small"] - predicted["large"]).item() for predicted in (known, anonymous)]
    assert gaps[0] < 0.6 * (rates["small"] - rates["large"]) < gaps[1]


def test_one_annotator_who_always_says_yes_is_not_a_groups_lean(scored, posts):
    table = simulate(posts, spread=0.3)
    table = table.with_columns(label=pl.when(pl.col("annotator") == 74).then(1).otherwise("label"))
    rates = dict(table.group_by("group").agg(pl.col("label").mean()).iter_rows())
    predicted = scored(table).mean()
    assert abs((predicted["small"] - predicted["large"]).item()) <= (rates["small"] - rates["large"]) / 3


def test_a_difference_on_one_kind_of_post_stays_on_that_kind(scored, posts):
    predicted = scored(simulate(posts, per_post=20, spread=0.3, on_questions=2.5))
    gaps = dict(predicted.group_by("asks").agg((pl.col("middle") - pl.col("large")).mean()).iter_rows())
    assert gaps[True] > 0.3
    assert abs(gaps[False]) < 0.07


def test_rows_that_are_one_per_group_are_learnt_as_they_are(trainer, posts):
    rows = simulate(posts).unique(["id", "group"], maintain_order=True).drop("annotator")
    as_given, by_majority = (trainer(rows, by=["group"], **how) for how in ({}, {"learn_from": "majority"}))
    assert as_given.record.files == by_majority.record.files


@pytest.mark.slow
@pytest.mark.parametrize("ordered", [True, False])
def test_numeric_labels_are_ratings_when_that_predicts_better(trainer, posts, ordered):
    table = simulate(posts, per_post=3).with_columns(label="rating")
    if not ordered:  # the middle number is the class of questions
        table = table.with_columns(
            label=pl.when("asks").then(2).when(pl.col("rating") > 3).then(3).otherwise(1)
        )
    assert trainer(table, by=[]).record.decision.ordinal == ordered
    assert trainer(table, by=[], scale="nominal" if ordered else "ordinal").record.decision.ordinal != ordered


@pytest.mark.slow
def test_an_ordinal_model_gives_expected_ratings_and_each_annotators_label(trainer, posts):
    table = simulate(posts, spread=1.5, per_post=12).with_columns(label="rating")
    run, test = trainer(table.filter(pl.col("id") < 280), by=["annotator"]), table.filter(pl.col("id") >= 280)
    bundle = manyviews.export(run, out=run.folder.with_name("bundle"))
    scored = manyviews.Scorer(bundle, device="cpu").score(test.select("text"), no_context=True)
    names = {int(who): name for name, who in run.record.pseudonyms.items()}
    chances = np.array(
        [
            [scored[f"p_{names[who]}_{k}"][row] for k in range(1, 6)]
            for row, who in enumerate(test["annotator"])
        ]
    )
    expected = [scored[f"expected_{names[who]}"][row] for row, who in enumerate(test["annotator"])]
    assert np.allclose(expected, chances @ np.arange(1, 6), atol=1e-4)
    assert np.corrcoef(expected - scored["expected"].to_numpy(), test["individual"])[0, 1] > 0.9
    assert scored["expected"].mean() == pytest.approx(test["label"].mean(), abs=0.2)

    test.write_parquet(path := run.folder.with_name("test.parquet"))
    result = manyviews.evaluate(path, bundle=bundle.folder, device="cpu")
    medians = 1 + (chances.cumsum(axis=1) < 0.5).sum(axis=1)
    assert result.annotator_error == pytest.approx(
        np.abs(medians - test["label"].to_numpy()).mean() / 5, abs=1e-3
    )
    one_for_all = (scored["prediction"] - test["label"]).abs().mean() / 5
    assert result.annotator_error < 0.85 * one_for_all
    assert (result.tied_posts, result.absolute_error < 1) == (0, True)
    shutil.rmtree(run.folder)
    assert manyviews.evaluate(path, bundle=bundle.folder, device="cpu").annotator_error is None


def test_a_scale_cut_in_two_is_evaluated_on_its_ratings(trainer, posts):
    run = trainer(simulate(posts).with_columns(label="rating"), by=["group"], positive="4,5")
    bundle = manyviews.export(run, out=run.folder.with_name("bundle"))
    assert manyviews.evaluate(run.record.config["data"], bundle=bundle.folder, device="cpu").auc > 0.7
    assert "stands for 4, 5" in (bundle.folder / "README.md").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("run")  # so that what the first training imports is not counted
def test_memory_follows_the_judgements_and_not_posts_times_perspectives(trainer, posts):
    many = pl.concat([posts] * 30).with_columns(text=pl.int_range(pl.len()).cast(pl.String))
    table = simulate(many, groups={"all": 3000}, per_post=3, spread=1)
    tracemalloc.start()
    try:
        run = trainer(table, by=["annotator"], layers=[1])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(run.record.perspectives) > 2990
    assert peak < len(many) * 3000 * 2 * 4
