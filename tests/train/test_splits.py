"""Which labels a fit may see, and on which posts models are calibrated and compared."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyviews import ManyviewsError
from manyviews_train.assess.comparison import shuffle_groups
from manyviews_train.config import make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.data.splits import Split, make_split, text_keys
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit import held_out
from manyviews_train.fit.estimators import estimator_class

# An id, a text, whether the text is in capitals, and whether the row is for validation.
ROWS = st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.booleans(), st.booleans()), max_size=60)


def read(table, **settings):
    config = make_config({"data": "a table"} | settings)
    return make_dataset(read_annotations(config, table=table), config)


def with_split(table, is_validation):
    return table.with_columns(
        split=pl.when(is_validation).then(pl.lit("validation")).otherwise(pl.lit("train"))
    )


@given(ROWS, st.integers(0, 99))
def test_no_text_or_id_is_on_both_sides_of_any_split(rows, seed):
    rows = rows + [(n, n, False, n % 2 == 0) for n in range(1000, 1012)]
    ids, numbers, loud, held = zip(*rows, strict=True)
    texts = [f"POST  {n} " if capitals else f"post {n}" for n, capitals in zip(numbers, loud, strict=True)]
    table = pl.DataFrame({"id": ids, "text": texts, "label": np.array(numbers) % 2, "held": held})
    dataset = read(with_split(table, pl.col("held")), id_column="id", split_column="split")
    drawn = Split.cross_validation(dataset, seed)
    assert np.array_equal(drawn.test_sample(), np.arange(len(dataset.posts)))
    others = [
        drawn.holdout(),
        drawn.holdout(2),
        drawn.nested(drawn.folds[0]),
        make_split(dataset, seed, True),
    ]
    others.append(drawn.holdout_outside(others[-1].served.hidden))
    for fold in (fold for split in (drawn, *others) for fold in split.fits):
        for key in (dataset.posts["id"], text_keys(dataset.posts["text"])):
            assert not set(key.filter(fold.train[:, 0])) & set(key.filter(fold.test[:, 0]))


@pytest.mark.parametrize(
    "edit",
    ["@bob {}", "{}. #news#a_1 #Европа", "@bob: {}", "RT @a: {} https://a.org", "<p>{}</p>", "{} @a @b"],
)
def test_a_text_stays_with_its_tagged_copies(edit):
    texts = pl.Series(["Oh, great", "We are #1", "We are #2", "so so 🔪", "so so 🤗"])
    keys = text_keys(texts)
    assert keys.n_unique() == len(texts)
    assert text_keys(pl.Series(list(map(edit.format, texts)))).equals(keys)


def test_texts_that_are_only_tags_or_links_are_not_all_copies():
    assert (
        text_keys(
            pl.Series(
                ["#a", "#b", "@c #b!", "https://a.org", "https://b.org", "I #love it", "I #hate", "I #love"]
            )
        ).n_unique()
        == 8
    )


def test_a_validation_side_of_ties_alone_is_refused():
    rows = [
        (f"post {n}", person, n % 2 if n >= 10 else person, n < 10) for n in range(40) for person in (0, 1)
    ]
    table = pl.DataFrame(rows, schema=["text", "annotator", "label", "held"], orient="row")
    with pytest.raises(ManyviewsError, match="tied"):
        make_split(read(with_split(table, pl.col("held")), split_column="split"), 0, True)


def test_nested_folds_do_not_depend_on_the_outer_folds_labels(annotations):
    split = Split.cross_validation(read(annotations), 0)
    outer = split.folds[0]
    relabelled = replace(split, strata=np.where(outer.hidden, 0, split.strata))
    assert np.array_equal(split.nested(outer).fold_numbers, relabelled.nested(outer).fold_numbers)
    assert not any((fold.train | fold.test)[outer.hidden].any() for fold in split.nested(outer).fits)


@pytest.mark.parametrize(("holdout", "sample"), [(50, 20), (50, 50), (50, 200), (500, 30), (500, None)])
def test_a_holdout_and_cross_validation_are_compared_on_all_of_the_smaller_sample(
    annotations, holdout, sample
):
    split = Split.cross_validation(read(annotations), 0)
    of_holdout = split.holdout(holdout).test_sample(sample)
    assert len(of_holdout) >= min(holdout, sample or 72, 72)
    assert np.isin(of_holdout, split.test_sample(sample)).all()


@pytest.mark.parametrize(("held_posts", "side"), [(2, "validate on"), (358, "train on")])
def test_a_given_split_with_an_almost_empty_side_is_refused(annotations, posts, held_posts, side):
    table = with_split(annotations, pl.col("id").is_in(posts["id"].head(held_posts).implode()))
    dataset = read(table, by=["region"], split_column="split")
    for per_perspective in (False, True):
        with pytest.raises(ManyviewsError, match=f"split leaves 2 distinct post.* to {side}"):
            make_split(dataset, 0, False, per_perspective)


def test_a_teacher_that_saw_nearly_all_posts_is_refused(annotations):
    with pytest.raises(ManyviewsError, match=r"teacher's training leaves 2 distinct post.* to validate on"):
        Split.cross_validation(read(annotations), 0).holdout_outside(np.arange(360) >= 2)


def test_a_teacher_that_overrides_a_given_split_says_so(annotations, posts, logs):
    table = with_split(annotations, pl.col("id").is_in(posts["id"].head(72).implode()))
    split = make_split(read(table, split_column="split"), 0, cross_validate=False)
    split.holdout_outside(np.arange(360) >= 72)
    assert not logs.text
    split.holdout_outside(np.arange(360) >= 60)
    assert "split column is set aside" in logs.text


def test_posts_that_join_a_given_validation_set_are_counted(annotations, posts, logs):
    table = with_split(annotations, pl.col("id").is_in(posts["id"].head(72).implode()))
    copies = table.filter(split="validation").with_columns(id=pl.col("id") + "-copy", split=pl.lit("train"))
    split = make_split(read(pl.concat([table, copies]), split_column="split"), 0, cross_validate=False)
    assert len(split.test_sample()) == 144
    assert "72 training post(s) share a text or id" in logs.text


@pytest.mark.parametrize("per_perspective", [False, True])
@pytest.mark.parametrize("anonymous", [False, True])
def test_shuffled_groups_keep_a_given_split(annotations, posts, anonymous, per_perspective):
    table = with_split(annotations, pl.col("id").is_in(posts["id"].head(72).implode()))
    config = make_config({"data": "a table", "by": ["region"], "split_column": "split"})
    shuffled = shuffle_groups(read_annotations(config, table=table.drop(["annotator"] * anonymous)), 0)
    split = make_split(make_dataset(shuffled, config), 0, False, per_perspective)
    assert split.test_sample().tolist() == list(range(72))


@pytest.mark.parametrize("model", ["logistic", "table", "tuned", "roberta-shared"])
def test_group_effects_read_no_score_of_a_training_post(annotations, encoder, tmp_path, model):
    settings = {"by": ["region"], "model": model, "validation": "holdout", "epochs": 1, "layers": [1]}
    config, dataset = make_config({"data": "a table"} | settings), read(annotations, **settings)
    estimator = estimator_class(config)(config, Embedder(Encoder(encoder), "cpu"), tmp_path)
    fit = estimator.fit(dataset, estimator.split(dataset))[0]
    trained = fit.split.served.train
    spoilt = replace(
        fit, scores=np.where(trained[..., None], 9, fit.scores), features=np.where(trained, 9, fit.features)
    )
    clean, other = (held_out.validate(each).network.deviations for each in (fit, spoilt))
    assert clean.bias.any()
    assert all(np.array_equal(value, vars(other)[name]) for name, value in vars(clean).items())


@pytest.mark.parametrize("shared_posts", [2, 6, 100, 250])
def test_a_teacher_that_saw_some_posts_costs_the_student_no_more_than_a_fold(annotations, shared_posts):
    split, seen = Split.cross_validation(read(annotations), 0), np.arange(360) < shared_posts
    held = split.holdout_outside(seen).served.hidden
    assert not (held & seen).any()
    assert held.sum() == pytest.approx(72, abs=8)
