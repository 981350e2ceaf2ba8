"""A window is the rows that are read and written together, and a chunk those that are scored together."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.format.manifest import Cutting, Description
from manyviews_score.runtime.devices import CPU
from manyviews_score.threads import usable_cores

# Rough on purpose: a chunk should hold a second or two of work, within a factor of a few.
_CHUNK_FLOPS = {"core": 2e11, "gpu": 4e14}
_MOST_ROWS = {"core": 16_384, "gpu": 65_536}
_BYTES_PER_TOKEN = 4
_MOST_SCORES = 4_000_000


class WindowPlan(NamedTuple):
    rows: int
    in_flight: int
    chunk_tokens: float = float("inf")


def window_plan(model: Description, devices: Sequence[str], cores: int | None = None) -> WindowPlan:
    cores = cores or usable_cores()
    kind, units = ("core", cores) if devices[0] == CPU else ("gpu", len(devices))
    rows = min(_MOST_ROWS[kind], _MOST_SCORES // model.scores_per_post)
    in_flight = 2 + cores // 8 if kind == "core" else max(2, min(cores // 2, 6 * units))
    return WindowPlan(max(16, rows), in_flight, _CHUNK_FLOPS[kind] * units / model.provenance.flops_per_token)


def _estimated_tokens(column: pl.Series) -> Array:
    return column.str.len_bytes().fill_null(0).to_numpy() / _BYTES_PER_TOKEN


def _estimated_passages(tokens: Array, cutting: Cutting) -> Array:
    within_limit = np.minimum(tokens, cutting.most_chars)  # a character is seldom more than one token
    return np.where(tokens > cutting.whole_tokens, within_limit / cutting.stride, 1)


def slices_within_memory(texts: pl.Series, model: Description) -> list[slice]:
    """The texts in runs whose extra passages fit in memory, with their scores. Ordinary texts are one run."""
    cutting = model.preprocessing.cutting
    if cutting is None or len(texts) < 2:
        return [slice(None)]
    extra_passages = _estimated_passages(_estimated_tokens(texts), cutting) - 1
    size = max(
        model.scores_per_post,
        model.preprocessing.context_tokens + cutting.passage_tokens,
    )
    starts = np.flatnonzero(np.diff(np.cumsum(extra_passages * size) // _MOST_SCORES)) + 1
    return [slice(start, end) for start, end in pairwise([0, *starts.tolist(), len(texts)])]


def plan_chunks(posts: pl.DataFrame, rows: Array, model: Description, most_tokens: float) -> list[Array]:
    """These rows in chunks of bounded work. Posts of like length go together, which fills their batches."""
    spec = model.preprocessing
    text, *context = (_estimated_tokens(column)[rows] for column in posts)
    passages, text_in_each = np.ones(len(rows)), np.minimum(text, spec.max_tokens)
    if spec.cutting:
        passages = _estimated_passages(text, spec.cutting)
        text_in_each = np.where(passages > 1, spec.cutting.passage_tokens, text_in_each)
    context_in_each = np.minimum(context[0], spec.context_tokens) if context else 0
    tokens = passages * (2 + text_in_each + context_in_each)  # with a start and an end marker
    if tokens.sum() <= most_tokens:
        return [rows]
    order = np.argsort(tokens, kind="stable")
    cuts = np.flatnonzero(np.diff(np.cumsum(tokens[order]) // most_tokens)) + 1
    return np.split(rows[order], cuts) if len(cuts) else [rows]
