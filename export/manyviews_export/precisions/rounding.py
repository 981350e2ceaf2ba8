"""Rounding weights to int8 so that their errors cancel on real inputs (GPTQ, Frantar et al., 2023)."""

import numpy as np
from scipy.linalg import cholesky, lapack

from manyviews_score.arrays import Array

# Without VNNI, x86 adds neighbouring products in 16 bits, which saturates unless the two weights sum to
# at most this. Keeping to it gives every CPU the same integers, and costs less than a whole bit.
PAIR_LIMIT = 128
_DAMPING = 0.02  # share of the mean variance added to the diagonal, against overfitting the sample
_BLOCK = 128


def _error_compensation(covariance: Array) -> Array:
    """Row i holds the updates to the later inputs' weights that best offset a rounding error in input i."""
    damped = covariance[::-1, ::-1].astype(np.float32)
    damped[np.diag_indices_from(damped)] += _DAMPING * max(float(damped.diagonal().mean()), 1e-3)
    inverse = lapack.strtri(cholesky(damped, lower=True, check_finite=False)[::-1, ::-1])[0]
    return np.ascontiguousarray(inverse / inverse.diagonal()[:, None])


def quantise_weights(weights: Array, covariance: Array) -> tuple[Array, Array]:
    """int8 values and a scale per output, for weights shaped (inputs, outputs)."""
    padded = np.pad(weights, [(0, len(weights) % 2), (0, 0)])
    largest = np.maximum(np.abs(weights).max(axis=0), np.abs(padded[::2] + padded[1::2]).max(axis=0))
    scale = (np.maximum(largest, 1e-12) / 127).astype(np.float32)
    wanted, compensation = np.ascontiguousarray(weights / scale, np.float32), _error_compensation(covariance)
    rounded, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for start in range(0, len(wanted), _BLOCK):
        block = slice(start, start + _BLOCK)
        wanted[block] -= compensation[:start, block].T @ errors[:start]
        for row in range(len(wanted))[block]:
            exact = wanted[row] - compensation[start:row, row] @ errors[start:row]
            # An odd row is clipped so that its sum with the row before stays within PAIR_LIMIT.
            partner = rounded[row - 1] if row % 2 else 0
            rounded[row] = np.rint(exact).clip(-PAIR_LIMIT - partner, PAIR_LIMIT - partner).clip(-127, 127)
            errors[row] = exact - rounded[row]
    return rounded.astype(np.int8), scale
