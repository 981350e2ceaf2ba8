"""Learning how a long post's passages combine, on posts that the network was not fitted on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar

from manyviews_score.arrays import Array
from manyviews_score.format.aggregation import TINY, Verdicts, shift
from manyviews_score.format.cleaning import clean
from manyviews_score.format.labels import is_absence_of, label_key
from manyviews_score.format.manifest import Combination, Cutting
from manyviews_score.format.passages import combine, penalised
from manyviews_train.config import Config
from manyviews_train.data.question import Question
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.estimators.base import Fit
from manyviews_train.runs.model import Model

MEAN, _STRONGEST = Combination(method="mean", penalty=0), Combination(method="max", penalty=0)
_ENOUGH_LONG_POSTS, _ENOUGH_LONG_SHARE = 20, 0.05  # of the held-out posts, for the real long ones to decide
_MOST_PASSAGES = 4000  # of real long posts that are scored, beyond the first _ENOUGH_LONG_POSTS
_LEAST_USUAL_SHARE = 0.55  # of the posts, for a label to be the background against which others stand out
_JOINED_TOKENS, _FLAGGED_PER_HARMLESS = 1000, 8
_FEWEST_HARMLESS, _MOST_HARMLESS = 8, 24  # joined posts. More give a steadier penalty, and take longer
_MOST_PENALTY = 3.0
_POSTS_AT_ONCE = 256  # bounds the memory for thousands of perspectives


class _LongPosts(NamedTuple):
    """Probabilities are (posts, perspectives, labels), under each method without a penalty."""

    strongest: Array
    mean: Array
    counts: Array  # (posts,): of passages
    truth: Array


def _scored(model: Model, posts: pl.DataFrame, truth: Array, config: Config) -> _LongPosts:
    cache = None if estimator_class(config).trains_encoder else config.cache  # no other run has that encoder
    encoded, features = model.network.passage_features(posts, config.device, cache)
    strongest, mean = [], []
    # One post at a time, since all passages' scores for thousands of perspectives would fill the memory.
    for of_post in np.split(features, encoded.firsts[1:]):
        passages, count = model.verdicts(of_post).probabilities, np.array([len(of_post)])
        strongest.append(combine(passages, count, _STRONGEST, model.usual_label).probabilities)
        mean.append(combine(passages, count, MEAN, model.usual_label).probabilities)
    return _LongPosts(np.concatenate(strongest), np.concatenate(mean), encoded.counts, truth)


def _predicted(model: Model, features: Array) -> Array:
    parts = np.array_split(features, 1 + len(features) // _POSTS_AT_ONCE)
    return np.concatenate([model.verdicts(part).labels("sum-confidence") for part in parts])


def _log_loss(model: Model, probabilities: Array, truth: Array, balanced: bool) -> float:
    """If `balanced`, the usual label weighs as much as all others, and the decision point counts as even."""
    probability, weights = Verdicts(probabilities, model.decision).probability, None
    if balanced:
        probability = shift(probability, np.array(model.decision.point))
        is_usual = truth == model.usual_label
        weights = 1 / np.where(is_usual, is_usual.sum(), (~is_usual).sum())
    return -float(np.average(np.log(probability[np.arange(len(truth)), truth] + TINY), weights=weights))


def _best_maximum(model: Model, posts: _LongPosts, balanced: bool) -> tuple[Combination, float]:
    """`max` with the penalty of the least loss, and that loss."""

    def loss(penalty: float) -> float:
        probabilities = penalised(posts.strongest, posts.counts, penalty, model.usual_label)
        return _log_loss(model, probabilities, posts.truth, balanced)

    best = minimize_scalar(loss, bounds=(0, _MOST_PENALTY), method="bounded")
    return Combination(method="max", penalty=round(float(best.x), 2)), float(best.fun)


def _joined_posts(
    texts: pl.Series, labels: Array, usual_label: int, cutting: Cutting, seed: int
) -> tuple[pl.DataFrame, Array]:
    """Long posts made of short ones with the usual label, alone and with one of another label in them."""
    random, is_usual = np.random.default_rng(seed), labels == usual_label
    posts_in_each = max(_JOINED_TOKENS, 2 * cutting.whole_tokens) // cutting.passage_tokens
    harmless = int(np.clip(is_usual.sum() // posts_in_each, _FEWEST_HARMLESS, _MOST_HARMLESS))
    usual = np.resize(random.permutation(np.flatnonzero(is_usual)), (harmless, posts_in_each))
    others = random.permutation(np.flatnonzero(~is_usual))[: _FLAGGED_PER_HARMLESS * harmless]
    # Near the end, so that the passages before it are those of the harmless post, and are scored once.
    with_other = [np.insert(usual[number % len(usual)], -1, row) for number, row in enumerate(others)]
    joined = [". ".join(texts.gather(rows)) for rows in (*usual, *with_other)]
    posts = pl.DataFrame({"text": joined}).with_columns(context=pl.lit(None, pl.String))
    return posts, np.concatenate([np.full(len(usual), usual_label), labels[others]])


def _one_passage_decides(question: Question, usual_label: int) -> bool:
    """Whether the usual label marks an absence, as of harm, and is not one of several sides."""
    keys = list(map(label_key, question.labels))
    if len(keys) == 2 and is_absence_of(*keys):
        return True
    is_sentiment = {"neg", "pos"} <= {key[:3] for key in keys}
    labelled = question.consensus[question.consensus != NO_LABEL]
    return not is_sentiment and (labelled == usual_label).mean() >= _LEAST_USUAL_SHARE


def learn_combination(served: Model, fit: Fit, config: Config) -> Combination | None:
    """On the corpus's own long posts where it has enough, and otherwise on joined short ones.

    Joined posts cannot tell which method is right, since their labels assume that one passage decides.
    """
    tokenizer, dataset = served.network.setting.tokenizer, fit.training_set.dataset
    spec, usual_label = tokenizer.preprocessing, served.usual_label
    if spec.cutting is None:
        return None
    if config.long_posts == "mean":
        return MEAN
    blind = replace(fit.first_fold_network or served.network, deviations=served.network.deviations)
    model, consensus = replace(served, network=blind), dataset.question.consensus
    rows = np.flatnonzero(fit.split.folds[0].unseen & (consensus != NO_LABEL))
    rows = np.random.default_rng(config.seed).permutation(np.intersect1d(rows, fit.split.test_sample()))
    posts, truth = dataset.posts[rows], consensus[rows]

    counts = tokenizer.encode(posts["text"]).counts
    is_long = counts > 1
    if is_long.sum() >= max(_ENOUGH_LONG_POSTS, _ENOUGH_LONG_SHARE * len(rows)) and np.ptp(truth[is_long]):
        is_affordable = np.cumsum(counts * is_long) <= _MOST_PASSAGES
        scored = is_long & (is_affordable | (np.cumsum(is_long) <= _ENOUGH_LONG_POSTS))
        long_posts = _scored(model, posts.filter(scored), truth[scored], config)
        maximum, loss = _best_maximum(model, long_posts, balanced=False)
        is_better = loss < _log_loss(model, long_posts.mean, long_posts.truth, balanced=False)
        return maximum if is_better or config.long_posts == "max" else MEAN

    if config.long_posts == "auto" and not _one_passage_decides(dataset.question, usual_label):
        return MEAN
    # A post that the model gets wrong alone says nothing about joining.
    is_right = (_predicted(model, fit.features[rows]) == truth) & ~is_long
    if len(np.unique(truth[is_right] == usual_label)) < 2:
        return _STRONGEST if config.long_posts == "max" else MEAN
    # Dozens of posts that some annotators did flag would make a long post that is not harmless.
    votes = dataset.question.counts[rows]
    agreement, is_usual = votes[:, usual_label] / votes.sum(axis=1), truth == usual_label
    usable = is_right & (~is_usual | (agreement >= np.median(agreement[is_right & is_usual])))
    texts = clean(posts["text"].filter(usable), spec.cleaning)
    joined, labels = _joined_posts(texts, truth[usable], usual_label, spec.cutting, config.seed)
    return _best_maximum(model, _scored(model, joined, labels, config), balanced=True)[0]
