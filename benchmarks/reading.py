"""Whether a bundle finds a flagged post inside a long one, and whether its evidence raised the score."""

import argparse
import re
import time

import numpy as np
import polars as pl

import manyviews
from manyviews_score.format.text_tables import text_table

FILLER_POSTS, CLEARLY_POSITIVE, CLEARLY_NEGATIVE = 60, 0.7, 0.1


def _texts(path):
    return pl.read_parquet(path)["text"].unique(maintain_order=True)


def _flagged_share(scorer, texts):
    return scorer.score(texts, no_context=True)["prediction"].eq_missing(scorer.manifest.labels[-1]).mean()


def long_posts(scorer, texts, filler, count):
    """Clearly positive posts, each at a random place among filler posts."""
    random = np.random.default_rng(0)
    positive = texts.filter(scorer.score(texts, no_context=True)["probability"] > CLEARLY_POSITIVE)
    harmless = filler.filter(scorer.score(filler, no_context=True)["probability"] < CLEARLY_NEGATIVE)
    positive = positive.sample(min(count, len(positive)), seed=0)
    for name, pool in ((f"under {CLEARLY_NEGATIVE} alone", harmless), ("unselected", filler)):
        alone, holding = [], []
        for text in positive:
            parts = pool.gather(random.choice(len(pool), FILLER_POSTS, replace=False)).to_list()
            alone.append(" ".join(parts))
            parts.insert(random.integers(FILLER_POSTS + 1), text)
            holding.append(" ".join(parts))
        yield [name, len(positive), *(f"{_flagged_share(scorer, each):.1%}" for each in (holding, alone))]


def _without(text, spans):
    for start, end in sorted(spans, reverse=True):
        text = text[:start] + text[end:]
    return text


def evidence(scorer, explained):
    """How often a flagged post scores lower without its evidence than without as many other words."""
    flagged = explained.filter(pl.col("prediction") == scorer.manifest.labels[-1])
    random, pairs = np.random.default_rng(0), []
    for text, words in flagged.select("text", "evidence").iter_rows():
        spans = [(word["start"], word["end"]) for word in words]
        all_words = [match.span() for match in re.finditer(r"\w+(?:['’]\w+)*", text)]
        others = [(a, b) for a, b in all_words if all(b <= start or a >= end for start, end in spans)]
        pairs.append(
            (_without(text, spans), _without(text, random.permutation(others)[: len(spans)].tolist()))
        )
    # A post with no text left has no score, which counts as the lowest.
    without_evidence, without_others = (
        scorer.score(list(texts), no_context=True)["probability"].fill_null(0)
        for texts in zip(*pairs, strict=True)
    )
    return len(flagged), (without_evidence < without_others).mean()


def _timed(scorer, texts):
    started = time.perf_counter()
    return scorer.score(texts, no_context=True), len(texts) / (time.perf_counter() - started)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", help="of a two-class model")
    parser.add_argument("posts", help="a Parquet file with some posts that it flags")
    parser.add_argument("filler", help="a Parquet file of mostly harmless sentences")
    parser.add_argument("--long-posts", type=int, default=200)
    args = parser.parse_args(arguments)
    scorer, texts = manyviews.Scorer(args.bundle), _texts(args.posts)
    rows = list(long_posts(scorer, texts, _texts(args.filler), args.long_posts))
    print(text_table(["filler", "long posts", "flagged with a positive post", "without"], rows))
    _, plain_rate = _timed(scorer, texts)
    explained, explaining_rate = _timed(manyviews.Scorer(args.bundle, explain=True), texts)
    flagged, share = evidence(scorer, explained)
    print(f"Removing the evidence beats removing other words in {share:.1%} of {flagged:,} flagged posts.")
    print(f"{len(texts):,} posts: {plain_rate:,.0f} a second, and {explaining_rate:,.0f} with --explain.")


if __name__ == "__main__":
    main()
