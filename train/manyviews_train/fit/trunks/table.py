"""Fitting a token table: logistic regression on counts of tokens and of their pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array

from manyviews_score.arrays import Array, array_digest
from manyviews_score.folders import staged_folder
from manyviews_score.format.passages import EncodedPosts
from manyviews_score.format.tokens import PostTokenizer
from manyviews_train.encoding.encoders import SavedEncoder
from manyviews_train.encoding.setting import Setting
from manyviews_train.encoding.token_table import (
    TABLE_TAPS,
    TokenTable,
    TokenTableConfig,
    pair_offsets,
    table_rows,
)
from manyviews_train.fit.heads.base import Examples, Hyperparameters, with_negative_class
from manyviews_train.fit.heads.linear import LinearHead, Logistic
from manyviews_train.fit.network import Network

_FEWEST_POSTS = 3  # so that the table does not tell what any one post said
_MOST_WEIGHTS = 1_000_000
_PAIR_EMPHASIS, _PRIOR_POSTS = 0.6, 2


def table_columns(by_label: Array) -> Array:
    """Of two labels, the negative one's score is zero, and so needs no column."""
    return by_label[:, 1:] if by_label.shape[1] == 2 else by_label


def _count(encoded: EncodedPosts, vocabulary: int) -> Any:
    """Sparse (posts, table rows). A long post's row is the mean of its passages'."""
    sequences = encoded.passages
    ids, passage = sequences.ids.astype(np.int64), np.arange(len(sequences)).repeat(sequences.lengths)
    post = encoded.post_of_passage[passage]
    starts_passage = np.diff(passage, prepend=-1) > 0
    previous_ids = np.where(starts_passage, ids, np.roll(ids, 1))
    columns = np.concatenate([ids, pair_offsets(vocabulary)[previous_ids] + ids])
    values = np.tile(sequences.lengths[passage] ** -0.5 / encoded.counts[post], 2).astype(np.float32)
    return csr_array((values, (np.tile(post, 2), columns)), (len(encoded.counts), table_rows(vocabulary)))


def _posts_with(counts: Any) -> Array:
    return np.bincount(counts.indices, minlength=counts.shape[1])


class TokenCounts:
    """A sparse row per post, of about unit length, in which rare tokens count for more."""

    def __init__(self, posts: pl.DataFrame, tokenizer: PostTokenizer, classes: int) -> None:
        self.tokenizer, vocabulary = tokenizer, tokenizer.vocabulary_size
        counts = _count(tokenizer.encode(posts["text"], posts["context"]), vocabulary)
        posts_with = _posts_with(counts)
        # Copies of a post, and a context that several replies share, are still one post's words.
        texts_with = _posts_with(_count(tokenizer.encode(posts["text"].unique()), vocabulary))
        is_common = np.minimum(posts_with, texts_with) >= _FEWEST_POSTS
        commonest = np.argsort(-posts_with * is_common, kind="stable")[: _MOST_WEIGHTS // classes]
        self._used = np.sort(commonest[is_common[commonest]])
        emphasis = np.where(self._used < vocabulary, 1, _PAIR_EMPHASIS)
        weights = emphasis * np.log((len(posts) + 1) / posts_with[self._used])  # inverse document frequency
        typical_norm = np.sqrt((counts[:, self._used].power(2) @ np.square(weights)).mean())
        self._weights = (weights / typical_norm).astype(np.float32)
        self.features = csr_array(counts[:, self._used] * self._weights)

    def networks(self, fitted: Sequence[LinearHead], outputs: Sequence[int], work: Path) -> list[Network]:
        """One table takes all questions' weights. Each head passes its own sums to every output."""
        weights = np.hstack([table_columns(each.weights[:, 0]) for each in fitted])
        width = weights.shape[1]
        table = TokenTable(TokenTableConfig(self.tokenizer.vocabulary_size, width))
        rows = np.zeros(tuple(table.rows.weight.shape), np.float32)
        rows[self._used] = weights * self._weights[:, None]
        table.rows.weight.data = torch.from_numpy(rows)
        with staged_folder(folder := work / array_digest(rows)) as staged:
            table.save_pretrained(staged)

        encoders, setting = [SavedEncoder(folder)], Setting(self.tokenizer, TABLE_TAPS)
        ends = np.cumsum([table_columns(each.bias).shape[1] for each in fitted])
        selections = np.split(np.eye(width, dtype=np.float32), ends[:-1], axis=1)
        networks = []
        for each, selection, count in zip(fitted, selections, outputs, strict=True):
            passing = with_negative_class(selection)[:, None].repeat(count, axis=1)
            head = LinearHead(np.zeros(width, np.float32), passing, each.bias.repeat(count, axis=0))
            networks.append(Network(encoders, setting, head))
        return networks


@dataclass(frozen=True)
class _SparseHead(LinearHead):
    def scores(self, features: Any) -> Array:
        return (features @ self.weights[:, 0] + self.bias)[:, None]


class SparseLogistic(Logistic):
    """For one output. Its features stay uncentred, and so sparse."""

    def standardise(self, examples: Examples, penalty: float) -> tuple[Any, Array, Array]:
        """A column that leans towards a label is penalised less, as in NBSVM (Wang and Manning, 2012)."""
        targets = examples.targets[:, 0]
        votes = (examples.features > 0).T @ targets + _PRIOR_POSTS * (targets.mean(axis=0) + 1e-6)
        lean = np.ptp(np.log(votes / votes.sum(axis=0)), axis=1)
        scale = (np.sqrt(penalty) / (1 + lean)).astype(np.float32)
        return csr_array(examples.features * (1 / scale)), np.zeros_like(scale), scale

    def fit(self, examples: Examples, hyperparameters: Hyperparameters) -> LinearHead:
        return _SparseHead(**vars(super().fit(examples, hyperparameters)))
