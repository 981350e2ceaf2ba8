import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import transformers

import manyviews
from manyviews import ManyviewsError
from manyviews_score.folders import files_in
from manyviews_train import pipeline
from manyviews_train.config import EXAMPLE_DATA, make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.encoding import features
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.fit import search
from manyviews_train.fit.trunks import early_stopping
from manyviews_train.runs.run import Run

SEARCH = {"layers": [1, 2, 4], "context_tokens": [0, 16], "pooling": [["reply"], ["reply", "context"]]}


@pytest.mark.slow
def test_the_same_seed_gives_the_same_run(trainer):
    first, second, other = (trainer(seed=seed, **SEARCH) for seed in (3, 3, 4))
    assert (first.record.files, first.record.decision) == (second.record.files, second.record.decision)
    assert other.record.decision != first.record.decision


@pytest.mark.parametrize("scale", ["auto", "ordinal"])
def test_the_settings_are_searched_once(trainer, annotations, logs, scale):
    logs.set_level("INFO", "manyviews")
    ratings = np.random.default_rng(0).integers(4, size=len(annotations))
    trainer(annotations.with_columns(label=ratings), scale=scale, layers=[1, 2])
    assert logs.text.count("Comparing 2 settings") == 1


@pytest.mark.parametrize(("max_tokens", "mentioned"), [(None, False), (128, False), (2048, True)])
def test_a_length_past_the_encoders_limit_is_mentioned(trainer, logs, max_tokens, mentioned):
    assert trainer(max_tokens=max_tokens).record.preprocessing.max_tokens == 128
    assert ("reads at most 128" in logs.text) == mentioned


def test_a_classifier_as_encoder_is_said_to_lose_its_head(trainer, encoder, logs, tmp_path):
    trainer()
    assert "classifier" not in logs.text
    folder = shutil.copytree(encoder, tmp_path / "tuned")
    transformers.AutoModelForSequenceClassification.from_pretrained(encoder).save_pretrained(folder)
    trainer(encoder=folder)
    assert "tuned is a fine-tuned classifier. Its head" in logs.text


@pytest.mark.slow
@pytest.mark.parametrize("column", ["text", "context"])
def test_context_is_read_only_when_it_helps(trainer, posts, column):
    label = np.random.default_rng(0).integers(2, size=len(posts))
    cue = pl.Series(np.where(label, "great great great great ", "no no no no "))
    record = trainer(
        posts.with_columns((cue + posts[column]).alias(column), label=label), by=[], **SEARCH
    ).record
    assert (record.preprocessing.context_tokens > 0) == (column == "context")
    assert record.quality.auc > 0.9


@pytest.mark.parametrize(
    ("enough", "settings", "paired"),
    [
        (360, {}, True),
        (361, {}, False),
        (360, {"combine_layers": False}, False),
        (361, {"combine_layers": True}, True),
    ],
)
def test_large_corpora_also_try_pairs_of_layers(encoder, monkeypatch, enough, settings, paired):
    monkeypatch.setattr(search, "PAIRING_POSTS", enough)
    config = make_config({"data": str(EXAMPLE_DATA)} | settings)
    dataset = make_dataset(read_annotations(config), config)
    tried = search.setting_grid(dataset, config, Encoder(encoder))
    largest = search.largest_setting(dataset, config, Encoder(encoder))
    assert (len({tap.layer for tap in largest.taps}) == 2) == bool(config.combine_layers)
    assert any(len({tap.layer for tap in setting.taps}) == 2 for setting in tried) == paired


@pytest.mark.slow
def test_each_post_is_embedded_once_and_a_cache_is_reused(trainer, monkeypatch, tmp_path):
    embed, counts = features.embed, []
    monkeypatch.setattr(
        features, "embed", lambda module, rows, *rest: counts.append(len(rows)) or embed(module, rows, *rest)
    )
    trainer(cache=tmp_path, layers=[1, 2], long_posts="truncate")
    trainer(cache=tmp_path, layers=[1, 2], long_posts="truncate", seed=1)
    assert counts == [360]
    trainer(cache=tmp_path, layers=[1, 2])  # passages are new, also those of joined posts
    counts.clear()
    trainer(cache=tmp_path, layers=[1, 2])
    assert counts == []


@pytest.mark.parametrize(
    ("settings", "published"),
    [
        ({"preset": "paper"}, True),
        ({"preset": "paper", "seed": 0}, False),
        ({"preset": "paper", "model": "roberta-shared", "epochs": 1}, False),
        ({"validation": "holdout"}, False),
    ],
)
def test_the_paper_preset_takes_the_published_split_unless_seeded(
    trainer, annotations, posts, settings, published
):
    held = pl.col("id").is_in(posts["id"].head(120).implode())
    split = pl.when(held).then(pl.lit("validation")).otherwise(pl.lit("train"))
    fitted = trainer(annotations.with_columns(paper_split=split), **settings).posts()["fitted"]
    assert (fitted.to_list() == [False] * 120 + [True] * 240) == published


def test_interrupted_fine_tuning_continues(trainer, monkeypatch, tmp_path):
    tune, started = early_stopping._tune, []

    def flaky(*arguments):
        started.append(arguments[-1])
        if len(started) == 3:
            raise KeyboardInterrupt
        tune(*arguments)

    monkeypatch.setattr(early_stopping, "_tune", flaky)
    with pytest.raises(KeyboardInterrupt):
        trainer(model="roberta", epochs=1, out=tmp_path / "run")
    assert len(trainer(model="roberta", epochs=1, out=tmp_path / "run").record.encoders) == 3
    assert (len(started), started[2]) == (4, started[3])


def test_a_shared_trunk_learns(trainer, posts):
    cued = posts.with_columns(label=pl.col("text").str.contains(r"\bthe\b"))
    run = trainer(cued, by=[], model="roberta-shared", epochs=8, learning_rate=2e-3)
    assert run.record.quality.posts == (~run.posts()["fitted"]).sum() > 60
    assert run.record.quality.auc > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("teaching", [{}, {"model": "roberta-shared", "epochs": 1}])
def test_distillation_does_not_leak_held_out_labels(trainer, posts, tmp_path, teaching):
    """The labels are noise, and the unlabelled posts are near copies on which a teacher would repeat them."""
    noise = posts.head(120).with_columns(label=np.random.default_rng(0).integers(2, size=120))
    pl.concat(noise.select("context", text=pl.col("text") + end) for end in "!.?").write_csv(
        tmp_path / "posts.csv"
    )
    teacher = trainer(noise, by=[], **{"model": "svm", "kernel": "rbf"} | teaching)
    student = trainer(
        noise, by=[], model="svm", kernel="rbf", teacher=teacher.folder, unlabelled=tmp_path / "posts.csv"
    )
    assert student.record.quality.auc < 0.72
    assert student.record.files != trainer(noise, by=[], model="svm", kernel="rbf").record.files


def test_an_unsupported_encoder_is_refused_before_training(trainer, tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(ManyviewsError, match="gpt2 model; the supported types"):
        trainer(encoder=tmp_path)


def test_a_model_from_other_data_needs_overwrite(trainer, run, bundle, encoder, tmp_path):
    mine, exported = (
        shutil.copytree(run.folder, tmp_path / "run"),
        shutil.copytree(bundle, tmp_path / "bundle"),
    )
    with pytest.raises(ManyviewsError, match="--overwrite"):
        manyviews.train(EXAMPLE_DATA, encoder=encoder, out=mine)
    other = trainer(out=mine, overwrite=True)
    with pytest.raises(ManyviewsError, match="--overwrite"):
        manyviews.export(other, out=exported)
    (exported / "notes.txt").write_text("mine")
    for out in (exported, tmp_path, mine):
        with pytest.raises(ManyviewsError, match="another --out"):
            manyviews.export(other, out=out, overwrite=True)


def test_an_interrupted_training_leaves_the_previous_run_whole(trainer, run, tmp_path, monkeypatch):
    mine, save = shutil.copytree(run.folder, tmp_path / "run"), pipeline.save_run

    def dying(*arguments, **described):
        save(*arguments, **described)
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "save_run", dying)
    with pytest.raises(KeyboardInterrupt):
        trainer(out=mine, overwrite=True)
    assert Run.open(mine).models()[0].decision == run.record.decision


def test_a_damaged_run_is_refused(run, tmp_path):
    mine = shutil.copytree(run.folder, tmp_path / "run")
    (mine / "encoders/0/config.json").write_text("{}")
    with pytest.raises(ManyviewsError, match=r"config\.json has the wrong checksum"):
        manyviews.export(mine, out=tmp_path / "bundle")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "form", "has_annotators"),
    [
        ("annotator", "{}", True),
        ("worker_id", "{}", True),
        ("badge", "{}", True),
        ("email", "{}", False),
        ("Full name", "{}", False),
        ("contact", "{}@example.org", False),
        ("who", "5f3c9a0b1d2e4f6a7b8c9d0e{}", False),
    ],
)
def test_a_bundle_holds_no_text_annotator_id_or_path(
    trainer, annotations, posts, column, form, has_annotators
):
    people = {name: form.format(name) for name in annotations["annotator"].unique()}
    table = annotations.drop([] if has_annotators else ["annotator"])
    run = trainer(table.with_columns(annotations["annotator"].replace(people).alias(column)), by=[column])
    folder = manyviews.export(run, out=run.folder.with_name("bundle")).folder
    content = b"".join((folder / name).read_bytes() for name in files_in(folder))
    secrets = [*people, *(text for text in posts["text"] if len(text) > 25), str(run.folder.parent.parent)]
    assert not [secret for secret in secrets if secret.encode() in content]
    assert sorted(run.record.pseudonyms.values()) == sorted(people.values())
    assert b"fewer than three annotators" in content


@pytest.mark.parametrize("settings", [{}, {"share_strength": False}, {"preset": "paper"}])
def test_a_split_that_differs_by_group_does_not_leak(cli, posts, encoder, settings):
    """Three groups give the same noise labels. Half of the held-out posts are held out by one group only."""
    row, noise = np.arange(len(posts)), np.random.default_rng(0).integers(2, size=len(posts))
    held = {group: (row < 90) | ((row < 180) & (group == "a")) for group in "abc"}
    parts = (
        posts.with_columns(
            label=noise, group=pl.lit(group), split=pl.Series(np.where(own, "validation", "train"))
        )
        for group, own in held.items()
    )
    pl.concat(parts).write_csv("a.csv")
    keys = {
        "data": "a.csv",
        "by": ["group"],
        "split_column": "split",
        "model": "svm",
        "kernel": "rbf",
    } | settings
    Path("my.toml").write_text("\n".join(f"{key} = {json.dumps(value)}" for key, value in keys.items()))
    assert "Held out, sum-confidence" in cli("train", "--config", "my.toml", "--encoder", encoder).out
    quality = Run.open("artifacts/run").record.quality
    assert (quality.posts, quality.auc < 0.65) == (90 if settings else 180, True)


@pytest.mark.parametrize("target", ["target_recall", "target_precision"])
@pytest.mark.parametrize("rule", ["majority", "max-confidence", "stacking"])
def test_a_target_is_refused_under_a_rule_that_would_ignore_it(trainer, target, rule):
    with pytest.raises(ManyviewsError, match="needs sum-confidence"):
        trainer(aggregation=rule, **{target: 0.8})
