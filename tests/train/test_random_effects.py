"""The judgement model on simulated judgements whose true shared score is known. No encoder is involved."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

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
    """Fits on a table, and gives each perspective's probability of label 1 on each post."""

    def fit_and_predict(table, by="group", scored=None, held=None, filler=np.nan):
        table.write_parquet(path := tmp_path / "judgements.parquet")
        config = make_config({"data": str(path), "by": [by], "encoder": "unused"})
        dataset = make_dataset(read_annotations(config), config)
        score = table.unique("id").sort("id")["score"].to_numpy()[dataset.posts["id"].cast(int)]
        shared = np.stack([np.zeros_like(score), score], axis=1)[:, None]
        features = np.random.default_rng(0).normal(size=(len(score), 8))
        given = [features.copy(), shared.copy()]
        if scored is not None:
            for array in given:
                array[~scored] = filler
        model = JudgementModel(dataset, *given, np.ones(8), scored)
        logits = model.fit(np.zeros(len(score), bool) if held is None else held).apply(features, shared)
        names = [dataset.pseudonyms.get(each.name, each.value) for each in dataset.perspectives]
        return pl.DataFrame(expit(logits[..., 1] - logits[..., 0]), names)

    return fit_and_predict


def gap(probabilities, group):
    return (probabilities[group] - probabilities["large"]).mean()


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
