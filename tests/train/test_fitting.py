"""Heads, calibrators and decisions on seeded synthetic features."""

from dataclasses import replace

import numpy as np
import pytest
import xgboost
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from manyviews_score.arrays import softmax
from manyviews_score.format.aggregation import Verdicts
from manyviews_train.config import make_config
from manyviews_train.data.votes import one_hot
from manyviews_train.fit import metrics
from manyviews_train.fit.decisions import HeldOut, fit_decision
from manyviews_train.fit.heads import LEARNERS
from manyviews_train.fit.heads.base import Examples


def config(**settings):
    return make_config({"data": "unused"} | settings)


def problem(classes=2, count=300, rare=0.0, seed=0):
    random = np.random.default_rng(seed)
    features = random.normal(3, 2, (count, 12)).astype(np.float32)
    logits = (features[:, :classes] - 3) + random.gumbel(size=(count, classes)) - rare * np.arange(classes)
    return features, logits.argmax(axis=1)


def test_logistic_equals_scikit_learn():
    features, labels = problem()
    head = LEARNERS["logistic"](config()).fit(
        Examples(features, one_hot(labels[:, None], 2)), {"penalty": 0.5, "deviation_scale": 1.0}
    )
    scaled = (features - features.mean(0)) / features.std(0)
    expected = LogisticRegression(alpha=0.5 * 12, tol=1e-8).fit(scaled, labels).predict_proba(scaled)
    assert np.abs(softmax(head.scores(features))[:, 0] - expected).max() < 0.005


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_svm_equals_scikit_learn_in_size_and_sign(kernel):
    features, labels = problem()
    head = LEARNERS["svm"](config()).fit(
        Examples(features, one_hot(labels[:, None], 2)), {"kernel": kernel, "cost": 1.0}
    )
    scaled = (features - features.mean(0)) / features.std(0) / 12**0.5
    expected = (
        SVC(kernel=kernel, gamma=1, class_weight="balanced").fit(scaled, labels).decision_function(scaled)
    )
    assert np.abs(head.scores(features)[:, 0, 1] - expected).max() < 0.01


@pytest.mark.parametrize(("classes", "rare"), [(2, 0), (2, 5), (3, 0)])
@pytest.mark.parametrize(("model", "min_child_weight"), [("forest", 0), ("xgboost", 1), ("xgboost", 100)])
def test_trees_with_sharp_ramps_equal_their_library(model, min_child_weight, classes, rare):
    """Covers trees that are a single leaf, and a rare positive class."""
    (features, labels), unseen = (
        problem(classes, 80 if min_child_weight == 100 else 300, rare),
        problem(seed=1)[0],
    )
    learner, hyperparameters = (
        LEARNERS[model](config()),
        {"depth": 3, "trees": 8, "min_child_weight": min_child_weight},
    )
    grown = learner.grow(features, labels, np.ones(len(labels)), classes, hyperparameters)
    head = learner.assemble([grown], np.full(12, 1e-7, np.float32), classes, 3)
    expected = grown.predict(unseen if model == "forest" else xgboost.DMatrix(unseen)).reshape(
        len(unseen), -1
    )
    found = softmax(head.scores(unseen))[:, 0, -expected.shape[1] :]
    assert np.abs(found - expected).max() < (0.003 if model == "forest" else 1e-5)


@pytest.mark.parametrize("model", LEARNERS)
def test_a_small_group_borrows_strength(model):
    (features, labels), (unseen, truth) = problem(), problem(count=1000, seed=1)
    targets = one_hot(np.stack([labels, np.where(np.arange(300) < 8, labels, -1)], axis=1), 2)

    def small_group_auc(share):
        learner = LEARNERS[model](config(share_strength=share))
        head = learner.fit(
            Examples(features, targets), learner.grid()[len(learner.grid()) // 2] | {"trees": 30}
        )
        return metrics.auc(truth, softmax(head.scores(unseen))[:, 1])

    assert small_group_auc(True) > small_group_auc(False) + 0.05


def held_out(seed, classes=2):
    """Overconfident heads, each on its own scale, for a rare last class."""
    random = np.random.default_rng(seed)
    logits = random.normal(size=(4000, 1, classes)) * 0.7 - 1.5 * np.arange(classes) / (classes - 1)
    own = logits + random.normal(size=(4000, 4, classes)) * 0.25
    targets = (own + random.gumbel(size=own.shape)).argmax(-1)
    consensus = (logits[:, 0] + random.gumbel(size=(4000, classes))).argmax(-1)
    scores = (own * np.array([1, 2, 3, 6])[:, None]).astype(np.float32)
    return HeldOut(scores, one_hot(targets, classes), consensus, np.ones(4000, bool), np.arange(4))


def verdicts(fitted_on, applied_to, **settings):
    calibrators, decision = fit_decision(fitted_on, config(**settings))
    return Verdicts(calibrators.apply(applied_to.scores), decision)


@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_honest_and_labels_still_find_the_rare_class(classes):
    train, test = held_out(0, classes), held_out(1, classes)
    after, before = verdicts(train, test), verdicts(train, test, calibration="none")
    good, raw = (
        metrics.quality(test.consensus, v.labels("sum-confidence"), v.probability) for v in (after, before)
    )
    assert good.brier < raw.brier
    assert good.calibration_error < 0.03
    assert good.macro_f1 > metrics.macro_f1(test.consensus, after.probability.argmax(axis=1))
    assert np.abs(after.probabilities.mean(0) - test.targets.mean(0)).max() < 0.03
    assert min(metrics.decision_shares(before)) < 0.05 < 0.2 < min(metrics.decision_shares(after))


def test_renaming_the_labels_changes_nothing():
    held = held_out(0, 3)
    renamed = replace(
        held, scores=held.scores[..., ::-1], targets=held.targets[..., ::-1], consensus=2 - held.consensus
    )
    assert (
        np.abs(verdicts(held, held).probability - verdicts(renamed, renamed).probability[:, ::-1]).max()
        < 1e-3
    )


@pytest.mark.parametrize(
    ("name", "measure"),
    [("target_precision", reference.precision_score), ("target_recall", reference.recall_score)],
)
def test_operating_points(name, measure):
    """On posts that did not set the threshold, the target is met on average."""
    reached = []
    for seed in range(5):
        train, test = held_out(seed), held_out(seed + 100)
        reached.append(
            measure(test.consensus, verdicts(train, test, **{name: 0.55}).labels("sum-confidence"))
        )
    assert np.mean(reached) == pytest.approx(0.55, abs=0.025)


@pytest.mark.parametrize("classes", [2, 4])
def test_metrics_equal_scikit_learn(classes):
    held = held_out(0, classes)
    probability = softmax(held.scores[:, 0].astype(np.float64))
    found, scores = (
        metrics.quality(held.consensus, probability.argmax(1), probability),
        probability[:, 1] if classes == 2 else probability,
    )
    assert found.macro_f1 == pytest.approx(
        reference.f1_score(held.consensus, probability.argmax(1), average="macro")
    )
    assert found.auc == pytest.approx(reference.roc_auc_score(held.consensus, scores, multi_class="ovr"))
    assert found.brier == pytest.approx(reference.brier_score_loss(held.consensus, scores))


@pytest.mark.parametrize("model", LEARNERS)
def test_every_head_learns_from_the_minority_too(model):
    """The majority says no to every post, but a third of the votes say yes to some."""
    features, labels = problem()
    votes = np.stack([1 - 0.4 * labels, 0.4 * labels], axis=1)[:, None].astype(np.float32)
    learner = LEARNERS[model](config())
    head = learner.fit(Examples(features, votes), learner.grid()[len(learner.grid()) // 2] | {"trees": 30})
    unseen, truth = problem(count=1000, seed=1)
    assert metrics.auc(truth, softmax(head.scores(unseen))[:, 0]) > 0.8


def test_the_rules_ignore_posts_that_any_perspective_learnt_from():
    held = replace(held_out(0), unseen=np.arange(4000) < 2000)
    spoilt = replace(held, consensus=np.where(held.unseen, held.consensus, 1))
    assert fit_decision(held, config())[1] == fit_decision(spoilt, config())[1]
