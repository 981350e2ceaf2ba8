"""A window is the rows that are read and written together, and a chunk those that are scored together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.format.manifest import Description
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
    rows = min(_MOST_ROWS[kind], _MOST_SCORES // (len(model.perspectives) * len(model.labels)))
    in_flight = 2 + cores // 8 if kind == "core" else max(2, min(cores // 2, 6 * units))
    return WindowPlan(max(16, rows), in_flight, _CHUNK_FLOPS[kind] * units / model.provenance.flops_per_token)


def plan_chunks(posts: pl.DataFrame, rows: Array, model: Description, most_tokens: float) -> list[Array]:
    """These rows in chunks of bounded work. Posts of like length go together, which fills their batches."""
    spec = model.preprocessing
    if len(rows) * spec.max_tokens <= most_tokens:
        return [rows]
    sizes = (column.str.len_bytes().fill_null(0).to_numpy()[rows] / _BYTES_PER_TOKEN for column in posts)
    limits = spec.max_tokens, spec.context_tokens  # of the text, and of the context if there is one
    parts = [np.minimum(size, limit) for size, limit in zip(sizes, limits, strict=False)]
    tokens = 2 + np.sum(parts, axis=0)  # estimated, with a start and an end marker
    order = np.argsort(tokens, kind="stable")
    cuts = np.flatnonzero(np.diff(np.cumsum(tokens[order]) // most_tokens)) + 1
    return np.split(rows[order], cuts) if len(cuts) else [rows]
