"""What must hold of every estimator. Each claim is also tested with its guard removed, where it must fail."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import manyviews
from manyviews_train.config import make_config
from manyviews_train.data import splits
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.data.question import Question
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit.estimators import ESTIMATORS, estimator_class
from manyviews_train.fit.estimators.distillation import Distilled
from manyviews_train.fit.estimators.paper import SeparateHeads
from manyviews_train.fit.groups.deviations import JudgementModel
from manyviews_train.fit.held_out import validate
from manyviews_train.runs import teacher

TUNING = {"learning_rate": 1e-2, "batch_size": 32, "patience": 30, "layers": [1]}
# Settings under which each can learn its training labels by heart, and so would show a leak.
MEMORISERS = {
    "frozen": {"model": "svm", "kernel": "rbf"},
    "separate heads": {"model": "svm", "kernel": "rbf", "share_strength": False},
    "table": {"model": "table"},
    "tuned": {"model": "tuned", "epochs": 15} | TUNING,
    "shared encoder": {"model": "roberta-shared", "epochs": 15} | TUNING,
    "separate encoders": {"model": "roberta", "epochs": 15, "pooling": [["reply"]]} | TUNING,
}
SPLITS = ["folds", "holdout", "given", "given by group", "fitted teacher", "stored teacher", "tuned teacher"]
DISTINCT, COPIES = 200, 4
HELD, HELD_BY_ONE_GROUP = 70, 90  # the first texts, under a split column


def estimator_of(name):
    return estimator_class(make_config({"data": "unused"} | MEMORISERS[name]))


def case(name, *others):
    is_slow = MEMORISERS[name]["model"] in ("roberta", "roberta-shared") or "teacher" in str(others)
    return pytest.param(name, *others, marks=[pytest.mark.slow] * is_slow)


CASES = [
    case(name, split)
    for name in MEMORISERS
    for split in SPLITS
    if split != "folds" or estimator_of(name).cross_validates
]


def test_every_estimator_is_tested_here():
    assert set(map(estimator_of, MEMORISERS)) == {*ESTIMATORS.values(), SeparateHeads}


@pytest.fixture(scope="module")
def texts(posts):
    """Short, distinct and meaningless."""
    words = posts["text"].str.extract_all(r"\b[a-z]{3,}\b").explode().value_counts(sort=False)
    common = words.sort("count", "text", descending=True)["text"].head(150).to_numpy()
    random = np.random.default_rng(0)
    return pl.Series("text", [" ".join(random.choice(common, 5)) for _ in range(DISTINCT)])


@pytest.fixture(scope="module")
def noise(texts):
    """Each text comes under several ids, with one random label on which two groups of three agree.

    Both split columns put some copies of a text in training and others in validation.
    """
    label = np.random.default_rng(5).integers(2, size=DISTINCT)
    rows = (
        pl.DataFrame({"text": texts, "label": label, "number": np.arange(DISTINCT)})
        .join(pl.DataFrame({"copy": np.arange(COPIES)}), how="cross")
        .with_row_index("id")
        .join(pl.DataFrame({"annotator": np.arange(6), "group": list("aaabbb")}), how="cross")
    )
    held = (pl.col("number") < HELD) & (pl.col("copy") == 0)
    held_by_one_group = (
        (pl.col("number") < HELD_BY_ONE_GROUP) & (pl.col("copy") == 0) & (pl.col("group") == "a")
    )
    sides = {"given": held, "given by group": held | held_by_one_group}
    return rows.with_columns(
        pl.when(rule).then(pl.lit("validation")).otherwise(pl.lit("train")).alias(name)
        for name, rule in sides.items()
    )


@pytest.fixture
def auc_on_noise(trainer, noise, texts, encoder, tmp_path):
    def train(name, split):
        settings = {"by": ["group"]} | MEMORISERS[name]
        if split in ("folds", "holdout"):
            settings["validation"] = split
        elif split.startswith("given"):
            settings["split_column"] = split
        else:  # near copies of the labelled posts, on which a teacher would repeat their labels
            pl.concat(texts + end for end in ("!", "?", "!!")).to_frame().write_csv(tmp_path / "posts.csv")
            settings |= {"unlabelled": tmp_path / "posts.csv", "teacher_encoder": encoder}
        if split == "stored teacher":
            # Calibration or group effects would flatten its scores on noise, and so hide a leak.
            unflattened = {"calibration": "none", "learn_from": "majority"}
            settings["teacher"] = trainer(noise, by=["group"], **MEMORISERS["frozen"] | unflattened).folder
        if split == "tuned teacher":
            settings["teacher"] = trainer(noise, by=["group"], **MEMORISERS["tuned"]).folder
        return trainer(noise, **settings).record.quality.auc

    return train


@pytest.mark.parametrize(("name", "split"), CASES)
def test_noise_labels_on_repeated_texts_are_predicted_at_chance(auc_on_noise, name, split):
    """Over draws of the labels, the AUC has a mean of 0.5 and a spread of 0.06, or 0.1 for a holdout.

    So chance alone can pass the limit, and the seed is one under which it does not. The tests below show
    that a leak passes it under that seed.
    """
    assert auc_on_noise(name, split) < 0.68


@pytest.mark.slow
@pytest.mark.parametrize(("name", "split"), CASES)
def test_they_would_not_be_if_duplicates_went_unnoticed(auc_on_noise, monkeypatch, name, split):
    monkeypatch.setattr(splits, "duplicate_groups", lambda posts, _: np.arange(len(posts)))
    if split in ("stored teacher", "tuned teacher"):  # these match their posts with the student's by text
        monkeypatch.setattr(teacher, "has_duplicate_in", lambda texts, _: np.zeros(len(texts), bool))
    assert auc_on_noise(name, split) > 0.72


@pytest.mark.parametrize("name", [case(name) for name in MEMORISERS])
def test_they_would_not_be_if_a_fold_hid_nothing(auc_on_noise, monkeypatch, name):
    monkeypatch.setattr(splits.Fold, "train_targets", lambda self, targets: targets)
    assert auc_on_noise(name, "given") > 0.72


@pytest.mark.slow
@pytest.mark.parametrize("name", ["frozen", "table"])
def test_they_would_not_be_if_a_stored_teacher_kept_its_head(auc_on_noise, monkeypatch, name):
    monkeypatch.setattr(splits.Fold, "hidden", property(lambda self: np.zeros(len(self.train), bool)))
    assert auc_on_noise(name, "stored teacher") > 0.72


def fit_of(table, settings, encoder, work, unlabelled=None):
    config = make_config({"data": "a table", "teacher_encoder": str(encoder), "device": "cpu"} | settings)
    dataset = make_dataset(read_annotations(config, table=table), config)
    estimator = estimator_class(config)(config, Embedder(Encoder(encoder), "cpu"), work)
    split = estimator.split(dataset)
    if unlabelled is not None:
        estimator = Distilled(estimator, teacher.make_teacher(config, dataset, {}, work), unlabelled)
    return estimator.fit(dataset, split)[0]


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("split", ["given", "given by group"])
@pytest.mark.parametrize("name", [case(name) for name in MEMORISERS])
def test_a_teachers_labels_do_not_depend_on_held_out_ones(
    noise, encoder, tmp_path, monkeypatch, name, split, guarded
):
    """A logistic teacher recalls too little for an AUC to show its leak, so its labels are compared."""
    if not guarded:
        monkeypatch.setattr(splits.Fold, "hidden", property(lambda self: np.zeros(len(self.train), bool)))
    settings = MEMORISERS[name] | {"by": ["group"], "split_column": split, "epochs": 1}
    table = noise.filter(pl.col("copy") == 0)
    unlabelled = (
        table.unique("id")
        .sort("id")
        .select(pl.col("id").cast(str), pl.col("text") + "!", context=pl.lit(None, pl.String))
    )
    flipped = table.with_columns(label=pl.col("label") ^ (pl.col(split) == "validation").cast(pl.Int64))
    fits = [fit_of(each, settings, encoder, tmp_path, unlabelled) for each in (table, flipped)]
    first, second = (fit.training_set.pseudo_labels.probabilities(fit.split.served) for fit in fits)
    assert np.array_equal(first, second) == guarded
    if name == "tuned":  # the teacher also relabels the labelled posts, but no held-out one
        assert first[DISTINCT:][:HELD].any() != guarded
        assert first[DISTINCT:][HELD_BY_ONE_GROUP:].all()


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("validation", ["folds", "holdout"])
def test_annotators_effects_do_not_recall_held_out_judgements(
    noise, encoder, tmp_path, monkeypatch, validation, guarded
):
    """Each annotator judges the copies of one text, at random, so nothing else can predict them."""
    if not guarded:
        fit = JudgementModel.fit
        monkeypatch.setattr(JudgementModel, "fit", lambda model, held: fit(model, np.zeros_like(held)))
    person = (noise["number"] * 6 + noise["annotator"]).to_numpy()
    table = noise.with_columns(
        annotator=person, label=np.random.default_rng(0).integers(2, size=6 * DISTINCT)[person]
    )
    settings = {"by": ["annotator"], "model": "table", "validation": validation}
    held_out = validate(fit_of(table.filter(pl.col("number") < 100), settings, encoder, tmp_path)).held_out
    judged = held_out.targets.any(axis=2)
    area = roc_auc_score(held_out.targets[judged].argmax(axis=1), np.diff(held_out.scores[judged])[:, 0])
    assert area < 0.62 if guarded else area > 0.9


@pytest.fixture
def learnt_lean(trainer, texts, encoder, tmp_path):
    """The groups say yes to 30% and 60% of the posts. Gives the gap between their mean probabilities."""
    rows = texts.to_frame().with_row_index("id").join(pl.DataFrame({"annotator": np.arange(20)}), how="cross")
    leans = (rows["annotator"] >= 10).to_numpy()
    label = np.random.default_rng(0).random(len(rows)) < np.where(leans, 0.6, 0.3)
    rows = rows.with_columns(label=label, group=np.where(leans, "b", "a"))

    def train(name, taught):
        settings = MEMORISERS[name] | {"epochs": 1}
        if taught:
            (texts + "!").to_frame().write_csv(tmp_path / "posts.csv")
            settings |= {"unlabelled": tmp_path / "posts.csv", "teacher_encoder": encoder}
        model = trainer(rows, by=["group"], **settings).models()[0]
        new_posts = (texts + " now").to_frame().with_columns(context=pl.lit(None, pl.String))
        a, b = model.verdicts(model.network.features(new_posts)).probabilities[..., 1].mean(axis=0)
        return b - a

    return train


@pytest.mark.parametrize("taught", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", MEMORISERS)
def test_a_planted_lean_is_recovered(learnt_lean, name, taught):
    assert learnt_lean(name, taught) == pytest.approx(0.3, abs=0.08)


@pytest.mark.parametrize("name", MEMORISERS)
def test_it_would_not_be_without_group_effects_or_separate_targets(learnt_lean, monkeypatch, name):
    fit = JudgementModel.fit

    def no_effects(model, held):
        deviations = fit(model, held)
        return replace(deviations, weights=0 * deviations.weights, bias=0 * deviations.bias)

    monkeypatch.setattr(JudgementModel, "fit", no_effects)
    monkeypatch.setattr(Question, "perspective_targets", lambda self: self.pooled_targets().repeat(2, axis=1))
    assert abs(learnt_lean(name, taught=False)) < 0.08


def test_the_estimator_that_the_docs_walk_through_trains_and_exports(trainer, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    module = {}
    exec(page.split("```python")[1].split("```")[0], module)
    monkeypatch.setitem(ESTIMATORS, "logistic", module["FirstLayer"])
    run = trainer()
    assert run.record.provenance.layers == 1
    assert "fp32" in manyviews.export(run, out=run.folder.with_name("bundle")).manifest.precisions
