"""Choosing depth, context length and pooling: the cheapest that is as good as the best within noise."""

from itertools import combinations, product

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_train.config import SearchConfig
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.question import Question
from manyviews_train.data.splits import Split
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.encoding.setting import Setting, Tap
from manyviews_train.encoding.tokenizing import cutting_for
from manyviews_train.fit.heads.base import standardiser
from manyviews_train.options import Span
from manyviews_train.parallel import parallel_map

SEARCH_POSTS, _SCREENING_POSTS = 3000, 800
# A second, shallower layer is free when scoring, but trying every pair would slow a small training.
PAIRING_POSTS = 2 * SEARCH_POSTS
_PENALTIES = (0.6, 2.0, 6.0)  # per feature


def _poolings(config: SearchConfig, reads_context: bool) -> list[tuple[Span, ...]]:
    """The distinct lists of spans that are left when there may be no context to pool."""
    possible = (
        tuple(span for span in spans if reads_context or span != "context") for spans in config.pooling
    )
    return [spans or ("reply",) for spans in dict.fromkeys(possible)]


def setting_grid(dataset: Dataset, config: SearchConfig, encoder: Encoder) -> list[Setting]:
    """Every setting that the config allows, from the least context and depth to the most."""
    depths = sorted({encoder.depth(depth) for depth in config.layers})
    layer_sets: list[tuple[int, ...]] = [(depth,) for depth in depths]
    is_large = len(dataset.posts) >= PAIRING_POSTS
    if is_large if config.combine_layers is None else config.combine_layers:
        layer_sets += combinations(depths, 2)
    has_context = dataset.posts["context"].is_not_null().any()
    plain = encoder.tokenizer(config.max_tokens, 0, dataset.cleaning)
    cutting = None if config.long_posts == "truncate" else cutting_for(dataset.posts["text"], plain)
    settings = []
    for context_tokens in sorted(set(config.context_tokens)) if has_context else [0]:
        within_limit = min(context_tokens, plain.preprocessing.max_tokens)
        tokenizer = plain.changed(context_tokens=within_limit, cutting=cutting)
        for layers, spans in product(layer_sets, _poolings(config, reads_context=context_tokens > 0)):
            taps = tuple(Tap(layer, span) for layer in layers for span in spans)
            settings.append(Setting(tokenizer, taps))
    return settings


def largest_setting(dataset: Dataset, config: SearchConfig, encoder: Encoder) -> Setting:
    """For estimators that cannot afford a search. Layers are paired only on request."""
    unpaired_by_default = config.model_copy(update={"combine_layers": bool(config.combine_layers)})
    return setting_grid(dataset, unpaired_by_default, encoder)[-1]


def _ridge_losses(setting: Setting, features: Array, shares: Array, folds: Array) -> Array:
    """(posts,): out-of-fold squared errors at the best penalty. Ridge is a quick stand-in for the heads."""
    losses = np.zeros((len(_PENALTIES), len(features)))
    width = features.shape[1]
    for fold in np.unique(folds):
        is_test = folds == fold
        mean, scale = standardiser(features[~is_test], setting.emphasis(width))
        train, test = (features[~is_test] - mean) / scale, (features[is_test] - mean) / scale
        intercept = shares[~is_test].mean(axis=0)
        centred = (shares[~is_test] - intercept).astype(np.float32)
        dual = len(train) < width  # the smaller of the two equivalent systems
        gram = train @ train.T if dual else train.T @ train
        diagonal = gram.diagonal().copy()
        for row, penalty in enumerate(_PENALTIES):
            np.fill_diagonal(gram, diagonal + penalty * width)
            factor = cho_factor(gram.T, check_finite=False)
            weights = train.T @ cho_solve(factor, centred) if dual else cho_solve(factor, train.T @ centred)
            losses[row, is_test] = np.square(test @ weights + intercept - shares[is_test]).sum(axis=1)
    return losses[losses.mean(axis=1).argmin()]


def _vote_shares(question: Question, rows: Array) -> Array:
    """(rows, labels). A post without a judgement gets the mean, which favours no setting."""
    counts, is_judged = question.counts[rows], question.is_judged[rows]
    shares = counts / np.where(is_judged, counts.sum(axis=1), 1)[:, None]
    shares[~is_judged] = shares.sum(axis=0) / max(1, is_judged.sum())
    return shares.cumsum(axis=1) if question.ordinal else shares  # so that a near miss costs less


def _good_settings(
    settings: list[Setting],
    dataset: Dataset,
    rows: Array,
    split: Split,
    config: SearchConfig,
    embedder: Embedder,
) -> list[Setting]:
    """Those within one standard error of the best, cheapest first."""
    log.info("Comparing %d settings on %s posts", len(settings), f"{len(rows):,}")
    posts = dataset.posts[rows]
    shares = np.hstack([_vote_shares(question, rows) for question in dataset.questions])
    prepared = {}
    for tokenizer in dict.fromkeys(setting.tokenizer for setting in settings):
        taps = {tap for setting in settings if setting.tokenizer is tokenizer for tap in setting.taps}
        prepared[tokenizer] = embedder.prepare(posts, tokenizer, sorted(taps))

    def losses_of(setting: Setting) -> Array:
        features = embedder.lookup(prepared[setting.tokenizer], setting.taps)
        return _ridge_losses(setting, features, shares, split.fold_numbers[rows])

    losses = np.array(parallel_map(losses_of, settings))  # (settings, posts)
    excess = losses - losses[losses.mean(axis=1).argmin()]
    standard_error = excess.std(axis=1) / np.sqrt(len(rows))
    is_good = excess.mean(axis=1) <= (standard_error if config.prefer_cheap else 0)
    cost = [len(prepared[setting.tokenizer].posts.passages.ids) * setting.layers for setting in settings]
    return [settings[index] for index in np.lexsort((excess.mean(axis=1), cost)) if is_good[index]]


def choose_setting(dataset: Dataset, split: Split, config: SearchConfig, embedder: Embedder) -> Setting:
    settings = setting_grid(dataset, config, embedder.encoder)
    sample = split.search_sample(SEARCH_POSTS)
    half = sample[: len(sample) // 2]
    has_several_contexts = settings[0].tokenizer is not settings[-1].tokenizer
    if has_several_contexts and config.prefer_cheap and len(half) >= _SCREENING_POSTS:
        # Each context length costs a pass of the encoder, so drop one that already trails on half the posts.
        good = _good_settings(settings, dataset, np.sort(half), split, config, embedder)
        surviving = {setting.tokenizer for setting in good}
        settings = [setting for setting in settings if setting.tokenizer in surviving]
    if len(settings) > 1:
        settings = _good_settings(settings, dataset, np.sort(sample), split, config, embedder)
    return settings[0]
