"""The estimators behind `groups`, against reference libraries."""

import krippendorff
import numpy as np
import polars as pl
import pytest
from scipy import stats
from statsmodels.api import GLS, OLS
from statsmodels.stats.multitest import multipletests

import manyviews
from benchmarks.simulator.studies import RATINGS, Design, simulate, study_of
from manyviews_train.people.differences.verdicts import holm


def study(**settings):
    return study_of(simulate(Design(**settings), 0)[0])


def dummies(index):
    return np.eye(index.max() + 1)[index]


@pytest.mark.parametrize("p_values", [[0.3], [0.04, 0.01, 0.011, 0.6], [0.5, 0.02, 0.02, 1.0, 0.0]])
def test_holms_correction_is_statsmodels(p_values):
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1].tolist())


@pytest.mark.parametrize(("scale", "level"), [("ordinal", "interval"), ("nominal", "nominal")])
def test_alpha_is_krippendorffs(scale, level):
    table = simulate(Design(shares=RATINGS), 0)[0].sample(fraction=0.5, seed=0)
    grid = table.pivot("text", index="annotator", values="label").drop("annotator").to_numpy()
    expected = krippendorff.alpha(grid, level_of_measurement=level)
    assert manyviews.groups(table, scale=scale).agreement == pytest.approx(expected)


@pytest.mark.parametrize("repeats", range(2, 12))
def test_a_post_that_one_person_judged_repeatedly_does_not_move_alpha(repeats):
    table = simulate(Design(shares=RATINGS), 0)[0].drop("group")
    alone = pl.DataFrame({"text": "alone", "annotator": 0, "label": np.arange(repeats) % 3})
    both = pl.concat([table, alone], how="vertical_relaxed")
    assert manyviews.groups(both).agreement == pytest.approx(manyviews.groups(table).agreement)


def test_leans_are_those_of_least_squares():
    found = study(sizes=(6, 6), posts=100, workload_spread=1)
    judgements = found.judgements
    columns = np.hstack([dummies(judgements.annotator)[:, 1:], dummies(judgements.post)])
    expected = OLS(judgements.values[:, 0], columns).fit().params[:11]
    leans = found.leans.unshrunk[:, 0]
    assert leans[1:] - leans[0] == pytest.approx(expected, abs=1e-4)


def test_a_contrast_is_that_of_generalised_least_squares():
    found = study(sizes=(9, 5), posts=150, workload_spread=1, lean_for_b=0.5, shares=RATINGS)
    judgements, analysis = found.judgements, found.analyses["group"]
    people = dummies(judgements.annotator)
    covariance = np.eye(len(people)) + people @ people.T / found.leans.ridge
    columns = np.column_stack([analysis.trait.group[judgements.annotator] == 0, dummies(judgements.post)])
    expected = GLS(judgements.values[:, 0], columns, covariance).fit()
    gap = analysis.effects.between(0, 1)
    assert gap.value.item() == pytest.approx(expected.params[0], abs=1e-6)
    assert 0.9 < gap.standard_error.item() / expected.bse[0] < 1.4


def test_a_posts_p_value_is_fishers_and_its_false_discovery_rate_benjamini_and_hochbergs():
    found = study(sizes=(15, 15), posts=60, per_post=30, lean_for_b=1)
    tests = found.posts("group")
    p_values = [test.p_value for test in tests]
    assert p_values == pytest.approx([stats.fisher_exact(test.votes).pvalue for test in tests], abs=0.1)
    expected = np.maximum(multipletests(p_values, method="fdr_bh")[1], found.traits["group"].p_value)
    assert [test.false_discovery_rate for test in tests] == pytest.approx(expected)
