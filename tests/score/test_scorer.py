import random
import secrets
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import manyviews
from manyviews import ManyviewsError, Scorer
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.manifest import LIMITS
from manyviews_score.runtime import scorer as scorer_module
from manyviews_score.runtime.repeats import Repeats
from manyviews_score.runtime.windows import WindowPlan
from manyviews_train.fit.decisions import neutral_decision

ANY_TEXT = st.none() | st.text(st.characters(), max_size=40)


def test_columns_and_threshold(scorer, posts):
    scored = scorer.score(posts)
    groups = ["generation_older", "generation_younger", "region_north", "region_south", "region_west"]
    assert scored.columns == [
        *posts.columns,
        "prediction",
        "probability",
        *(f"p_{g}" for g in groups),
        "disagreement",
        "status",
    ]
    assert scored.select(posts.columns).equals(posts)
    assert (scored["prediction"] == "ironic").equals(scored["probability"] >= scorer.threshold)
    assert set(scored["prediction"]) == {"ironic", "not ironic"}
    spread = scored.select(pl.max_horizontal("^p_.*$") - pl.min_horizontal("^p_.*$")).to_series()
    assert np.allclose(scored["disagreement"], spread, atol=1e-6)
    assert scorer.precision == "int8"


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_score_depends_on_neither_neighbours_nor_position(bundle, posts, precision, monkeypatch):
    scorer, close = (
        Scorer(bundle, device="cpu", precision=precision),
        {"abs_tol": LIMITS[precision].batch_error},
    )
    together = scorer.score(posts)
    alone = pl.concat(scorer.score(row) for row in posts.head(40).iter_slices(1))
    assert_frame_equal(alone, together.head(40), **close)
    monkeypatch.setattr(scorer, "plan", WindowPlan(37, 2))
    assert_frame_equal(scorer.score(posts.reverse()).reverse(), together, **close)


@given(st.lists(st.tuples(ANY_TEXT, ANY_TEXT), max_size=90))
def test_any_unicode_gets_a_score_or_a_reason(scorer, rows):
    scored = scorer.score([text for text, _ in rows], [context for _, context in rows])
    assert len(scored) == len(rows)
    assert scored["prediction"].is_null().equals(scored["status"].is_in(["empty", "unfamiliar"]))
    for name in ("probability", "p_region_west", "disagreement"):
        assert scored[name].is_null().equals(scored["status"] == "empty")
    assert scored["probability"].drop_nulls().is_between(0, 1).all()


def test_statuses(scorer):
    scored = scorer.score(
        [None, "", " \n", "fine", "long " * 1_000_000, "\ud800", float("nan")], no_context=True
    )
    assert scored["status"].to_list() == ["empty", "empty", "empty", "ok", "truncated", "ok", "empty"]


@pytest.mark.parametrize("window", [7, 1000])
def test_repeats_run_once(bundle, posts, window, monkeypatch):
    monkeypatch.setattr(scorer_module, "window_plan", lambda *_: WindowPlan(window, 1))
    monkeypatch.setattr(secrets, "randbits", random.Random(0).getrandbits)
    repeated, inferred, results = pl.concat([posts.head(10)] * 50), [], []
    for deduplicate in (True, False):
        scorer, seen = Scorer(bundle, device="cpu", deduplicate=deduplicate), []
        run = scorer.engine.run
        scorer.engine.run = lambda sequences, *rest, run=run, seen=seen: (
            seen.append(len(sequences)) or run(sequences, *rest)
        )
        results.append(scorer.score(repeated))
        inferred.append(sum(seen))
    assert inferred == [10, 500]
    assert_frame_equal(*results)


PIECES = st.sampled_from([None, "", "a", "b", "ab", " a"])


@given(st.lists(st.lists(st.tuples(PIECES, PIECES), max_size=12), max_size=8), st.integers(0, 3))
def test_remembered_results_belong_to_their_posts_however_small_the_table(windows, most_posts):
    def compute(posts):
        return np.array([hash(row) for row in posts.rows()], np.int64)

    repeats = Repeats(np.dtype(np.int64), most_posts)
    for rows in windows:
        posts = pl.DataFrame(rows, {"text": pl.String, "context": pl.String}, orient="row")
        assert repeats.results(posts, compute).tolist() == compute(posts).tolist()


def test_a_scorer_outlives_the_replacement_of_its_bundle(bundle, trainer, scorer, posts, tmp_path):
    shutil.copytree(bundle, tmp_path / "bundle")
    opened = Bundle(tmp_path / "bundle")
    early = Scorer(opened, device="cpu")
    manyviews.export(trainer(seed=3, layers=[1]), out=tmp_path / "bundle", overwrite=True)
    assert_frame_equal(early.score(posts.head(1)), scorer.score(posts.head(1)), abs_tol=1e-3)
    with pytest.raises(ManyviewsError, match=r"checksum|missing"):
        Scorer(opened, device="cpu")


def test_a_subset_of_perspectives_and_a_threshold(bundle, scorer, posts):
    narrow = Scorer(bundle, device="cpu", perspectives=["generation", "WEST"], threshold=0.2).score(posts)
    assert narrow.select("^p_.*$").equals(scorer.score(posts).select("^p_generation.*$", "p_region_west"))
    assert (narrow["prediction"] == "ironic").equals(narrow["probability"] >= 0.2)


@pytest.mark.parametrize(
    ("positive", "expected"),
    [
        ([0.95, 0.4, 0.4], {"sum-confidence": 1, "max-confidence": 1, "majority": 0}),
        ([0.1, 0.8, 0.8], {"sum-confidence": 1, "max-confidence": 0, "majority": 1}),
        ([0.25, 0.75], {"sum-confidence": 1, "max-confidence": 1, "majority": 1}),
    ],
)
def test_the_papers_rules_and_their_ties(positive, expected):
    probabilities = np.array([[[1 - p, p] for p in positive]], np.float32)
    verdicts = Verdicts(probabilities, neutral_decision(len(positive), 2))
    assert {rule: verdicts.labels(rule)[0] for rule in expected} == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a"],), "--no-context"),
        ((["a"], ["b", "c"]), "1 posts but 2 contexts"),
        (([1], ["b"]), "must be a string"),
        ((pl.DataFrame({"body": ["a"]}),), "--text-column"),
        ((pl.DataFrame({"text": ["a"], "context": ["b"], "status": [1]}),), "--prefix"),
        ((pl.DataFrame({"text": [["a"]], "context": ["b"]}),), "not text"),
    ],
)
def test_mistakes_are_named(scorer, arguments, message):
    with pytest.raises(ManyviewsError, match=message):
        scorer.score(*arguments)


@pytest.mark.parametrize(
    "options",
    [
        {"device": "gpu"},
        {"precision": "int4"},
        {"precision": "fp16"},
        {"aggregation": "mean"},
        {"threshold": 2},
        {"perspectives": ["east"]},
    ],
)
def test_bad_options_are_refused(bundle, options):
    with pytest.raises(ManyviewsError):
        Scorer(bundle, **{"device": "cpu"} | options)


def test_scoring_imports_no_training_library(bundle):
    program = f"""import sys, manyviews
manyviews.Scorer({str(bundle)!r}, device="cpu").score(["Oh, great."], ["Rain."])
print(sorted({{"torch", "transformers", "sklearn", "xgboost", "scipy", "onnx"}} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize("text", ["Oh, great.", None, "ПРЕКРАСНО " * 9, "long " * 999])
def test_one_post_comes_back_as_it_does_among_others(scorer, text):
    assert_frame_equal(
        scorer.score([text], ["Rain."]), scorer.score([text, "a"], ["Rain.", "b"]).head(1), abs_tol=1e-3
    )


@pytest.mark.slow
def test_ratings_come_back_alone_as_they_do_among_others(trainer, annotations, posts):
    rating = 1 + 2 * (pl.col("label") == "ironic") + pl.int_range(pl.len()) % 2
    run = trainer(annotations.with_columns(label=rating), scale="ordinal", preset="instant", layers=None)
    scorer = Scorer(manyviews.export(run, out=run.folder.with_name("bundle")), device="cpu")
    texts = [None, *posts["text"].head(5)]
    together = scorer.score(texts, no_context=True)
    assert together.drop("text").schema == scorer.schema
    assert together["expected"].null_count() == together["prediction"].null_count() == 1
    assert_frame_equal(pl.concat(scorer.score([text], no_context=True) for text in texts), together)


def test_a_lazy_frame_stays_lazy(scorer, posts, tmp_path):
    posts.head(1).write_csv(tmp_path / "a.csv")
    lazy = scorer.score(pl.scan_csv(tmp_path / "a.csv"), prefix="x_")
    assert lazy.collect_schema() == scorer.score(posts, prefix="x_").schema
    posts.write_csv(tmp_path / "a.csv")
    narrowed = lazy.filter(pl.col("x_probability") > 0.5).select("id")
    assert narrowed.collect().equals(scorer.score(posts).filter(pl.col("probability") > 0.5).select("id"))


def test_a_pandas_frame_comes_back_with_its_index_and_its_odd_columns(scorer, posts):
    given = (
        posts.head(3)
        .to_pandas()
        .set_axis([7, 7, 2])
        .assign(odd=[1, "a", object()], text=["a", 5, float("nan")])
    )
    scored = scorer.score(given)
    assert scored[given.columns].equals(given)
    assert scored["status"].tolist() == ["ok", "ok", "empty"]
    with pytest.raises(ManyviewsError, match=r"'odd'.*--text-column"):
        scorer.score(given, text_column="body")


def test_a_dotted_path_reaches_into_a_frame(scorer, posts):
    nested = posts.select(post=pl.struct(inner=pl.struct("text", "context")))
    scored = scorer.score(nested, text_column="post.inner.text", context_column="post.inner.context")
    assert scored.equals(nested.hstack(scorer.score(posts).select(scorer.columns)))
