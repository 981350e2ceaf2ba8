"""A bundle of several questions, through each command that takes one."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from surveys import QUESTIONS, filler, survey

import manyviews
from manyviews import ManyviewsError
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.runtime.engine import Engine
from manyviews_score.runtime.questions import in_fastest_order
from manyviews_train.fit.decisions import neutral_decision


@pytest.fixture(scope="module")
def lake(posts):
    return survey(posts, 400, seed=3)


@pytest.fixture(scope="module")
def texts(lake, posts):
    """With repeats, an empty post, and a long one that is rude at its end."""
    long = " ".join([*np.tile(filler(posts), 3), "coffee coffee coffee"])
    return [*lake["text"].head(200), "", None, long]


@pytest.fixture(scope="module")
def scored(joint, lake):
    return manyviews.Scorer(joint, device="cpu").score(lake.select("id", "text").unique(maintain_order=True))


@pytest.mark.parametrize(
    "question", ["topic", *(pytest.param(each, marks=pytest.mark.slow) for each in ("rude", "stars"))]
)
def test_each_question_scores_as_a_bundle_of_it_alone(joint_run, joint, texts, tmp_path, question):
    alone = manyviews.export(joint_run, out=tmp_path / "bundle", questions=question)
    options = {"device": "cpu", "precision": "fp32", "explain": True}
    expected = manyviews.Scorer(alone, **options).score(texts)
    expected = expected.rename(lambda name: name if name in ("text", "status") else f"{question}_{name}")
    assert_frame_equal(manyviews.Scorer(joint, questions=question.upper(), **options).score(texts), expected)
    assert_frame_equal(manyviews.Scorer(joint, **options).score(texts).select(expected.columns), expected)


def test_the_columns_are_named_by_question(joint):
    columns = manyviews.Scorer(joint, device="cpu", explain=True).columns
    assert columns[:6] == [
        *(f"rude_{name}" for name in ("prediction", "probability", "p_group_a", "p_group_b", "disagreement")),
        "topic_prediction",
    ]
    assert columns[-4:] == ["status", "rude_evidence", "topic_evidence", "stars_evidence"]
    assert {"topic_p_group_a_pets", "stars_expected"} < set(columns)


def test_each_question_has_its_own_evidence_and_long_posts(joint, texts):
    scorer = manyviews.Scorer(joint, device="cpu", explain=True)
    rows = scorer.score(["the coffee train always", "the coffee dog never", texts[-1]])
    assert [words[0]["text"] for words in rows["rude_evidence"]] == ["coffee"] * 3
    assert {words[0]["text"] for words in rows["topic_evidence"][:2] if len(words)} & {"train", "dog"}
    assert [each.combination.method for each in scorer.manifest.questions][:2] == ["max", "mean"]


def test_one_pass_serves_every_question(joint, texts, monkeypatch):
    scorer, passes, run = manyviews.Scorer(joint, device="cpu", explain=True), [], Engine.run
    monkeypatch.setattr(Engine, "run", lambda self, *given: passes.append(1) or run(self, *given))
    scorer.score(texts)
    assert len(passes) == 2  # the posts, and then their variants


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"questions": "rood"}, "no question 'rood'. The questions are 'rude', 'topic', 'stars'"),
        ({"threshold": 0.5}, "Question 'topic': A threshold"),
        ({"perspectives": "c"}, "question 'rude' has no perspective 'c'"),
    ],
)
def test_a_wrong_option_names_its_question(joint, options, message):
    with pytest.raises(ManyviewsError, match=message):
        manyviews.Scorer(joint, **options)


def test_a_jobs_summary_counts_each_question(cli, joint, lake):
    Path("lake").mkdir()
    for number, part in enumerate(lake.select("text").iter_slices(1500)):
        part.write_parquet(f"lake/{number}.parquet")
    command = "score", "--input", "lake", "--bundle", joint, "--output", "out", "--device", "cpu"
    for _ in ("scored", "from the ledger"):
        summary, rows = json.loads(cli(*command, "--json").out), pl.read_parquet("out/*.parquet")
        rude, topic, stars = (summary["questions"][name]["drift"] for name in QUESTIONS)
        assert rude["flagged_rate"]["job"] == pytest.approx((rows["rude_prediction"] == "yes").mean())
        assert topic["flagged_rate_pets"]["job"] == pytest.approx((rows["topic_prediction"] == "pets").mean())
        assert stars["mean_probability_3"]["job"] == pytest.approx(rows["stars_probability_3"].mean())
        assert sum(summary["questions"]["stars"]["decision_share"].values()) == pytest.approx(1)
    assert all(f"\n{name} " in cli(*command).out for name in QUESTIONS)
    assert cli(*command, "--question", "rude").status == 2  # other columns must not mix with these


def test_a_filter_and_evidence_in_a_flat_file(cli, joint, lake):
    lake.select("text").write_csv("posts.csv")
    options = "--explain", "--where", "rude_probability > 0.5", "--prefix", "", "--output", "out.csv"
    assert not cli("score", "--input", "posts.csv", "--bundle", joint, *options).status
    assert {json.loads(cell)[0]["text"] for cell in pl.read_csv("out.csv")["rude_evidence"]} == {"coffee"}


@pytest.mark.slow
def test_evaluate_gives_each_questions_figures_and_their_means(joint_run, joint, lake, tmp_path):
    results = manyviews.evaluate(lake, bundle=joint, device="cpu")
    assert [each.posts for each in results.questions.values()][1:] == [400, 266]
    assert results.auc == pytest.approx(np.mean([each.auc for each in results.questions.values()]))
    alone = manyviews.export(joint_run, out=tmp_path / "bundle", questions="stars").folder
    expected = manyviews.evaluate(lake, bundle=alone, run=joint_run.folder, device="cpu")
    whose = {"bundle", "bundle_id"}
    assert results.questions["stars"].model_dump(exclude=whose) == expected.model_dump(exclude=whose)
    assert list(manyviews.evaluate(lake.drop("topic"), bundle=joint).questions) == ["rude", "stars"]


def test_a_question_whose_posts_have_one_label_moves_no_mean_of_f1(joint, lake):
    uniform, without = (
        manyviews.evaluate(table, bundle=joint, device="cpu")
        for table in (lake.with_columns(rude=pl.lit("no")), lake.drop("rude"))
    )
    assert (uniform.macro_f1, uniform.auc) == (without.macro_f1, without.auc)


def test_the_positive_f1_is_that_of_multi_label_classification(joint, lake, scored):
    truth = lake.filter(annotator="z").select("text", "rude")
    said, given = scored["rude_prediction"] == "yes", truth["rude"] == "yes"
    results = manyviews.evaluate(truth, bundle=joint, device="cpu")
    assert results.positive_f1 == pytest.approx(2 * (said & given).sum() / (said.sum() + given.sum()))


@pytest.mark.slow
def test_the_gate_fails_on_one_question(cli, trainer, answers, joint, lake):
    spoilt = answers.with_columns(pl.col("topic").shuffle(0))
    run = trainer(spoilt, by=["group"], label_column=QUESTIONS, model="table", layers=[1])
    worse = manyviews.export(run, out=run.folder.with_name("bundle")).folder
    lake.write_parquet("test.parquet")
    result = cli("evaluate", "--data", "test.parquet", "--bundle", worse, "--against", joint, "--json")
    assert (result.status, json.loads(result.out)["against"]["failing"]) == (3, ["topic"])
    assert not cli("evaluate", "--data", "test.parquet", "--bundle", joint, "--against", worse).status
    with pytest.raises(ManyviewsError, match="cannot check 'topic'"):
        manyviews.evaluate(lake.drop("topic"), bundle=worse, against=joint)

    older = manyviews.export(run, out="older", questions="rude").folder
    results = manyviews.evaluate(lake, bundle=joint, against=older, questions=["rude", "stars"])
    assert [each.against is not None for each in results.questions.values()] == [True, False]


@pytest.mark.slow
def test_overviews_have_a_line_for_each_question(cli, joint, lake):
    lake.write_parquet("test.parquet")
    evaluate = "evaluate", "--data", "test.parquet", "--bundle", joint
    groups = (
        "groups",
        "--data",
        "test.parquet",
        "--by",
        "group",
        *(f"--label-column={name}" for name in QUESTIONS),
    )
    for command in (("inspect", joint), evaluate, groups):
        overview, details = cli(*command).out, cli(*command, "--question", "rude").out
        assert [
            line.split()[0] for line in overview.splitlines() if line.startswith(tuple(QUESTIONS))
        ] == QUESTIONS
        assert "topic" not in details
        assert "annotators" in details or "group_a" in details
    assert not cli(*evaluate, "--report", "all.html", "--by", "group").status
    for page in (Path("all.html"), joint / "README.md"):
        assert all(name in page.read_text() for name in QUESTIONS)


@pytest.mark.slow
def test_one_questions_report(joint, lake, tmp_path):
    manyviews.evaluate(lake, bundle=joint, questions="rude", report=tmp_path / "a.html")
    assert "Question: <b>rude</b>" in (tmp_path / "a.html").read_text()


def test_groups_corrects_for_the_number_of_questions(lake, tmp_path):
    table = lake.head(600).with_columns(twin="rude")
    alone = manyviews.groups(table, by="group", label_column="rude")
    both = manyviews.groups(table, by="group", label_column=["rude", "twin"], tables=tmp_path)
    assert both.questions["twin"].traits["group"].p_value == min(1, 2 * alone.traits["group"].p_value)
    assert pl.read_csv(tmp_path / "groups.csv")["question"].unique().sort().to_list() == ["rude", "twin"]


def test_one_sample_gives_each_questions_share(cli, scored, lake):
    scored.write_parquet("scored.parquet")
    sample = manyviews.sample(scored, 200)
    assert sample.columns == ["id", "text", *QUESTIONS, "sample_weight", "sample_key"]
    truth = lake.filter(annotator="u").select(pl.col("id").cast(str), "rude", "topic")
    labelled = sample.drop("rude", "topic").join(truth, on="id", maintain_order="left")
    rude, topic = manyviews.prevalence(scored, labelled=labelled, questions=QUESTIONS[:2], positive="pets")
    assert (rude["question"], topic["question"]) == ("rude", "topic")
    assert rude["low"] <= (truth["rude"] == "yes").mean() <= rude["high"]
    assert topic["low"] <= (truth["topic"] == "pets").mean() <= topic["high"]

    labelled.write_csv("sample.csv")
    result = cli("prevalence", "--input", "scored.parquet", "--labelled", "sample.csv")
    assert "'topic', 'stars'" in result.err
    assert "Question: rude" in result.out
    assert "scored again" not in result.out


def test_a_question_never_takes_the_labels_of_another(scored, lake):
    scored = scored.rename(lambda name: name.replace("topic_", "label_")).with_columns(
        rude_status=0, prediction=0
    )
    with pytest.raises(ManyviewsError, match="'rude' filled in"):
        manyviews.prevalence(
            scored, labelled=manyviews.sample(scored, 50).with_columns(label=pl.lit("yes")), questions="rude"
        )


def test_readings_without_labels_know_each_base_rate(cli, joint, lake):
    lake.select("text").write_parquet("posts.parquet")
    cli("score", "--input", "posts.parquet", "--bundle", joint, "--output", "out.parquet", "--prefix", "m_")
    (cell,) = manyviews.prevalence("out.parquet", prefix="m_", questions="rude")
    assert cell["shifted_share"] == pytest.approx(0.3, abs=0.1)
    assert manyviews.prevalence(
        pl.read_parquet("out.parquet"), prefix="m_", questions="rude", bundle=joint
    ) == [cell]


def test_a_model_of_one_question_has_no_trace_of_several(cli, bundle, run, posts):
    posts.write_parquet("posts.parquet")
    summary = cli("score", "--input", "posts.parquet", "--bundle", bundle, "--json").out
    files = (bundle / "manifest.json", bundle / "reference.json", run.folder / "run.json")
    for fields in (json.loads(summary), *(json.loads(path.read_text()) for path in files)):
        assert "questions" not in json.dumps(fields | {"config": None})


@pytest.mark.parametrize("labels", [2, 7, 8, 30])
@pytest.mark.parametrize("perspectives", [1, 9, 200])
def test_the_order_in_memory_changes_no_bit(perspectives, labels):
    values = np.random.default_rng(0).dirichlet(np.ones(labels), (50, perspectives)).astype(np.float32)
    decision = neutral_decision(perspectives, labels)
    expected = Verdicts(values, decision)
    for posts in (1, 2, 50):
        found = Verdicts(in_fastest_order(values[:posts]), decision)
        for name in ("probability", "strength", "disagreement"):
            assert np.array_equal(getattr(found, name), getattr(expected, name)[:posts]), name


@pytest.mark.slow
def test_a_question_named_like_a_pattern_goes_through_every_command(cli, trainer, answers):
    name = "^a.*$"
    table, questions = answers.rename({"rude": name}), [name, "topic"]
    run = trainer(table, by=["group"], label_column=questions, model="table", layers=[1])
    bundle = manyviews.export(run, out="bundle").folder
    assert list(manyviews.evaluate(table, bundle=bundle, device="cpu").questions) == questions
    assert list(manyviews.groups(table[:600], by="group", label_column=questions).questions) == questions
    table.gather_every(6).write_parquet("posts.parquet")
    for kind in ("parquet", "csv", "jsonl"):
        assert not cli(
            "score", "--input", "posts.parquet", "--bundle", bundle, "--output", f"a.{kind}"
        ).status
        assert len(manyviews.prevalence(f"a.{kind}", questions=name, by=name)) == 2
