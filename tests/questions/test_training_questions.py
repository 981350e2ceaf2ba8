"""Every estimator learns several questions on one encoder, each from its own answers."""

import numpy as np
import polars as pl
import pytest
from surveys import LEAN, QUESTIONS, SETTINGS, survey

import manyviews
from manyviews import ManyviewsError
from manyviews.cli.results import describe_run
from manyviews_train import candidates
from manyviews_train.config import make_config
from manyviews_train.data.annotations import read_questions
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.data.splits import Split
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.fit.trunks.table import TokenCounts

TABLE = {"model": "table", "layers": [1], "context_tokens": [0]}
TUNING = {"learning_rate": 3e-3, "layers": [1], "epochs": 12, "batch_size": 16, "pooling": [["reply"]]}
MODELS = {
    "logistic": {},
    "svm": {"model": "svm"},
    "forest": {"model": "forest", "validation": "holdout"},
    "xgboost": {"model": "xgboost", "validation": "holdout"},
    "paper": {"preset": "paper"},
    "tuned": {"model": "tuned"} | TUNING,
    "tuned by majority": {"model": "tuned", "learn_from": "majority"} | TUNING,
    "shared encoder": {"model": "roberta-shared"} | TUNING,
    "separate encoders": {"model": "roberta"} | TUNING,
}


def hit_rates(scored, truth):
    """Of each question's commonest answer in group a, which follows the planted words."""
    truth = truth.filter(annotator="u")
    return {name: (scored[f"{name}_prediction"] == truth[name]).mean() for name in QUESTIONS}


@pytest.fixture(scope="module")
def new_posts(posts):
    return survey(posts, 100, seed=1)


def scores_of(run, new_posts):
    bundle = manyviews.export(run, out=run.folder.with_name("bundle"))
    return manyviews.Scorer(bundle, device="cpu").score(new_posts.filter(annotator="u")["text"])


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_estimator_learns_each_question(trainer, answers, new_posts, name):
    run = trainer(answers, **SETTINGS | MODELS[name])
    assert len(run.record.encoders) == (2 if name == "separate encoders" else 1)
    assert [each.decision.ordinal for each in run.record.questions] == [False, False, True]
    assert min(each.quality.auc for each in run.record.questions) > 0.65
    assert min(hit_rates(scores_of(run, new_posts), new_posts).values()) > 0.5  # the stars' chance is a third


@pytest.mark.slow
def test_each_question_has_its_own_posts_and_group_effects(trainer, answers, joint_run, joint, new_posts):
    assert [each.quality.posts for each in joint_run.record.questions][1:] == [300, 200]
    scored = manyviews.Scorer(joint, device="cpu").score(new_posts.filter(annotator="u")["text"])
    assert min(hit_rates(scored, new_posts).values()) > 0.9
    alone = trainer(answers, by=["group"], label_column="rude", **TABLE).models()[0]
    a, b = alone.read(scored.select("text", context=pl.lit(None, str))).probabilities[..., 1].mean(axis=0)
    assert (scored["rude_p_group_b"] - scored["rude_p_group_a"]).mean() == pytest.approx(b - a, abs=0.01)
    assert b - a > LEAN / 3
    assert scored["topic_disagreement"].mean() < 0.03
    assert [each.groups["group"].differs for each in joint_run.record.questions][1:] == [False, False]


@pytest.mark.slow
def test_labels_shuffled_within_posts_leave_no_gap(trainer, answers):
    dealt = answers.with_columns(order=np.random.default_rng(0).random(len(answers)))
    shuffled = dealt.with_columns(pl.col(QUESTIONS).sort_by("order").over("id"))
    for model in trainer(shuffled, **SETTINGS | TABLE).models():
        a, b = model.read(answers.select("text", context=pl.lit(None, str))).probabilities.mean(axis=0)
        assert np.abs(a - b).max() < 0.03


@pytest.mark.parametrize("settings", [TABLE, pytest.param(MODELS["tuned"], marks=pytest.mark.slow)])
def test_another_question_does_not_leak_held_out_answers(trainer, answers, settings):
    """Two questions have the same random labels, so a post that either trained on would be recalled."""
    noise = pl.Series(np.random.default_rng(0).integers(2, size=300)).gather(answers["id"])
    table = answers.with_columns(first=noise, second=noise)
    run = trainer(table, by=["group"], label_column=["first", "second"], **settings)
    assert max(each.quality.auc for each in run.record.questions) < 0.68


@pytest.mark.slow
@pytest.mark.parametrize("student", [TABLE, MODELS["tuned"]])
@pytest.mark.parametrize("stored", [False, True])
def test_a_teacher_teaches_each_question(trainer, answers, posts, encoder, tmp_path, logs, student, stored):
    logs.set_level("INFO", "manyviews")
    survey(posts, seed=2).select("text").write_csv(tmp_path / "posts.csv")
    teaching = {"unlabelled": tmp_path / "posts.csv", "teacher_encoder": encoder}
    if stored:  # in another order, so that questions have to be matched by name
        teaching["teacher"] = trainer(answers, **SETTINGS | {"label_column": QUESTIONS[::-1]}).folder
    run = trainer(answers, **SETTINGS | student | teaching)
    assert min(each.teaching.correlation for each in run.record.questions) > 0.4
    times_asked = logs.text.count("Asking the teacher") + logs.text.count("The teacher,")
    assert times_asked == (6 if student is TABLE else 1)  # once for each fit


def test_a_teacher_must_know_every_question(trainer, answers, joint_run, tmp_path):
    answers.select(pl.col("text") + " again").write_csv(tmp_path / "posts.csv")
    settings = {
        "label_column": ["rude", "new"],
        "teacher": joint_run.folder,
        "unlabelled": tmp_path / "posts.csv",
    }
    with pytest.raises(ManyviewsError, match="not trained on the question 'new'"):
        trainer(answers.with_columns(new="rude"), by=["group"], **settings)


@pytest.mark.slow
@pytest.mark.parametrize("tuned_wins", [False, True])
def test_a_large_corpus_tries_both_networks(answers, encoder, tmp_path, monkeypatch, tuned_wins):
    monkeypatch.setattr(candidates, "TUNING_POSTS", 100)
    monkeypatch.setattr(candidates, "usual_encoder", lambda *_: str(encoder))
    monkeypatch.setattr("manyviews_train.data.languages.usual_encoder", lambda *_: str(encoder))
    is_better = candidates._is_better
    monkeypatch.setattr(candidates, "_is_better", lambda *both: is_better(*both) * 0 or tuned_wins)
    record = manyviews.train(answers, out=tmp_path / "run", device="cpu", **SETTINGS).record
    expected = ("tuned", "holdout") if tuned_wins else ("logistic", "folds")
    assert (record.provenance.model, record.config["validation"]) == expected
    if tuned_wins:  # three layers of 32 features, with half of the 64 units
        of_table = 8 * (1 + 3 + 3) ** 2 * record.provenance.with_token_table
        assert record.provenance.flops_per_token == 2 * 3 * 32 * (4 * 32 + 2 * 32) + of_table
        assert record.config["with_token_table"]


@pytest.mark.slow
def test_a_token_table_makes_up_for_a_weak_trunk(trainer, answers, new_posts):
    weak = SETTINGS | TUNING | {"model": "tuned", "epochs": 1, "learning_rate": 1e-5}
    alone, both = (trainer(answers, **weak, with_token_table=each) for each in (False, True))
    before, after = (hit_rates(scores_of(run, new_posts), new_posts) for run in (alone, both))
    assert after["topic"] > before["topic"] + 0.1
    assert all(after[name] >= before[name] for name in QUESTIONS)
    cards = [run.folder.with_name("bundle").joinpath("README.md").read_text() for run in (alone, both)]
    assert ["pair of tokens" in card for card in cards] == [False, True]


@pytest.mark.parametrize("given", [{}, {"with_token_table": False}])
def test_leaving_out_the_token_table_keeps_the_trunk(answers, monkeypatch, given):
    monkeypatch.setattr(candidates, "TUNING_POSTS", 100)
    config = make_config({"data": "a table"} | SETTINGS | given)
    dataset = make_dataset(read_questions(config, table=answers), config)
    rival = candidates.tuned_rival(config, dataset, {"en": 1.0})
    assert (rival.model, rival.with_token_table) == ("tuned", not given)


@pytest.mark.parametrize("repeated", ["text", "context"])
def test_a_token_table_holds_no_words_of_one_post_that_is_repeated(encoder, posts, repeated):
    tokenizer, secret = Encoder(encoder).tokenizer(128, 32), "qqq zzz jjj"
    table = posts.select("text", context=pl.lit(None, pl.String))
    added = table.head(4).with_columns(pl.lit(secret).alias(repeated))
    only_added = table.head(1).with_columns(text=pl.lit(secret))
    once, often = (TokenCounts(pl.concat([table, each]), tokenizer, 2) for each in (only_added, added))
    assert often.features.shape[1] <= once.features.shape[1]


def test_folds_and_holdouts_have_their_share_of_a_rare_question():
    random = np.random.default_rng(0)
    table = pl.DataFrame(
        {"text": [f"post {number}" for number in range(3000)], "common": random.integers(2, size=3000)}
    )
    table = table.with_columns(rare=pl.Series(random.permutation(3000) < 50))
    config = make_config({"data": "a table", "label_column": ["common", "rare"]})
    split = Split.cross_validation(make_dataset(read_questions(config, table=table), config), seed=0)
    assert np.bincount(split.fold_numbers[table["rare"]]).tolist() == [10] * 5
    assert table["rare"].to_numpy()[split.holdout(20).served.test_rows].sum() == 8


@pytest.mark.slow
def test_a_target_is_set_for_one_question(trainer, answers):
    with pytest.raises(ManyviewsError, match="Question 'topic': A target"):
        trainer(answers, **SETTINGS | TABLE, target_recall=0.5)
    per_question = {"rude": {"target_recall": 0.3}}
    table = answers.with_columns(twin="rude")
    run = trainer(table, by=[], label_column=["rude", "twin"], per_question=per_question, **TABLE)
    strict, usual = (each.decision.threshold for each in run.record.questions)
    assert strict > usual + 0.1


@pytest.mark.slow
def test_a_model_is_not_replaced_by_one_that_lacks_its_columns(answers, encoder, tmp_path):
    answers.write_parquet(tmp_path / "a.parquet")

    def train(*questions):
        return manyviews.train(
            tmp_path / "a.parquet", out=tmp_path / "run", label_column=questions, encoder=encoder, **TABLE
        )

    train("rude", "topic")
    for questions, message in ((["rude"], "other names"), (["rude", "stars"], "lacks 'topic'")):
        with pytest.raises(ManyviewsError, match=message):
            train(*questions)
    assert len(train("topic", "stars", "rude").record.questions) == 3


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (["too few"] * 3, "Too few annotators or shared posts to tell for group."),
        (["unclear"] * 3, "No clear difference between groups was found."),
        (["differs", "unclear", "unclear"], "The groups differ by group on rude (p = 0.010)."),
        (
            ["unclear", "too few", "unclear"],
            "No clear difference between groups was found. "
            "Too few annotators or shared posts to tell for group on topic.",
        ),
        (
            ["differs", "too few", "unclear"],
            "The groups differ by group on rude (p = 0.010). "
            "Too few annotators or shared posts to tell for group on topic.",
        ),
    ],
)
def test_an_untested_trait_is_not_said_to_show_no_difference(joint_run, findings, expected):
    questions = []
    for question, finding in zip(joint_run.record.questions, findings, strict=True):
        fields = {"differs": finding == "differs", "too_few": finding == "too few", "p_value": 0.01}
        groups = {"group": question.groups["group"].model_copy(update=fields)}
        questions.append(question.model_copy(update={"groups": groups}))
    words = describe_run(joint_run.record.model_copy(update={"questions": questions}))
    assert words.splitlines()[-1] == f"{expected} `manyviews groups` has the details."


@pytest.mark.slow
def test_no_file_of_a_bundle_names_a_listed_label_that_was_left_out(trainer, answers):
    written_in = pl.when(pl.col("id") < 5).then(pl.lit("about my boss")).otherwise("rude")
    table = answers.select("id", "text", "annotator", label=pl.concat_list("topic", written_in))
    run = trainer(table, by=[], questions=["about my boss", "jobs", "pets"], **TABLE)
    assert [each.name for each in run.record.questions] == ["jobs", "pets"]
    bundle = manyviews.export(run, out=run.folder.with_name("bundle")).folder
    assert not any(b"my boss" in file.read_bytes() for file in bundle.rglob("*") if file.is_file())
