"""Which rows run together."""

import math
from collections.abc import Iterator

import numpy as np

from manyviews_score.arrays import Array


def plan_batches(lengths: Array, token_budget: int, length_step: int = 1) -> Iterator[tuple[Array, int]]:
    """Yield (rows, width), longest first. A step of 1 pads nothing. Rows of length 0 are left out."""
    widths = -(-lengths // length_step) * length_step  # rounded up to a multiple of the step
    if len(widths) == 1 and widths[0]:
        yield np.zeros(1, np.int64), int(widths[0])
        return
    order = np.argsort(-widths, kind="stable")[: np.count_nonzero(widths)]
    if not len(order):
        return
    width_changes = np.flatnonzero(np.diff(widths[order])) + 1
    for rows in np.split(order, width_changes):
        width = int(widths[rows[0]])
        rows_per_batch = max(1, token_budget // width)
        for batch in np.array_split(rows, math.ceil(len(rows) / rows_per_batch)):
            yield batch, width
