"""Long posts: how they are cut, and how their passages' scores combine."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import CUE, planted_posts, sentences
from polars.testing import assert_frame_equal

import manyviews
from manyviews_score.format.manifest import Cutting
from manyviews_score.format.passages import cut
from manyviews_score.runtime import windows
from manyviews_score.runtime.windows import plan_chunks

TABLE = {"by": [], "model": "table", "layers": [1]}


@given(st.lists(st.integers(0, 400), min_size=1), st.integers(1, 40), st.integers(0, 40))
def test_passages_cover_a_text_and_hold_every_short_phrase_whole(scorer, lengths, size, slack):
    cutting = Cutting(most_chars=1, whole_tokens=size + slack, passage_tokens=size, stride=(size + 1) // 2)
    counts, offsets, sizes = cut(np.array(lengths), scorer.tokenizer.changed(cutting=cutting).preprocessing)
    for length, starts, widths in zip(
        lengths, *(np.split(each, counts.cumsum()[:-1]) for each in (offsets, sizes)), strict=True
    ):
        assert (starts[0], starts[-1] + widths[-1]) == (0, length)
        assert (len(starts) == 1) == (length <= cutting.whole_tokens)
        assert ((np.diff(starts) > 0) & (np.diff(starts) <= cutting.stride)).all()


@pytest.mark.parametrize("place", [0, 0.37, 1])
def test_a_flagged_sentence_is_found_anywhere_in_20_000_words(cue_scorer, place):
    words = " ".join(sentences(2500, seed=1)).split()
    at = round(place * len(words))
    scored = cue_scorer.score([" ".join(words), " ".join([*words[:at], CUE, CUE, CUE, *words[at:]])])
    assert len(words) >= 20_000
    assert scored.select("prediction", "status").rows() == [(0, "ok"), (1, "ok")]


def test_a_post_scores_the_same_alone_in_a_batch_and_in_slices(scorer, posts, monkeypatch):
    texts = [
        None,
        posts["text"].head(40).str.join(" ").item(),
        "Oh, great",
        "",
        posts["text"].tail(90).str.join(" ").item(),
        "No",
    ]
    together = scorer.score(texts, ["Rain"] * 6)
    assert_frame_equal(together, pl.concat(scorer.score([text], ["Rain"]) for text in texts), abs_tol=1e-5)
    monkeypatch.setattr(windows, "_MOST_SCORES", 100)
    assert len(windows.slices_within_memory(pl.Series(texts), scorer.manifest)) > 2
    assert_frame_equal(together, scorer.score(texts, ["Rain"] * 6), abs_tol=1e-5)


def test_the_scorer_reproduces_the_long_reference_cases(scorer):
    cases = scorer.bundle.reference().long_cases
    scored = scorer.score([case.text for case in cases], [case.context for case in cases])
    assert max(len(case.passages) for case in cases) > 10
    assert scored["probability"].to_list() == pytest.approx(
        [case.expected[scorer.precision].probability[1] for case in cases], abs=1e-4
    )


def test_a_subset_of_perspectives_keeps_their_scores(bundle, scorer, posts):
    text = [posts["text"].head(60).str.join(" ").item()]
    subset = manyviews.Scorer(bundle, device="cpu", perspectives="region").score(text, no_context=True)
    assert_frame_equal(subset.select("^p_.*$"), scorer.score(text, no_context=True).select("^p_region.*$"))


def test_chunks_of_long_posts_are_bounded_by_their_whole_length(scorer):
    long_posts = pl.DataFrame({"text": ["word " * 5000] * 20})
    assert len(plan_chunks(long_posts, np.arange(20), scorer.manifest, most_tokens=20_000)) >= 10


@pytest.mark.parametrize("long_posts", ["max", "mean", "truncate"])
def test_the_config_chooses_and_the_bundle_scores_as_the_run(trainer, long_posts):
    run = trainer(planted_posts(), **TABLE, long_posts=long_posts)
    text = " ".join([*sentences(60, seed=2), CUE, CUE, CUE])
    scored = manyviews.Scorer(
        manyviews.export(run, out=run.folder.with_name("bundle")), precision="fp32"
    ).score([text])
    assert scored["prediction"].item() == (long_posts == "max")
    assert scored["status"].item() == ("truncated" if long_posts == "truncate" else "ok")
    of_run = run.models()[0].read(pl.DataFrame({"text": [text], "context": ""})).probability[0, 1]
    assert scored["probability"].item() == pytest.approx(of_run, abs=1e-4)
