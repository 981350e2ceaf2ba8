"""Scoring a repeated post (a retweet, spam) once, in bounded memory."""

import secrets
from collections.abc import Callable
from threading import Lock

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.io.columns import distinct_rows

_TABLE_BYTES = 32 * 2**20
_SLOTS_PER_POST = 16  # enough to make collisions rare


class Repeats:
    """A hash table of recent results, in which a newer post takes over an older one's slot."""

    def __init__(self, result: np.dtype, most_posts: int | None) -> None:
        entry = np.dtype([("key", np.uint64, 2), ("result", result)])
        slots = _TABLE_BYTES // entry.itemsize
        if most_posts is not None:
            slots = min(slots, _SLOTS_PER_POST * most_posts)
        self._table = np.zeros(slots + 1, entry)
        # Random seeds, so that nobody can craft a post whose hash collides with another's.
        self._seeds = [secrets.randbits(64) for _ in range(2)]
        self._lock = Lock()

    def results(self, posts: pl.DataFrame, compute: Callable[[pl.DataFrame], Array]) -> Array:
        """compute(posts), which is called only with the distinct posts that are not in the table."""
        first, copies = distinct_rows(posts)
        posts = posts[first]
        keys = np.stack([posts.hash_rows(seed).to_numpy() for seed in self._seeds], axis=1)
        keys[:, 1] |= np.uint64(1)  # an empty slot is all zeros
        slots = keys[:, 0] % np.uint64(len(self._table))
        with self._lock:
            entries = self._table[slots]
        new = np.flatnonzero((entries["key"] != keys).any(axis=1))
        entries["key"], entries["result"][new] = keys, compute(posts[new])
        with self._lock:
            self._table[slots[new]] = entries[new]
        return entries["result"][copies]
