"""Embedding each distinct post once, in memory and optionally on disk."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from manyviews_score.arrays import Array
from manyviews_score.folders import digest, whole_file
from manyviews_score.format.passages import EncodedPosts, Sequences
from manyviews_score.format.tokens import PostTokenizer
from manyviews_train.encoding.encoders import Encoder, embed, torch_device
from manyviews_train.encoding.setting import Tap
from manyviews_train.progress import track

_KEY_BYTES = 16
_CHUNK_TOKENS = {"cpu": 25_000, "cuda": 1_000_000}


def _keys(sequences: Sequences, context_type_id: int) -> list[bytes]:
    """A digest of all that the encoder reads of each row."""
    hashed = partial(hashlib.blake2b, digest_size=_KEY_BYTES, salt=bytes([context_type_id]))
    return [hashed(row.tobytes()).digest() for row in sequences.rows()]


class Prepared(NamedTuple):
    """Posts whose features are in an embedder's cache."""

    posts: EncodedPosts
    keys: list[bytes]  # of each passage


class Embedder:
    """Features of a frozen encoder, cached by the token ids that they came from."""

    def __init__(self, encoder: Encoder, device: str = "auto", cache: str | Path | None = None) -> None:
        self.encoder = encoder
        self.device = torch_device(device)
        self._folder = Path(cache) / digest(encoder.identity) if cache else None
        self._features: dict[Tap, dict[bytes, Array]] = {}

    def _cached(self, tap: Tap) -> dict[bytes, Array]:
        """One tap's (width,) features by key. The first call reads its shards from the disk."""
        if tap not in self._features:
            self._features[tap] = {}
            shards = sorted(self._folder.glob(f"{tap.layer}-{tap.span}-*")) if self._folder else []
            for shard in shards:
                saved = load_file(shard)
                self._features[tap].update(zip(map(bytes, saved["keys"]), saved["features"], strict=True))
        return self._features[tap]

    def _add_to_cache(self, tap: Tap, keys: list[bytes], features: Array) -> None:
        self._features[tap].update(zip(keys, features, strict=True))
        if self._folder:
            joined = b"".join(keys)
            packed = np.frombuffer(joined, np.uint8).reshape(-1, _KEY_BYTES)
            with whole_file(self._folder / f"{tap.layer}-{tap.span}-{digest(joined.hex())}") as path:
                save_file({"keys": packed, "features": np.ascontiguousarray(features)}, path)

    def prepare(self, posts: pl.DataFrame, tokenizer: PostTokenizer, taps: Sequence[Tap]) -> Prepared:
        """Compute whatever is missing for these taps in one pass."""
        encoded = tokenizer.encode(posts["text"], posts["context"])
        keys = _keys(encoded.passages, tokenizer.preprocessing.context_type_id)
        caches = [self._cached(tap) for tap in taps]
        missing = {key: row for row, key in enumerate(keys) if any(key not in cache for cache in caches)}
        if missing:
            sequences = encoded.passages.take(np.array(list(missing.values())))
            self._compute(sequences, list(missing), tokenizer, taps)
        return Prepared(encoded, keys)

    def _compute(
        self, sequences: Sequences, keys: list[bytes], tokenizer: PostTokenizer, taps: Sequence[Tap]
    ) -> None:
        """Embed in chunks, and cache each as it ends, so that an interruption loses at most one."""
        module = self.encoder.load(max(tap.layer for tap in taps))
        shortest_first = np.argsort(sequences.lengths, stable=True)
        chunk_of_post = np.cumsum(sequences.lengths[shortest_first]) // _CHUNK_TOKENS[self.device.type]
        chunks = np.split(shortest_first, np.flatnonzero(np.diff(chunk_of_post)) + 1)
        for rows in track(chunks, "Embedding", len(chunks)):
            features = embed(module, sequences.take(rows), taps, tokenizer.preprocessing, self.device)
            for index, tap in enumerate(taps):
                self._add_to_cache(tap, [keys[row] for row in rows], features[:, index])

    def passage_features(self, prepared: Prepared, taps: Sequence[Tap]) -> Array:
        """(passages, taps * width)."""
        return np.hstack([np.stack([self._features[tap][key] for key in prepared.keys]) for tap in taps])

    def lookup(self, prepared: Prepared, taps: Sequence[Tap]) -> Array:
        """(posts, taps * width). A long post's features are the mean of its passages'."""
        return prepared.posts.mean(self.passage_features(prepared, taps))

    def features(self, posts: pl.DataFrame, tokenizer: PostTokenizer, taps: Sequence[Tap]) -> Array:
        return self.lookup(self.prepare(posts, tokenizer, taps), taps)
