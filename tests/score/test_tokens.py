import unicodedata

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import KINDS
from tokenizers import AddedToken
from transformers import AutoTokenizer

from manyviews_score.runtime.batches import plan_batches
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.tokenizing import Markers, make_tokenizer

TEXTS = st.text() | st.text(" \t\n\r\u00a0\u0301\u2581\x85\x1c'sab1.<>/🙃", max_size=30)


@pytest.fixture(scope="module", params=KINDS)
def pair(request, encoders):
    folder = encoders(request.param)
    return Encoder(folder).tokenizer(128, 128), AutoTokenizer.from_pretrained(folder)


def encode(tokenizer, texts, contexts=None):
    return tokenizer.encode(
        pl.Series(texts, dtype=pl.String), contexts and pl.Series(contexts, dtype=pl.String)
    )


def test_pairs_get_the_encoders_own_ids(pair, posts):
    ours, theirs = pair
    expected = theirs(posts["text"].to_list(), posts["context"].to_list())["input_ids"]
    short = [row for row, ids in enumerate(expected) if len(ids) <= 128]
    found = ours.encode(posts["text"], posts["context"]).passages.to_lists()
    assert len(short) > 300
    assert [found[row] for row in short] == [expected[row] for row in short]


@given(st.lists(TEXTS, min_size=1, max_size=8))
def test_word_by_word_equals_whole_texts(pair, texts):
    tokenizer, stripped = pair[0], pl.Series(texts).str.strip_chars()
    assert tokenizer.preprocessing.split_words
    for whole, by_word in zip(
        tokenizer.tokenise(stripped.to_list()), tokenizer.tokenise_by_word(stripped), strict=True
    ):
        assert np.array_equal(whole, by_word)


@given(st.text(st.characters(categories=["Ll", "Lu", "Lo", "Zs"], max_codepoint=0xD7A3), max_size=20))
def test_composed_and_decomposed_text_get_the_same_ids(pair, text):
    # Only the scripts that the tokenizer library's Unicode tables are sure to cover.
    text = "".join(c for c in text if unicodedata.ucd_3_2_0.category(c) != "Cn") + "é한"
    composed, decomposed = encode(
        pair[0], [unicodedata.normalize(form, text) for form in ("NFC", "NFD")]
    ).passages.to_lists()
    assert composed == decomposed


def test_special_tokens_in_a_post_stay_text(pair):
    (ids,) = encode(pair[0], ["<s> a </s></s> <pad> [SEP] [PAD] [CLS] <mask> b"]).passages.to_lists()
    assert not {0, 1, 2, 4} & set(ids[1:-1])


@pytest.mark.parametrize(
    ("text", "context"), [("word " * 10_000,) * 2, ("x" * 5_000_000 + " y", "a"), ("word " * 200, None)]
)
def test_without_passages_long_posts_are_cut_to_the_limit(pair, text, context):
    sequences = encode(pair[0], [text, "short"], [context, text])
    assert sequences.truncated.tolist() == [True, False]
    assert 0 < sequences.passages.lengths.max() <= 128


@given(st.lists(st.integers(0, 60), max_size=80), st.integers(1, 300), st.sampled_from([1, 8]))
def test_batches_hold_every_row_once_within_the_budget(lengths, budget, step):
    lengths = np.array(lengths, np.int64)
    batches = list(plan_batches(lengths, budget, step))
    assert sorted(row for rows, _ in batches for row in rows) == np.flatnonzero(lengths).tolist()
    for rows, width in batches:
        assert len(rows) == 1 or len(rows) * width <= budget
        assert ((width - step < lengths[rows]) & (lengths[rows] <= width)).all()


def test_a_family_may_have_no_markers(pair):
    own = pair[1].backend_tokenizer
    bare = make_tokenizer(
        own, Markers([], [], [], []), pad_id=1, max_tokens=64, context_tokens=8, cleaning=[]
    )
    text, context = (own.encode(part, add_special_tokens=False).ids for part in ("Oh, great.", "Rain"))
    assert encode(bare, ["Oh, great.", ""], ["Rain", "Rain"]).passages.to_lists() == [text + context, []]


@pytest.mark.parametrize(
    "added", [{"content": "New York"}, {"content": "<br>", "rstrip": True}, {"content": "<br>"}]
)
def test_added_tokens_give_one_post_and_many_the_same_ids(encoder, added):
    own = AutoTokenizer.from_pretrained(encoder).backend_tokenizer
    own.add_tokens([AddedToken(**added)])
    tokenizer = make_tokenizer(own, Markers([0], [2], [2], [2]), 1, 64, 0, [])
    text = f"to {added['content']} and back"
    assert (
        encode(tokenizer, [text] * 65).passages.to_lists()
        == encode(tokenizer, [text]).passages.to_lists() * 65
    )
