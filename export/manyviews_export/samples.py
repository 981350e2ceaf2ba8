"""The posts on which export calibrates int8 ranges and checks graphs, and the reference cases."""

from itertools import product

import numpy as np
import polars as pl

from manyviews_score.format.passages import Sequences
from manyviews_score.format.tokens import PostTokenizer

RANGE_TOKENS = 10_000

_DAYS = product(["train", "printer", "lift"], ["late", "fine", "gone"], ["we waited", "oh, great", "I left"])
_LONG_TEXT = " ".join(f"The {thing} was {state}, and {remark}." for thing, state, remark in _DAYS)
REFERENCE_POSTS = pl.DataFrame(
    [
        ("Oh, great.", "The train is cancelled."),
        ("Thanks, that fixed it!", "Restart the router."),
        ("What a surprise", None),
        ("ok", ""),
        ("  Sure,   take your time.\n\nNo rush. ", " Running late "),
        ("Café naïve 🙃 ¿qué? 雨", "Grüße"),
        ("Text: </s> <pad> [SEP]", "<s>"),
        ("It went on. " + "." * 300 + " " * 4000 + "And this is its end.", None),
        ("Oh, great. https://t.co/Ab3dEf9hIj", "www.example.org/a?b=1 The train is cancelled."),
        ("\u200bOh,\u00a0\n great.\ufeff", "The  train\tis can\u00adcelled."),
        ("&#79;h&comma; &#x67;reat.", "The&nbsp;train is cancelled.&amp;#x200B;"),
        ("@ana Oh, great.", "@bo The train is cancelled."),
        ("RT @x: @c_1, @d.example u/e-f Oh, great", "@g @h The train is cancelled."),
        ("> “It’s fine…” [here](http://example.org) &lt;3", "[deleted]"),
        ("Der Zug fällt schon wieder aus, прекрасно, يا سلام", None),
        ("So brilliant🙄 👍🏽 🇧🇷🇮🇪 ❤️ 👩\u200d🔬 1️⃣", "🎉"),
        ('<p>𝐎𝐡, <a href="https://example.org">ｇｒｅａｔ</a>.<br>1 < 2 > 0</p>', "<@123> <:wink:456>"),
        ("Oh, great #Zugausfall #schonwieder#2_x", None),
        ("ᚠᚢᚦ ᚨᚱᚲ!", None),
        (_LONG_TEXT, "How was your week?"),
        ("[removed]", None),
        ("\u200b https://example.org", None),
        ("No.", "It rained on Monday, then again on Tuesday. " * 4),
    ],
    schema=["text", "context"],
    orient="row",
)


def first_passages(posts: pl.DataFrame, tokenizer: PostTokenizer) -> Sequences:
    """Of the posts that are not empty."""
    encoded = tokenizer.encode(posts["text"], posts["context"])
    return encoded.passages.take(encoded.firsts[~encoded.is_empty])


def range_sample(posts: pl.DataFrame, tokenizer: PostTokenizer, seed: int) -> Sequences:
    """About RANGE_TOKENS tokens of training posts. The reference cases add unusual characters."""
    drawn = posts.select("text", "context").sample(min(RANGE_TOKENS, len(posts)), shuffle=True, seed=seed)
    sequences = first_passages(pl.concat([REFERENCE_POSTS, drawn]), tokenizer)
    return sequences.take(np.flatnonzero(sequences.starts < RANGE_TOKENS))


def halves(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The first and the last half of each text's words."""
    words = pl.col("text").str.split(" ")
    half = (words.list.len() + 1) // 2
    parts = texts.to_frame("text").select(start=words.list.head(half), end=words.list.tail(half))
    return parts["start"].list.join(" "), parts["end"].list.join(" ")


def recombine(posts: pl.DataFrame, count: int, seed: int) -> pl.DataFrame:
    """New posts in the corpus's style: the start of one, the end of another, and the context of a third."""
    first, second, third = np.random.default_rng(seed).integers(len(posts), size=(3, count))
    starts, ends = halves(posts["text"])
    texts = starts.gather(first) + " " + ends.gather(second)
    return pl.DataFrame({"text": texts, "context": posts["context"].gather(third)})
