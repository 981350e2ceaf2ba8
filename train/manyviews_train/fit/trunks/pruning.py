"""Narrowing a trunk's feed-forward layers, which are two thirds of its arithmetic."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from scipy.linalg import lapack, solve

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_train.encoding.activations import Activations, observe
from manyviews_train.encoding.families import family_of
from manyviews_train.fit.metrics import closeness
from manyviews_train.fit.trunks.trainee import EVALUATION_BATCH, Trainee, batches_of

_SHARES = (1 / 6, 1 / 4, 1 / 3, 1 / 2)  # of the units, the narrowest first
_MOST_LOST_CORRELATION = 0.005
_SAMPLE_TOKENS = 30_000
_DAMPING = 1e-3


def _narrow(expansion: Any, contraction: Any, activations: Activations, width: int) -> None:
    """Keep the units that best predict the rest, and refit their output weights by least squares."""
    weights, covariance = contraction.weight.detach().numpy().T, activations.covariance.astype(np.float64)
    output_norms = np.linalg.norm(weights, axis=1)
    # Pivoted Cholesky takes, one by one, the unit that those before it predict worst.
    kept = np.sort(lapack.dpstrf(covariance * output_norms * output_norms[:, None])[1][:width] - 1)
    among_kept = covariance[np.ix_(kept, kept)] + _DAMPING * covariance.diagonal().mean() * np.eye(width)
    refitted = solve(among_kept, covariance[kept] @ weights, assume_a="pos")
    bias = contraction.bias.detach().numpy() + activations.mean @ weights - activations.mean[kept] @ refitted
    expansion.weight, expansion.bias = (torch.nn.Parameter(each[kept]) for each in expansion.parameters())
    contraction.weight, contraction.bias = (
        torch.nn.Parameter(torch.tensor(each, dtype=torch.float32).contiguous())
        for each in (refitted.T, bias)
    )
    expansion.out_features = contraction.in_features = width


def _correlation(trainee: Trainee, checks: Array) -> float:
    rows, random = np.flatnonzero(checks.any(axis=(1, 2))), np.random.default_rng(0)
    batches = batches_of(rows, trainee.sequences.lengths, EVALUATION_BATCH, random)
    with torch.no_grad():
        scores = torch.cat([trainee.to(trainee.device)(batch) for batch in batches])
    of_teacher = checks[np.concatenate(batches)]
    by_question = map(trainee.outputs.split, (scores.softmax(-1).cpu().numpy(), of_teacher))
    return float(np.mean([correlation for correlation, _ in map(closeness, *by_question)]))


def _narrowed(trainee: Trainee, fitted_rows: Array, shares: Iterable[float]) -> Iterator[Any]:
    """Copies of its trunk with these shares of the units. There are none of a family that has gated units."""
    whole = trainee.trunk
    if not (pairs := family_of(whole.config).feed_forwards()):
        return
    rows = np.random.default_rng(0).permutation(fitted_rows)
    sample = trainee.sequences.take(rows[np.cumsum(trainee.sequences.lengths[rows]) <= _SAMPLE_TOKENS])
    activations = observe(whole, sample, trainee.setting).layers
    for share in shares:
        trunk = deepcopy(whole)
        trunk.config.intermediate_size = width = max(1, round(share * whole.config.intermediate_size))
        for expansion, contraction in pairs:
            layer = trunk.get_submodule
            _narrow(layer(expansion), layer(contraction), activations[contraction], width)
        yield trunk


def narrow(trainee: Trainee, fitted_rows: Array, share: float) -> None:
    """Keep that share of the trunk's units."""
    trainee.trunk = next(_narrowed(trainee, fitted_rows, [share]), trainee.trunk)
    trainee.to(trainee.device)


def prune(trainee: Trainee, fitted_rows: Array, checks: Array) -> None:
    """Give the trainee the narrowest trunk that correlates with the teacher about as the whole one does."""
    whole, wanted = trainee.trunk, _correlation(trainee, checks) - _MOST_LOST_CORRELATION
    for trunk in _narrowed(trainee, fitted_rows, _SHARES):
        trainee.trunk = trunk
        if _correlation(trainee, checks) >= wanted:
            widths = whole.config.intermediate_size, trunk.config.intermediate_size
            log.info("Pruned the feed-forward layers from %d units to %d", *widths)
            return
    if trainee.trunk is not whole:
        log.info("Not pruned, since a narrower student follows its teacher less well")
    trainee.trunk = whole
