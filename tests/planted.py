"""Meaningless posts whose label is decided by one word."""

import numpy as np
import polars as pl

CUE = "great"
_WORDS = [
    "the",
    "train",
    "is",
    "late",
    "again",
    "and",
    "we",
    "are",
    "on",
    "it",
    "for",
    "this",
    "week",
    "with",
    "my",
    "work",
    "at",
    "home",
    "so",
    "now",
]


def sentences(count, seed):
    return [" ".join(words) for words in np.random.default_rng(seed).choice(_WORDS, (count, 8))]


def planted_posts(count=400):
    """A third of the posts have the cue, and the label 1."""
    random, texts, labels = np.random.default_rng(0), [], (np.arange(count) % 3 == 0).astype(int)
    for sentence, label in zip(sentences(count, seed=0), labels, strict=True):
        words = sentence.split()
        words.insert(random.integers(9), CUE if label else "the")
        texts.append(" ".join(words))
    return pl.DataFrame({"text": texts, "label": labels})
