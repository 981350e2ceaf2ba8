"""Whether groups differ: simulated annotators, whose truth is known."""

import json
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import manyviews
from benchmarks.simulator.runs import shares
from benchmarks.simulator.studies import ALIKE, DIFFERENT, NOISIER, RATINGS, Design, check_study, simulate
from manyviews_train.config import EXAMPLE_DATA


def table_of(seed=0, **settings):
    return simulate(Design(**settings), seed)[0]


def findings(table, **settings):
    return manyviews.groups(table, by="group", **settings).traits["group"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "pools, 5% shared, no leans",
        "6 of 60 with ten times the work",
        "b gets the positive posts",
        "fixed teams of three",
        "8 of 80 noisier by half",
        "30 of 60 answer wholly at random",
        "15 of 60 answer a third at random, class of 20%",
    ],
)
def test_groups_that_do_not_differ_are_seldom_said_to_and_their_intervals_cover(name):
    runs = 300
    found = shares(check_study, (ALIKE | NOISIER)[name], runs)
    # The limit is 8%. A true error rate of 5% passes 99% of the time, and one of 12% under 2% of the time.
    most_by_chance = stats.binom.ppf(0.99, runs, 0.05) / runs
    assert found["differs"] <= most_by_chance
    assert min(found["rates cover"], found["contrasts cover"]) >= 1 - most_by_chance


@pytest.mark.parametrize(
    ("design", "outcome", "other"),
    [
        (DIFFERENT["b leans, all on the same posts"], "in rate", "in posts"),
        (DIFFERENT["b has its own taste"], "in posts", "less consistent"),
        (NOISIER["10 of 20 twice as noisy, on the same posts"], "less consistent", "differs"),
    ],
)
def test_a_lean_a_taste_and_noise_are_told_apart(design, outcome, other):
    found = shares(check_study, design, 10)
    assert found[outcome] >= 0.8
    assert found[other] <= 0.1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"lean_for_b": 1}, "differ in how often they give a label ("),
        ({"lean_for_b": 1, "shares": RATINGS}, "differ in how high they rate ("),
        ({"taste_for_b": 1.5}, "differ in which posts"),
        ({"noise_for_b": 2.5, "per_post": 12}, "less consistent than the others on the same posts: g1"),
        ({}, "no clear difference"),
    ],
)
def test_the_verdict_says_how(settings, words):
    assert words in findings(table_of(**settings)).verdict


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"shared_posts": 0}, "different posts"),
        ({"shared_posts": 1}, "too few posts link"),
        ({"shared_posts": 5}, "too few posts link"),
        ({"b_breaks_ties": True, "per_post": 2}, "decided which posts g1 saw"),
        ({"b_breaks_ties": True, "per_post": 2, "shares": RATINGS}, "decided which posts g1 saw"),
        ({"sizes": (2, 2), "per_post": 4}, "too few annotators"),
    ],
)
def test_where_it_cannot_tell_it_says_so_and_gives_no_interval(settings, words):
    found = findings(table_of(lean_for_b=2, **settings))
    assert (found.too_few, found.differs, found.groups["g1"].low) == (True, False, None)
    assert words in found.verdict


def test_a_group_that_reviews_only_flagged_posts_is_left_out_of_the_tests():
    table = table_of(sizes=(10, 10, 10), one_of_each=True, posts=1000)
    is_reviewer = pl.col("group") == "g2"
    found = findings(
        table.filter(~is_reviewer | (pl.col("label").filter(~is_reviewer).max().over("text") == 1))
    )
    assert (found.sets, found.differs, found.less_consistent) == ([["g0", "g1"]], False, [])


@pytest.mark.parametrize("settings", [{"one_of_each": True}, {"per_post": 2}])
def test_without_two_members_on_a_post_a_groups_own_view_is_called_neither_noise_nor_careless(settings):
    table = table_of(sizes=(10, 10, 10), posts=2000, taste_for_b=4, **settings)
    study = manyviews.groups(table, by="group")
    assert study.traits["group"].less_consistent == []
    assert "cannot be tested for g0, g1, g2" in study.traits["group"].verdict
    assert sum(each.kind != "lean" for each in study.outliers) <= 1


def test_fewer_linking_posts_give_a_wider_interval():
    few, many = (findings(table_of(shared_posts=count)).groups["g0"] for count in (10, 200))
    assert few.high - few.low > 1.15 * (many.high - many.low)


def test_rates_are_adjusted_for_the_posts_that_a_group_saw():
    first, second = findings(table_of(harder_for_b=0.8, lean_spread=0, posts=2000)).groups.values()
    assert second.unadjusted - first.unadjusted > 0.2
    assert second.rate == pytest.approx(first.rate, abs=0.04)


def test_groups_are_compared_only_within_sets_that_posts_link():
    def language(name, **settings):
        table = table_of(**settings)
        return table.with_columns((name + pl.col("text", "annotator", "group").cast(pl.String)).name.keep())

    parts = language("de", shares=(0.7,)), language("fr", shares=(0.2,))
    found = findings(pl.concat(parts))
    assert (found.sets, found.differs) == ([["deg0", "deg1"], ["frg0", "frg1"]], False)


def test_the_order_of_the_rows_changes_nothing():
    table = table_of(lean_for_b=0.3)
    first, second = (findings(rows) for rows in (table, table.sample(fraction=1, shuffle=True, seed=0)))
    assert second.rate_p_value == pytest.approx(first.rate_p_value)
    assert second.groups["g1"].low == pytest.approx(first.groups["g1"].low)


def test_testing_more_traits_costs_evidence():
    table = table_of(lean_for_b=0.5).with_columns(**{f"t{n}": pl.col("annotator") % n for n in (2, 3, 5)})
    among = manyviews.groups(table, by=["group", "t2", "t3", "t5"]).traits["group"]
    assert among.p_value == pytest.approx(4 * findings(table).p_value)


@pytest.mark.parametrize(("scale", "measure"), [("auto", "mean rating"), ("nominal", "share labelled")])
def test_ratings_and_classes(scale, measure):
    found = findings(table_of(lean_for_b=1, shares=RATINGS), scale=scale)
    assert (found.differs, found.measure.startswith(measure)) == (True, True)


CARELESS = {
    "random": pl.col("label").shuffle(0),
    "inverted": pl.col("label").max() - pl.col("label"),
    "constant": 0,
}


@pytest.mark.parametrize("kind", CARELESS)
@pytest.mark.parametrize("steps", [(0.4,), RATINGS])
def test_careless_annotators_are_named(kind, steps):
    table = table_of(posts=1500, per_post=8, shares=steps)
    planted = table.with_columns(label=pl.when(annotator=3).then(CARELESS[kind]).otherwise("label"))
    assert [(each.annotator, each.kind) for each in manyviews.groups(planted).outliers] == [("3", kind)]
    assert manyviews.groups(table).outliers == []


def test_a_minority_with_a_view_of_its_own_is_not_careless():
    table = table_of(sizes=(30, 6), per_post=18)
    table = table.with_columns(label=pl.when(group="g1").then(CARELESS["inverted"]).otherwise("label"))
    study = manyviews.groups(table, by="group")
    assert study.traits["group"].differs_in_posts
    assert [each for each in study.outliers if each.kind != "lean"] == []


def test_where_nobody_agrees_or_the_label_is_rare_nobody_is_careless():
    for table in table_of().with_columns(pl.col("label").shuffle(0)), table_of(shares=(0.01,)):
        assert [each for each in manyviews.groups(table).outliers if each.kind != "lean"] == []


def test_the_command_and_trainings_verdict(cli, encoder, annotations):
    command = "groups", "--data", EXAMPLE_DATA, "--by", "generation", "--by", "id", "--json"
    found = json.loads(cli(*command).out)["traits"]
    assert list(found) == ["generation"]
    assert found["generation"]["differs_in_posts"]
    assert found["generation"]["groups"]["older"]["annotators"] == 9
    trained = cli("train", "--data", EXAMPLE_DATA, "--by", "generation", "--encoder", encoder)
    assert "The groups differ by generation" in trained.out
    annotations.drop("annotator").write_csv("a.csv")
    assert "--annotator-column" in cli("groups", "--data", "a.csv", "--by", "region").err


def test_it_needs_no_encoder():
    program = f"import sys, manyviews; manyviews.groups({str(EXAMPLE_DATA)!r}); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@given(
    st.lists(st.tuples(st.integers(0, 19), st.none() | st.integers(0, 7), st.integers(0, 2)), max_size=120),
    st.integers(0, 8),
    st.sampled_from(["ordinal", "nominal"]),
)
def test_any_small_table_gets_finite_answers(tmp_path_factory, rows, in_agreement, scale):
    agreeing = [(post, person, post % 3) for post in range(9) for person in range(in_agreement + 1)]
    table = pl.DataFrame([*rows, *agreeing], ["text", "annotator", "label"], orient="row")
    table = table.with_columns(group=pl.col("annotator") % 2)
    study = manyviews.groups(table, by="group", scale=scale, tables=tmp_path_factory.mktemp("tables"))
    json.dumps(study.model_dump(), allow_nan=False)
    for trait in study.traits.values():
        assert 0 <= trait.p_value <= 1
        assert all(
            group.low <= group.rate <= group.high for group in trait.groups.values() if group.low is not None
        )
