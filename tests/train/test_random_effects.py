"""The judgement model on simulated judgements whose true shared score is known. No encoder is involved."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit, softmax

from manyviews_train.config import make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.fit.groups.deviations import JudgementModel

GROUPS = {"large": 30, "middle": 12, "small": 3}


def simulate(seed=0, groups=GROUPS, posts=400, per_post=9, rate=0.3, spread=0.3, leans=None):
    """One row per judgement. `score` is the part of the log odds that the text explains."""
    random = np.random.default_rng(seed)
    group = np.repeat(list(groups), list(groups.values()))
    lean = random.normal(0, spread, len(group)) + [(leans or {}).get(name, 0) for name in group]
    score, post_effect = random.normal(logit(rate), 1, posts), random.normal(0, 0.8, posts)
    post = np.repeat(np.arange(posts), per_post)
    annotator = random.random((posts, len(group))).argsort(axis=1)[:, :per_post].ravel()
    label = random.random(len(post)) < expit((score + post_effect)[post] + lean[annotator])
    columns = {"id": post, "annotator": annotator, "group": group[annotator], "score": score[post]}
    table = pl.DataFrame(columns | {"label": label.astype(int)})
    return table.with_columns(text=pl.format("post {}", "id"))


@pytest.fixture
def predict(tmp_path):
    """Fits on a table, and gives each perspective's probability of the last label on each post."""

    def fit_and_predict(table, by="group", scored=None, held=None, filler=np.nan):
        table.write_parquet(path := tmp_path / "judgements.parquet")
        config = make_config({"data": str(path), "by": by.split(), "encoder": "unused"})
        dataset = make_dataset(read_annotations(config), config)
        score = table.unique("id").sort("id")["score"].to_numpy()[dataset.posts["id"].cast(int)]
        shared = score[:, None, None] * np.linspace(0, 1, len(dataset.question.labels))
        features = np.random.default_rng(0).normal(size=(len(score), 8))
        given = [features.copy(), shared.copy()]
        if scored is not None:
            for array in given:
                array[~scored] = filler
        model = JudgementModel(dataset.question, *given, np.ones(8), scored)
        logits = model.fit(np.zeros(len(score), bool) if held is None else held).apply(features, shared)
        names = [dataset.pseudonyms.get(each.name, each.value) for each in dataset.question.perspectives]
        return pl.DataFrame(softmax(logits, axis=-1)[..., -1], names)

    return fit_and_predict


def gap(probabilities, group):
    return (probabilities[group] - probabilities["large"]).mean()


def raw_gap(table, group):
    rates = dict(table.group_by("group").agg(pl.col("label").mean()).iter_rows())
    return rates[group] - rates["large"]


def answering(table, who, label):
    return table.with_columns(label=pl.when(who).then(label).otherwise("label"))


def test_the_rows_of_unscored_posts_are_never_read(predict):
    table, scored = simulate(leans={"middle": 1.5}), np.arange(400) % 5 == 0
    with_nan, with_numbers = (predict(table, scored=scored, filler=filler) for filler in (np.nan, 99))
    assert np.isfinite(with_nan.to_numpy()).all()
    assert with_nan.equals(with_numbers)


@pytest.mark.parametrize("by", ["group", "annotator"])
def test_unscored_posts_alone_give_the_leans(predict, by):
    table, scored = simulate(posts=1000, spread=0.7, leans={"middle": 1.5}), np.arange(1000) % 10 == 0
    from_all, from_unscored = predict(table, by), predict(table, by, scored=scored, held=scored)
    leans = [logit(each.to_numpy()).mean(axis=0) for each in (from_all, from_unscored)]
    assert np.corrcoef(*leans)[0, 1] > 0.97
    assert np.polyfit(*leans, deg=1)[0] == pytest.approx(1, abs=0.12)


def share_of_raw_move(predict, table, answers):
    """How far the last annotator's answers move their group, as a share of how far they move its raw rate."""
    last = pl.col("annotator") == pl.col("annotator").max()
    # They keep one judgement, since a group of two would be left out.
    before, after = (
        table.filter(~last | pl.col("annotator").is_first_distinct()),
        answering(table, last, answers),
    )
    move = gap(predict(after), "small") - gap(predict(before), "small")
    return move / (raw_gap(after, "small") - raw_gap(before, "small"))


PANELS = [
    {"groups": {"large": 60, "middle": 12, "small": 3}, "posts": 400},
    {"groups": {"large": 6, "middle": 3, "small": 3}, "posts": 300, "per_post": 5},
]


@pytest.mark.parametrize("panel", PANELS, ids=["75 annotators", "12 annotators"])
@pytest.mark.parametrize(("spread", "other_lean"), [(0.3, 0), (1, 1.5)])
@pytest.mark.parametrize(("seed", "rate", "answer"), [(0, 0.1, 1), (1, 0.3, 1), (2, 0.6, 1), (3, 0.4, 0)])
def test_an_annotator_with_one_answer_barely_moves_a_group_of_three(
    predict, panel, spread, other_lean, seed, rate, answer
):
    """Another group's real lean makes it harder, since groups are then known to differ."""
    table = simulate(seed, rate=rate, spread=spread, leans={"middle": other_lean}, **panel)
    assert abs(share_of_raw_move(predict, table, answer)) <= 1 / 3


@pytest.mark.parametrize(("seed", "answer"), [(0, 0), (1, 1)])
def test_nor_does_one_who_nearly_always_gives_it(predict, seed, answer):
    table = simulate(seed, posts=600, rate=0.4, leans={"middle": 1.5})
    answers = pl.when(pl.col("id") % 25 == 0).then(1 - answer).otherwise(answer)
    assert abs(share_of_raw_move(predict, table, answers)) <= 1 / 3


@pytest.mark.parametrize(("group", "lean"), [("middle", 1), ("small", 1.5), ("small", -1.5), ("small", 5)])
def test_a_lean_that_a_whole_group_shares_is_recovered(predict, group, lean):
    """At a lean of 5, all three members nearly always say yes."""
    table = simulate(rate=0.4, leans={group: lean})
    assert gap(predict(table), group) / raw_gap(table, group) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    ("members", "camp", "share_of_yes"), [(30, 10, 0.9), (10, 5, 0.8), (10, 5, 1), (10, 3, 1)]
)
def test_a_camp_within_a_group_is_not_discounted(predict, members, camp, share_of_yes):
    table = simulate(groups={"large": 120, "divided": members}, posts=800, spread=0.4)
    says_yes = pl.col("annotator").is_between(120, 119 + camp) & (pl.col("id") % 10 < 10 * share_of_yes)
    table = answering(table, says_yes, 1)
    assert gap(predict(table), "divided") / raw_gap(table, "divided") == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize("members", [10, 20])
def test_two_who_always_say_yes_are_no_camp(predict, members):
    before = simulate(groups={"large": 120, "spammed": members}, posts=800, spread=0.4)
    after = answering(before, pl.col("annotator").is_in([120, 121]), 1)
    move = gap(predict(after), "spammed") - gap(predict(before), "spammed")
    assert abs(move) <= (raw_gap(after, "spammed") - raw_gap(before, "spammed")) / 3


@pytest.mark.parametrize("straight_liners", [1, 2, 3])
def test_a_camp_counts_those_who_always_and_those_who_mostly_say_yes(predict, straight_liners):
    table, annotator = (
        simulate(groups={"large": 120, "divided": 10}, posts=800, spread=0.4),
        pl.col("annotator"),
    )
    table = answering(table, annotator.is_between(120, 123) & (pl.col("id") % 10 < 8), 1)
    table = answering(table, annotator.is_between(120, 119 + straight_liners), 1)
    assert gap(predict(table), "divided") / raw_gap(table, "divided") == pytest.approx(1, abs=0.4)


def test_small_groups_of_an_unrelated_trait_do_not_erase_a_camp(predict):
    table, annotator = (
        simulate(groups={"large": 60, "divided": 20}, posts=800, spread=0.4),
        pl.col("annotator"),
    )
    table = answering(table, annotator.is_between(60, 63) & (pl.col("id") % 10 < 9), 1)
    found = predict(table.with_columns(nation=pl.format("n{}", annotator % 16)), "group nation")
    assert gap(found, "divided") / raw_gap(table, "divided") == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize(("band", "answers"), [(6, [0]), (25, [0, 1]), (25, [1, 1])])
def test_other_spammers_in_a_second_trait_do_not_excuse_one_in_a_small_group(predict, band, answers):
    table, annotator = simulate(groups={"large": 60, "middle": 12, "small": 3}), pl.col("annotator")
    is_old = (annotator < band - 1) | (annotator == annotator.max())
    table = table.with_columns(age=pl.when(is_old).then(pl.lit("old")).otherwise(pl.lit("young")))
    for spammer, answer in enumerate(answers):
        table = answering(table, annotator == spammer, answer)
    assert abs(share_of_raw_move(lambda each: predict(each, "group age"), table, 1)) <= 1 / 3


def test_held_labels_do_not_decide_who_is_an_outlier(predict):
    """On the other posts, the annotator mostly says yes. The held ones confirm or contradict that."""
    table, held = simulate(posts=200, spread=0.5), np.arange(200) % 2 == 0
    table = answering(table, (pl.col("annotator") == 0) & (pl.col("id") % 3 > 0), 1)
    on_held_posts = (pl.col("annotator") == 0) & (pl.col("id") % 2 == 0)
    always_no, always_yes = (
        predict(answering(table, on_held_posts, answer), "annotator", held=held)["0"].mean()
        for answer in (0, 1)
    )
    assert -0.06 < always_yes - always_no < 0.01


def in_teams(seed, teams, size, spread, leans=0.0):
    """Each team judges 150 posts of its own. `leans` are added to the annotators' own."""
    random = np.random.default_rng(seed)
    lean = random.normal(0, spread, teams * size) + leans
    score = random.normal(logit(0.3), 1, teams * 150)
    post = np.arange(len(score)).repeat(size)
    annotator = post // 150 * size + np.arange(len(post)) % size
    label = random.random(len(post)) < expit(score[post] + lean[annotator])
    columns = {"id": post, "annotator": annotator, "score": score[post], "label": label.astype(int)}
    return pl.DataFrame(columns).with_columns(text=pl.format("post {}", "id"))


@pytest.mark.parametrize(("seed", "teams", "size"), [(0, 14, 3), (1, 14, 3), (2, 20, 2), (3, 6, 5)])
def test_shuffled_labels_leave_no_gap_within_teams_nor_between_groups_that_span_them(
    predict, seed, teams, size
):
    """Shuffling within posts keeps each team's rate, so teams differ and their members do not."""
    table, random = in_teams(seed, teams, size, spread=1.2), np.random.default_rng(seed)
    groups = random.permutation(np.resize(list("abc"), teams * size))
    table = table.with_columns(order=random.random(len(table)), group=groups[table["annotator"]])
    table = table.with_columns(pl.col("label").sort_by("order").over("id"))
    means = predict(table, "annotator").select(map(str, range(teams * size))).mean().to_numpy()
    assert np.ptp(means.reshape(teams, size), axis=1).max() < 0.03
    assert np.ptp(means) > 0.1
    assert np.ptp(predict(table).mean().to_numpy()) < 0.03


@pytest.mark.parametrize(("teams", "size"), [(2, 15), (4, 6), (14, 3)])
@pytest.mark.parametrize("within_teams", [False, True])
def test_a_groups_lean_is_recovered_whether_it_has_teams_of_its_own_or_not(
    predict, teams, size, within_teams
):
    annotators = np.arange(teams * size)
    leaning = (annotators if within_teams else annotators // size) % 2
    table = in_teams(0, teams, size, spread=0.3, leans=leaning)
    table = table.with_columns(group=np.array(["large", "leaning"])[leaning[table["annotator"]]])
    assert gap(predict(table), "leaning") / raw_gap(table, "leaning") == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(("teams", "size"), [(2, 15), (14, 3)])
def test_in_teams_too_an_annotator_with_one_answer_barely_moves_a_group_of_three(predict, teams, size):
    annotator, last = pl.col("annotator"), teams * size - 1
    group = pl.when(annotator.is_in([0, size, last])).then(pl.lit("small")).otherwise(pl.lit("large"))
    table = in_teams(0, teams, size, spread=0.3).with_columns(group=group)
    assert abs(share_of_raw_move(predict, table, 1)) <= 1 / 3


@pytest.mark.parametrize(("teams", "size"), [(12, 2), (8, 3)])
def test_an_outlier_is_told_from_their_teammates(predict, teams, size):
    group = pl.when(pl.col("annotator").is_in([0, size, 2 * size])).then(pl.lit("small"))
    gaps = []
    for seed in range(4):
        table = in_teams(seed, teams, size, spread=0.3, leans=3 * (np.arange(teams * size) == 0))
        table = table.with_columns(group=group.otherwise(pl.lit("large")))
        gaps.append([gap(predict(table), "small"), raw_gap(table, "small")])
    found, raw = np.mean(gaps, axis=0)
    assert found <= raw / 3


@pytest.mark.parametrize("ratings", [3, 4, 7])
def test_a_habit_of_using_only_the_ends_of_a_scale_is_learnt(predict, ratings):
    table, random = simulate(), np.random.default_rng(0)
    table = table.with_columns(label=random.integers(ratings, size=len(table)), score=0.0)
    ends = pl.Series(random.integers(2, size=len(table)) * (ratings - 1))
    top_rating = predict(answering(table, pl.col("annotator") < 10, ends), "annotator").mean()
    for annotator in range(5, 15):
        assert top_rating[str(annotator)].item() == pytest.approx(
            0.5 if annotator < 10 else 1 / ratings, abs=0.1
        )


@pytest.mark.parametrize("sign", [1, -1])
def test_leaving_out_posts_does_not_change_how_the_rest_are_ranked(predict, sign):
    """Without groups or annotators, only common effects are left. They never reverse a score."""
    table = (
        simulate(posts=40).with_columns(group=pl.lit("all"), score=sign * pl.col("score")).drop("annotator")
    )
    score = table.unique("id").sort("id")["score"].to_numpy()
    first, second = (predict(table, held=np.arange(40) % 2 == half).to_series().to_numpy() for half in (0, 1))
    assert np.array_equal(first, second)
    assert np.array_equal(np.argsort(first), np.argsort(score))


@pytest.mark.parametrize("classes", [2, 5, 10])
def test_a_timid_shared_score_is_rescaled_as_a_whole(classes):
    """The scale is kept apart from the slopes, since a stored teacher goes without those."""
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, (800, classes))
    label = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    table = pl.DataFrame({"text": [f"post {n}" for n in range(800)], "label": [f"c{n}" for n in label]})
    config = make_config({"data": "a table", "encoder": "unused", "positive": "c1" if classes == 2 else None})
    dataset = make_dataset(read_annotations(config, table=table), config)
    features, shared = random.normal(size=(800, 8)), 0.4 * logits[:, None]
    deviations = JudgementModel(dataset.question, features, shared, np.ones(8)).fit(np.zeros(800, bool))
    assert deviations.scale == pytest.approx(2.5, rel=0.25)
    assert np.ptp(deviations.apply(features, shared) - deviations.scale * shared, axis=0).max() < 1e-4
