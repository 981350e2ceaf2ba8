"""Token tables, shallow fine-tuned trunks, and teaching them."""

import numpy as np
import polars as pl
import pytest
import torch

import manyviews
from benchmarks.inputs import recombined
from manyviews_train import candidates
from manyviews_train.config import EXAMPLE_DATA, make_config
from manyviews_train.config.presets import ENCODERS, MODEL_DEFAULTS
from manyviews_train.data.splits import Fold, Split
from manyviews_train.encoding.activations import Activations
from manyviews_train.fit import unlabelled as sampling
from manyviews_train.fit.trunks import pruning, shallow
from manyviews_train.fit.trunks.trainee import Trainee

INSTANT = {"preset": "instant", "layers": None, "context_tokens": None}
TUNED = {"model": "tuned", "learning_rate": 3e-3, "batch_size": 16}


@pytest.fixture
def noise(posts):
    return posts.head(200).with_columns(label=np.random.default_rng(0).integers(2, size=200))


@pytest.fixture
def unlabelled(posts, tmp_path):
    recombined(posts, 1200).write_parquet(tmp_path / "dump.parquet")
    return tmp_path / "dump.parquet"


def test_a_table_learns_pairs_that_single_tokens_cannot_tell(trainer, posts):
    label = np.random.default_rng(0).integers(2, size=len(posts))
    cue = pl.Series(np.where(label, " a great no a", " a no great a"))
    run = trainer(posts.with_columns(text=posts["text"] + cue, label=label), by=[], **INSTANT)
    assert run.record.quality.auc > 0.9
    scorer = manyviews.Scorer(manyviews.export(run, out=run.folder.with_name("bundle")), device="cpu")
    assert scorer.score(["So a great no a", "So a no great a"])["prediction"].to_list() == [1, 0]
    assert (
        "token table is derived from the training words" in (scorer.bundle.folder / "README.md").read_text()
    )


@pytest.mark.slow
def test_a_table_finds_nothing_in_shuffled_labels(trainer, annotations):
    shuffles = [annotations.with_columns(pl.col("label").shuffle(seed)) for seed in range(3)]
    assert not any(trainer(shuffled, **INSTANT).record.beats_chance for shuffled in shuffles)
    # One shuffle's AUC has a spread of 0.04.
    assert np.mean([trainer(shuffled).record.table_quality.auc for shuffled in shuffles]) < 0.55


def test_a_table_holds_nothing_of_words_that_one_or_two_posts_have(trainer, noise):
    secret = pl.when(pl.int_range(pl.len()) < 2).then(pl.col("text") + " ~^~").otherwise("text")
    network = trainer(noise.with_columns(text=secret), by=[], **INSTANT).models()[0].network
    rows = network.encoders[0].load(1).rows.weight
    assert rows.any()
    assert not rows[network.setting.tokenizer.tokenise(["~^~"])[0]].any()


def test_train_prints_what_instant_would_reach(cli, encoder, trainer):
    shown = cli("train", "--data", EXAMPLE_DATA, "--encoder", encoder).out
    area = float(shown.partition("--preset instant:")[2].partition("AUC ")[2][:5])
    assert area == pytest.approx(trainer(by=[], **INSTANT).record.quality.auc, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("student", [TUNED, INSTANT])
def test_a_student_follows_its_teacher(trainer, encoder, unlabelled, student):
    taught = trainer(**student, unlabelled=unlabelled, teacher_encoder=encoder).record.teaching
    assert (taught.checked_posts > 90, taught.correlation > 0.6) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("planted_leak", [False, True])
def test_a_teacher_passes_on_no_held_out_label(trainer, encoder, noise, tmp_path, monkeypatch, planted_leak):
    """Flipping the held-out labels must leave the student's weights as they were."""
    if planted_leak:
        nested, nothing = Split.nested, Fold.holding_out(np.zeros(200, bool))
        monkeypatch.setattr(Split, "nested", lambda self, outer: nested(self, nothing))
    noise.select("context", text=pl.col("text") + "!").write_csv(tmp_path / "posts.csv")
    settings = TUNED | {"by": [], "unlabelled": tmp_path / "posts.csv", "teacher_encoder": encoder}
    held = np.arange(200) % 4 == 0
    split = noise.with_columns(split=np.where(held, "validation", "train"))
    runs = [
        trainer(split.with_columns(label=pl.col("label") ^ (held * flip)), split_column="split", **settings)
        for flip in (0, 1)
    ]
    assert len({run.record.files["encoders/0/model.safetensors"] for run in runs}) == 1 + planted_leak


def test_fast_with_unlabelled_posts_is_a_tuned_student():
    assert make_config({"data": "a", "preset": "fast", "unlabelled": "b"}).model == "tuned"
    assert make_config({"data": "a", "preset": "fast", "unlabelled": "b", "model": "svm"}).layers != [2]
    assert make_config({"data": "a", "preset": "fast"}).model == "logistic"


def test_the_sample_is_bounded_fair_and_free_of_labelled_posts(unlabelled, monkeypatch):
    rows = pl.read_parquet(unlabelled)
    config = make_config({"data": "a", "unlabelled": str(unlabelled), "unlabelled_posts": 200})
    whole = sampling.sample_unlabelled(config, rows["text"].head(100))
    monkeypatch.setattr(sampling, "_WINDOW_ROWS", 70)
    assert sampling.sample_unlabelled(config, rows["text"].head(100)).equals(whole)
    places = whole.join(rows, on="text")["id_right"]
    assert (len(places), places.min() >= 100, 550 < places.mean() < 750) == (200, True, True)


@pytest.mark.slow
def test_an_interrupted_student_ends_as_an_unbroken_one(trainer, tmp_path, monkeypatch):
    unbroken, step, steps = trainer(**TUNED), Trainee.step, []

    def flaky(*arguments):
        steps.append(None)
        if len(steps) == 20:
            raise KeyboardInterrupt
        step(*arguments)

    monkeypatch.setattr(shallow, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Trainee, "step", flaky)
    with pytest.raises(KeyboardInterrupt):
        trainer(**TUNED, out=tmp_path / "run")
    assert trainer(**TUNED, out=tmp_path / "run").record.files == unbroken.record.files
    assert len(steps) < 40


def test_narrowing_loses_nothing_where_units_repeat_each_other():
    torch.manual_seed(0)
    expansion, contraction = torch.nn.Linear(8, 12), torch.nn.Linear(12, 8)
    expansion.weight.data, expansion.bias.data = expansion.weight.data[:4].repeat(3, 1), torch.ones(12)
    layer, tokens, seen = (
        torch.nn.Sequential(expansion, torch.nn.GELU(), contraction),
        torch.randn(999, 8),
        Activations(12),
    )
    with torch.no_grad():
        before = layer(tokens)
        seen.add(layer[:2](tokens))
        pruning._narrow(expansion, contraction, seen, 4)
        assert torch.allclose(layer(tokens), before, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("allowed_loss", "units"), [(1.0, 11), (-1.0, 64)])
def test_a_student_is_pruned_only_within_its_limit(
    trainer, encoder, unlabelled, monkeypatch, allowed_loss, units
):
    monkeypatch.setattr(pruning, "_MOST_LOST_CORRELATION", allowed_loss)
    run = trainer(**TUNED, epochs=1, unlabelled=unlabelled, teacher_encoder=encoder)
    assert run.models()[0].network.encoders[0].config.intermediate_size == units
    assert "fp16" in manyviews.export(run, out=run.folder.with_name("bundle")).manifest.precisions


@pytest.mark.slow
@pytest.mark.parametrize(
    ("enough", "rate", "given", "model"),
    [
        (360, 5e-3, {}, "tuned"),
        (360, 1e-9, {}, "logistic"),
        (361, 5e-3, {}, "logistic"),
        (360, 5e-3, {"layers": [2]}, "logistic"),
    ],
)
def test_a_large_corpus_gets_a_tuned_trunk_if_that_wins(
    encoder, posts, tmp_path, monkeypatch, enough, rate, given, model
):
    monkeypatch.setattr(candidates, "TUNING_POSTS", enough)
    for purpose in ("default", "fast"):
        monkeypatch.setitem(ENCODERS, purpose, (str(encoder),) * 2)
    monkeypatch.setitem(MODEL_DEFAULTS["tuned"], "learning_rate", rate)
    posts.with_columns(label=pl.col("text").str.contains(r"\bthe\b")).write_parquet(tmp_path / "a.parquet")
    run = manyviews.train(tmp_path / "a.parquet", out=tmp_path / "run", epochs=10, device="cpu", **given)
    assert run.record.provenance.model == model
    assert run.record.quality.posts == (360 if model == "logistic" else (~run.posts()["fitted"]).sum())
