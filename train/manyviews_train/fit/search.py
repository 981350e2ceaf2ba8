"""Choosing depth, context length and pooling: the cheapest that is as good as the best within noise."""

from itertools import combinations

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_train.config import SearchConfig
from manyviews_train.data.dataset import Dataset
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.encoding.setting import Setting, Tap
from manyviews_train.fit.heads.base import standardiser
from manyviews_train.parallel import parallel_map

SEARCH_POSTS, _SCREENING_POSTS = 3000, 800
# A second, shallower layer is free when scoring, but trying every pair would slow a small training.
PAIRING_POSTS = 2 * SEARCH_POSTS
_PENALTIES = (0.6, 2.0, 6.0)  # per feature


def candidates(dataset: Dataset, config: SearchConfig, encoder: Encoder) -> list[Setting]:
    depths = sorted({encoder.depth(depth) for depth in config.layers})
    combine = config.combine_layers
    if combine is None:
        combine = len(dataset.posts) >= PAIRING_POSTS and not config.fine_tunes
    stacks = [(depth,) for depth in depths] + (list(combinations(depths, 2)) if combine else [])
    has_context = dataset.posts["context"].is_not_null().any()
    settings = []
    for context_tokens in sorted(set(config.context_tokens)) if has_context else [0]:
        tokenizer = encoder.tokenizer(config.max_tokens, context_tokens, dataset.annotations.cleaning)
        poolings = [tuple(s for s in spans if context_tokens or s != "context") for spans in config.pooling]
        settings += [
            Setting(tokenizer, tuple(Tap(layer, span) for layer in stack for span in spans or ("reply",)))
            for stack in stacks
            for spans in dict.fromkeys(poolings)
        ]
    return settings


def _held_out_losses(setting: Setting, features: Array, soft: Array, folds: Array) -> Array:
    """Each post's squared error under ridge regression, a quick stand-in for the heads."""
    losses = np.zeros((len(_PENALTIES), len(features)))
    width = features.shape[1]
    for fold in np.unique(folds):
        held = folds == fold
        mean, scale = standardiser(features[~held], setting.emphasis(width))
        fit, test = (features[~held] - mean) / scale, (features[held] - mean) / scale
        base = soft[~held].mean(axis=0)
        wanted = (soft[~held] - base).astype(np.float32)
        dual = len(fit) < width
        gram = fit @ fit.T if dual else fit.T @ fit
        diagonal = gram.diagonal().copy()
        for row, penalty in enumerate(_PENALTIES):
            np.fill_diagonal(gram, diagonal + penalty * width)
            factor = cho_factor(gram.T, check_finite=False)
            weights = fit.T @ cho_solve(factor, wanted) if dual else cho_solve(factor, fit.T @ wanted)
            losses[row, held] = np.square(test @ weights + base - soft[held]).sum(axis=1)
    return losses[losses.mean(axis=1).argmin()]


def _good_settings(
    settings: list[Setting],
    dataset: Dataset,
    rows: Array,
    folds: Array,
    config: SearchConfig,
    embedder: Embedder,
) -> list[Setting]:
    """Those within one standard error of the best, cheapest first."""
    log.info("Comparing %d settings on %s posts", len(settings), f"{len(rows):,}")
    keys, tokens, posts, folds = {}, {}, dataset.posts[rows], folds[rows]
    shares = dataset.counts[rows] / dataset.counts[rows].sum(axis=1, keepdims=True)
    shares = shares.cumsum(axis=1) if dataset.ordinal else shares  # so that a near miss costs less
    for tokenizer in dict.fromkeys(setting.tokenizer for setting in settings):
        taps = {tap for setting in settings if setting.tokenizer is tokenizer for tap in setting.taps}
        keys[tokenizer] = embedder.prepare(posts, tokenizer, sorted(taps))
        tokens[tokenizer] = tokenizer.encode(posts["text"], posts["context"]).lengths.sum()

    def losses_of(setting: Setting) -> Array:
        features = embedder.lookup(keys[setting.tokenizer], setting.taps)
        return _held_out_losses(setting, features, shares, folds)

    losses = np.array(parallel_map(losses_of, settings))
    gaps = losses - losses[losses.mean(axis=1).argmin()]
    noise = gaps.std(axis=1) / np.sqrt(len(folds)) * config.prefer_cheap
    gap, cost = gaps.mean(axis=1), [tokens[setting.tokenizer] * setting.layers for setting in settings]
    return [settings[index] for index in np.lexsort((gap, cost)) if gap[index] <= noise[index]]


def choose_setting(dataset: Dataset, folds: Array, config: SearchConfig, embedder: Embedder) -> Setting:
    settings = candidates(dataset, config, embedder.encoder)
    order = np.random.default_rng(config.seed).permutation(len(folds))[:SEARCH_POSTS]
    half, rows = np.sort(order[: len(order) // 2]), np.sort(order)
    if (
        len(half) >= _SCREENING_POSTS
        and config.prefer_cheap
        and settings[0].tokenizer is not settings[-1].tokenizer
    ):
        # Each context length costs a pass of the encoder, so one that already trails on half the posts stops.
        good = _good_settings(settings, dataset, half, folds, config, embedder)
        alive = {setting.tokenizer for setting in good}
        settings = [setting for setting in settings if setting.tokenizer in alive]
    if len(settings) > 1:
        settings = _good_settings(settings, dataset, rows, folds, config, embedder)
    return settings[0]
