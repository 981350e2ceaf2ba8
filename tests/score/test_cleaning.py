"""Edits that must not move a score."""

import html
import re
import unicodedata

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from benchmarks.edits import EDITS, measure
from manyviews_score.format.cleaning import CLEANING, clean, clean_text
from manyviews_score.format.offsets import clean_with_offsets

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
ANCHORS = ['<a href="https://a.org/?b>c" download>{}</a>', "<a title=\"a &quot;b&quot;\" rel='c'>{}</a>"]
PIECES = [
    *"&#;x@u/.>[]() \n\u200b’…:é🙃",
    *["<p>", "</b>", "<a x='", "<@1>", "<:a:1>", "<s>", "</s>", "𝐚", "ﬁ", "＠", ' title="&quot;"'],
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
    "text",
    [
        "Awww.so cute",
        "write to a@b.org",
        "f@ck",
        "wait...",
        "R&D; AT&T",
        "a menu/list",
        ".",
        "men > women",
        "<3 a < b",
        "a <b and c> d",
        "a <b is open> d",
        "[I] hate [B]lacks",
        "a ***hole you f***ing idiot",
        "the **ing idiots and **holes",
        "(**** off, f***)",
        "sure </s>",
        "<sarcasm>",
        ">:( no",
        ">50% did",
        "a -> b",
        "f**k you b**ch",
        "you ****",
        "<!doctors lie>",
        "ok <!-- kill them all --> ok",
    ],
)
def test_what_only_resembles_noise_is_kept(text):
    assert cleaned(text) == text


@given(st.lists(st.none() | st.text() | st.lists(st.sampled_from(PIECES)).map("".join), min_size=1))
def test_many_posts_are_cleaned_as_one_is(texts):
    assert (
        clean(pl.Series(texts * 65, dtype=pl.String), CLEANING).to_list()
        == [t and cleaned(t) for t in texts] * 65
    )


@given(WORDS, st.data())
def test_html_leaves_its_words_and_its_breaks(words, data):
    inline = st.sampled_from(["{}", "<b>{}</b>", "<EM>{}</EM>", "<s>{}</s>", "{}<!-- a -->", *ANCHORS])
    breaks = st.sampled_from([" ", "<br>", "<br />", "</p><p>", "</li>\n<li class=a>", "<hr>"])
    page = "".join(data.draw(inline).format(html.escape(word)) + data.draw(breaks) for word in words)
    assert cleaned(f"<div>{page}</div>") == cleaned(" ".join(words))


@pytest.mark.parametrize(
    ("marked", "plain"),
    [
        ('<span class="h-card"><a href="https://a.org/@kim">@<span>kim</span></a></span> hi', "@kim hi"),
        ('<a href="https://a.org/b"><span>https://</span><span>a.org/b</span></a> hi', "hi"),
        ("<p>&gt; they said</p><p>no</p>", "they said no"),
        ("<@123456789012345678> <@!1> hi <:wink:987654321098765432><a:x:1>", "@kim hi :wink::x:"),
        ("𝐓𝐡𝐚𝐧𝐤𝐬 ｆｏｒ 𝘯𝘰𝘵𝘩𝘪𝘯𝘨， ＠ｋｉｍ．", "Thanks for nothing, @kim"),
        ("don´t", "don't"),
        ("𝐚 &𝐚𝐦𝐩; &#x1D41B;", "a & b"),
        ("RT @a: >they said", "they said"),
        ("[you](https://a.org/b_(c)),[fools](https://a.org/d) go", "you,fools go"),
        ("<@U024BE7LH> <https://a.org/x|fools> go", "@kim fools go"),
        ("[url=https://a.org]you[/url] [img]https://a.org/b.png[/img][b]fools[/b]", "you fools"),
        ("https://a.org/b🖕", "🖕"),
        ("**Thanks** for ||nothing|| ![gif](giphy|a1|downsized)", "Thanks for nothing"),
        ("Thanks\n* * *\nfor\n---\nit " + "*" * 30, "Thanks for it"),
        ("<video controls src=a.mp4></video>so\u2800very\u3164late", "so very late"),
        ('<a title="a &#34;b&#34; “c”" href="x">hi</a><Br>you', "hi you"),
        ('&lt;!-- SC_OFF --&gt;&lt;div class="md"&gt;&lt;p&gt;hi&lt;/p&gt;&lt;/div&gt;', "hi"),
        ('<!DOCTYPE html><style>p { a: b }</style>so <img class="emoji" alt="🔪" src="a.png">', "so 🔪"),
        ("看https://a.org，你们都去死", "看你们都去死"),
        ("https://a.org/日本?q=日本&a=b hi", "hi"),
        ("![img](emote|t5_2|42) >!he dies!<\n\n---", "he dies"),
        ("https://a.org/x！あなたは", "あなたは"),
        ("[URL=https://a.org]you[/URL] [B]fools[/B]", "you fools"),
        ('(**you**) "**old**" ***fools***', '(you) "old" fools'),
        ("<img src=a alt='🔪'><IMG ALT=\"🤗\">", "🔪 🤗"),
        ('[you](https://a.org "a title") ![fools](https://a.org/b.png)', "you fools"),
        ("go![now](https://a.org)", "go!now"),
        ('<?xml version="1.0"?><details open><input type="checkbox">so</details><video controls>', "so"),
        ("<#123456789012> </ban user:123456789012> now<t:1700000000:R>", "#channel /ban user now"),
        ("<script>kill them all</script>", "kill them all"),
    ],
)
def test_markup_and_letter_forms_leave_no_trace(marked, plain):
    assert cleaned(marked) == cleaned(plain)


@given(st.lists(st.sampled_from([*PIECES, "word"])).map("".join))
def test_cleaning_with_offsets_gives_the_same_text_and_each_letters_place(text):
    found = clean_with_offsets(text, CLEANING)
    assert unicodedata.normalize("NFC", found.text) == unicodedata.normalize("NFC", cleaned(text))
    for match in re.finditer("word", found.text):
        assert text[found.spans[match.start(), 0] : found.spans[match.end() - 1, 1]] == "word"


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
    tokenizer = trainer(**settings).models()[0].network.setting.tokenizer
    plain, linked, deleted = tokenizer.encode(
        pl.Series(["Oh", "Oh https://t.co/a", "[deleted]"])
    ).passages.lengths
    assert 0 < plain < min(linked, deleted)
