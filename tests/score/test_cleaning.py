"""Edits that must not move a score."""

import html

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from benchmarks.edits import EDITS, measure
from manyviews_score.format.cleaning import CLEANING, clean, clean_text

WORDS = st.lists(
    st.sampled_from(["Oh,", "great.", "awww.", "a@b.org", "<3", "R&D", "é", "雨", "it's"]), min_size=1
)
GAPS = st.text(" \t\n\r\x85\xa0\u2003\u2028\u3000", min_size=1, max_size=3)
INVISIBLES = st.text("\u200b\u200c\u200d\u2060\ufeff\xad\u200e", max_size=2)
LINKS = st.builds(
    "{}{}".format,
    st.sampled_from(["http://", "HTTPS://", "ftp://", "www.", "WWW.", "(https://"]),
    st.from_regex(r"[a-z]{1,5}\.org(/[\w?&=%#@.~-]{0,9})?", fullmatch=True),
)
HANDLES = st.lists(
    st.from_regex(r"(@|/?u/)[A-Za-z0-9_é]{1,9}(\.social)?", fullmatch=True), min_size=1, max_size=4
)
PIECES = [
    *"&#;x@u/.>[]() \n\u200b’…:é🙃",
    "amp",
    "gt",
    "38",
    "http://",
    "www.",
    "RT ",
    "[deleted]",
    "&#0;",
    "&#146;",
]


def cleaned(text):
    return clean_text(text, CLEANING)


@given(WORDS, st.data())
def test_links_spacing_and_invisible_characters_leave_no_trace(words, data):
    parts = [*words]
    parts.insert(data.draw(st.integers(0, len(words))), data.draw(LINKS))
    spaced = data.draw(GAPS) + "".join(part + data.draw(GAPS) for part in parts)
    assert cleaned("".join(letter + data.draw(INVISIBLES) for letter in spaced)) == cleaned(" ".join(words))


@given(WORDS, HANDLES, HANDLES, st.sampled_from([" ", ", ", "\n"]))
def test_which_handles_and_how_many_leave_no_trace(words, some, others, joint):
    text = " ".join(words)
    assert cleaned(f"{joint.join(some)} {text} {joint.join(others)}") == cleaned(f"@a {text} @b")


@given(WORDS, st.sampled_from(["&#{:d};", "&#x{:X};"]), st.integers(0, 2))
def test_entities_are_decoded_however_often_they_were_escaped(words, numeric, again):
    text = " ".join(words)
    for escaped in (
        html.escape(text).replace("é", "&eacute;"),
        "".join(numeric.format(ord(c)) for c in text),
    ):
        assert cleaned(escaped.replace("&", "&" + "amp;" * again)) == cleaned(text)


@pytest.mark.parametrize(
    "text", ["Awww.so cute", "write to a@b.org", "f@ck", "wait...", "R&D; AT&T", "a menu/list", "."]
)
def test_what_only_resembles_noise_is_kept(text):
    assert cleaned(text) == text


@given(st.lists(st.none() | st.text() | st.lists(st.sampled_from(PIECES)).map("".join), min_size=1))
def test_many_posts_are_cleaned_as_one_is(texts):
    assert (
        clean(pl.Series(texts * 65, dtype=pl.String), CLEANING).to_list()
        == [t and cleaned(t) for t in texts] * 65
    )


def test_no_mended_edit_moves_a_score(scorer, posts):
    found = {
        name: move for name, *_, move in measure(scorer, posts.with_columns(text="@ana " + pl.col("text")))
    }
    unmended = {"a handle in front", "first letter's case", "no context"}
    assert {name: found[name] for name in EDITS.keys() - unmended} == dict.fromkeys(
        EDITS.keys() - unmended, 0
    )
    assert found["no context"] > 0


def test_posts_with_nothing_left_are_empty_and_the_text_column_is_untouched(scorer):
    texts = ["[deleted]", " [removed]\n", "https://t.co/a", "\u200b&nbsp;", "so  [deleted] &amp; www.a.org"]
    scored = scorer.score(texts, no_context=True)
    assert (scored["status"].to_list(), scored["text"].to_list()) == (["empty"] * 4 + ["ok"], texts)
    assert_frame_equal(*(scorer.score(["Oh"], [gone]).drop("context") for gone in ("[deleted]", None)))


@pytest.mark.parametrize("settings", [{"clean": False}, {"preset": "paper"}])
def test_cleaning_can_be_off(trainer, settings):
    tokenizer = trainer(**settings).model().network.setting.tokenizer
    plain, linked, deleted = tokenizer.encode(pl.Series(["Oh", "Oh https://t.co/a", "[deleted]"])).lengths
    assert 0 < plain < min(linked, deleted)
