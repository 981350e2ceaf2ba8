"""Learning how a long post's passages combine, on posts that the network was not fitted on."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar
from scipy.stats import sem

from manyviews_score.arrays import Array
from manyviews_score.format.aggregation import TINY, Verdicts, shift
from manyviews_score.format.cleaning import clean
from manyviews_score.format.labels import as_number, label_key, marks_absence
from manyviews_score.format.manifest import Combination, Cutting
from manyviews_score.format.passages import combine, penalised
from manyviews_train.config import Config
from manyviews_train.data.question import Question
from manyviews_train.data.splits import text_keys
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.estimators.base import Fit
from manyviews_train.runs.model import Model

MEAN, _STRONGEST = Combination(method="mean", penalty=0), Combination(method="max", penalty=0)
_TYPICAL_MAXIMUM = Combination(method="max", penalty=0.15)  # where too few posts are held out to learn from
_ENOUGH_LONG_POSTS, _ENOUGH_SHORT_POSTS = 20, 5  # with the usual label, and as many with another
_ENOUGH_LONG_SHARE = 0.05  # fewer are the tail of the ordinary posts, and hardly longer than those
_MOST_PASSAGES = 4000  # of real long posts that are scored, once there are enough
_CLEAR_DIFFERENCE = 2.0  # standard errors
_LEAST_USUAL_SHARE = 0.55  # of the posts, for a label to be the background against which others stand out
_JOINED_TOKENS, _FLAGGED_PER_HARMLESS = 1000, 8
_FEWEST_HARMLESS, _MOST_HARMLESS = 8, 24  # joined posts. More give a steadier penalty, and take longer
_MOST_PENALTY = 3.0
_POSTS_AT_ONCE = 256  # bounds the memory for thousands of perspectives


_Losses = Callable[[Model, Array, Array], Array]


class _HeldOut(NamedTuple):
    """Posts in random order, and a model that was not fitted on them."""

    model: Model
    posts: pl.DataFrame
    features: Array
    votes: Array  # (posts, labels)
    truth: Array
    counts: Array  # (posts,): of passages

    @property
    def is_usual(self) -> Array:
        return self.truth == self.model.usual_label


class _LongPosts(NamedTuple):
    """Probabilities are (posts, perspectives, labels), under each method without a penalty."""

    under_max: Array
    under_mean: Array
    counts: Array  # (posts,): of passages
    truth: Array


def _scored(model: Model, posts: pl.DataFrame, truth: Array, config: Config) -> _LongPosts:
    cache = None if estimator_class(config).trains_encoder else config.cache  # no other run has that encoder
    encoded, features = model.network.passage_features(posts, config.device, cache)
    under_max, under_mean = [], []
    # One post at a time, since all passages' scores for thousands of perspectives would fill the memory.
    for of_post in np.split(features, encoded.firsts[1:]):
        passages, count = model.verdicts(of_post).probabilities, np.array([len(of_post)])
        under_max.append(combine(passages, count, _STRONGEST, model.usual_label).probabilities)
        under_mean.append(combine(passages, count, MEAN, model.usual_label).probabilities)
    return _LongPosts(np.concatenate(under_max), np.concatenate(under_mean), encoded.counts, truth)


def _flag_log_odds(model: Model, probabilities: Array) -> Array:
    """(posts,): positive where the calibrated probability gives another label than the usual one."""
    probability = Verdicts(probabilities, model.decision).probability
    if model.decision.ordinal:  # the median rating is predicted
        of_other = np.delete(probability, model.usual_label, axis=1).sum(axis=1)
    else:
        probability = shift(probability, np.array(model.decision.point))
        of_other = np.delete(probability, model.usual_label, axis=1).max(axis=1)
    return np.log(of_other + TINY) - np.log(probability[:, model.usual_label] + TINY)


def _is_flagged(model: Model, features: Array) -> Array:
    parts = np.array_split(features, 1 + len(features) // _POSTS_AT_ONCE)
    return np.concatenate([_flag_log_odds(model, model.verdicts(part).probabilities) > 0 for part in parts])


def _label_losses(model: Model, probabilities: Array, truth: Array) -> Array:
    """(posts,): log losses."""
    probability = Verdicts(probabilities, model.decision).probability
    return -np.log(probability[np.arange(len(truth)), truth] + TINY)


def _flag_losses(model: Model, probabilities: Array, truth: Array) -> Array:
    """(posts,): log losses of flagging. The usual label's posts weigh as much as all the others."""
    is_usual, log_odds = truth == model.usual_label, _flag_log_odds(model, probabilities)
    losses = np.logaddexp(0, np.where(is_usual, log_odds, -log_odds))
    return losses / np.where(is_usual, is_usual.mean(), 1 - is_usual.mean())


def _best_maximum(model: Model, posts: _LongPosts, losses_of: _Losses) -> tuple[Combination, Array]:
    """`max` with the penalty of the least mean loss, and each post's loss."""

    def losses(penalty: float) -> Array:
        probabilities = penalised(posts.under_max, posts.counts, penalty, model.usual_label)
        return losses_of(model, probabilities, posts.truth)

    best = minimize_scalar(lambda each: losses(each).mean(), bounds=(0, _MOST_PENALTY), method="bounded").x
    return Combination(method="max", penalty=round(float(best), 2)), losses(best)


def _joined_posts(
    texts: pl.Series, labels: Array, usual_label: int, posts_in_each: int, seed: int
) -> tuple[pl.DataFrame, Array]:
    """Long posts made of short ones with the usual label, alone and with one of another label in them."""
    random, is_usual = np.random.default_rng(seed), labels == usual_label
    harmless = int(np.clip(is_usual.sum() // posts_in_each, _FEWEST_HARMLESS, _MOST_HARMLESS))
    usual = np.resize(random.permutation(np.flatnonzero(is_usual)), (harmless, posts_in_each))
    others = random.permutation(np.flatnonzero(~is_usual))[: _FLAGGED_PER_HARMLESS * harmless]
    # Near the end, so that the passages before it are those of the harmless post, and are scored once.
    with_other = [np.insert(usual[number % len(usual)], -1, row) for number, row in enumerate(others)]
    joined = [". ".join(texts.gather(rows)) for rows in (*usual, *with_other)]
    posts = pl.DataFrame({"text": joined}).with_columns(context=pl.lit(None, pl.String))
    return posts, np.concatenate([np.full(len(usual), usual_label), labels[others]])


def _expects_maximum(question: Question, usual_label: int, config: Config) -> bool:
    """Whether the usual label seems to mark an absence, as of harm, by the config, its name or its share."""
    keys = list(map(label_key, question.labels))
    if config.long_posts == "max":
        return True
    if {"neg", "pos"} <= {key[:3] for key in keys}:  # sentiment
        return False
    if config.usual_label is not None or marks_absence(usual_label, keys):
        return True
    numbers = [number for number in map(as_number, keys) if number is not None]
    if len(numbers) == len(keys) and min(numbers) < numbers[usual_label] < max(numbers):
        return False  # the middle of a scale, which a harmless passage departs from too
    labelled = question.consensus[question.consensus != NO_LABEL]
    return bool((labelled == usual_label).mean() >= _LEAST_USUAL_SHARE)


def _held_out(served: Model, fit: Fit, seed: int) -> _HeldOut:
    dataset = fit.training_set.dataset
    blind = replace(fit.first_fold_network or served.network, deviations=served.network.deviations)
    question, consensus = fit.training_set.question, fit.training_set.question.consensus
    rows = np.flatnonzero(fit.split.folds[0].unseen & (consensus != NO_LABEL))
    rows = np.random.default_rng(seed).permutation(np.intersect1d(rows, fit.split.test_sample()))
    posts, votes = dataset.posts[rows], question.counts[rows]
    counts = blind.setting.tokenizer.encode(posts["text"]).counts
    return _HeldOut(replace(served, network=blind), posts, fit.features[rows], votes, consensus[rows], counts)


def _from_long_posts(held: _HeldOut, expects_maximum: bool, config: Config) -> Combination | None:
    """None if they are too few. Under `auto`, only a clear difference overrules the expected method."""
    is_long = held.counts > 1
    of_rarer_side = np.minimum(np.cumsum(is_long & held.is_usual), np.cumsum(is_long & ~held.is_usual))
    if of_rarer_side.max(initial=0) < _ENOUGH_LONG_POSTS or is_long.mean() < _ENOUGH_LONG_SHARE:
        return None
    # The first posts that hold enough of each side, and then more while they are affordable.
    is_needed = np.arange(len(is_long)) <= np.argmax(of_rarer_side >= _ENOUGH_LONG_POSTS)
    rows = is_long & (is_needed | (np.cumsum(held.counts * is_long) <= _MOST_PASSAGES))
    scored = _scored(held.model, held.posts.filter(rows), held.truth[rows], config)
    maximum, losses = _best_maximum(held.model, scored, _label_losses)
    gains = _label_losses(held.model, scored.under_mean, scored.truth) - losses
    is_clear = config.long_posts == "auto" and abs(gains.mean()) > _CLEAR_DIFFERENCE * sem(gains)
    takes_maximum = gains.mean() > 0 if is_clear else expects_maximum
    return maximum if takes_maximum else MEAN


def _from_joined_posts(held: _HeldOut, cutting: Cutting, config: Config) -> Combination | None:
    """`max` with a penalty that keeps short posts' verdicts once joined. None if they are too few."""
    model, is_usual = held.model, held.is_usual
    # A post that the model gets wrong alone says nothing about joining.
    is_right = (_is_flagged(model, held.features) != is_usual) & (held.counts == 1)
    is_right &= text_keys(held.posts["text"]).is_first_distinct().to_numpy()  # a repeated text would add up
    if min((is_right & is_usual).sum(), (is_right & ~is_usual).sum()) < _ENOUGH_SHORT_POSTS:
        return None
    # Dozens of posts that some annotators did flag would make a long post that is not harmless.
    usual_share = held.votes[:, model.usual_label] / held.votes.sum(axis=1)
    usable = is_right & (~is_usual | (usual_share >= np.median(usual_share[is_right & is_usual])))
    tokenizer = model.network.setting.tokenizer
    texts = clean(held.posts["text"].filter(usable), tokenizer.preprocessing.cleaning)
    tokens_in_post = tokenizer.tokenise(texts.filter(is_usual[usable]).to_list())[1].mean()
    posts_in_each = math.ceil(max(_JOINED_TOKENS, 2 * cutting.whole_tokens) / tokens_in_post)
    joined, labels = _joined_posts(texts, held.truth[usable], model.usual_label, posts_in_each, config.seed)
    return _best_maximum(model, _scored(model, joined, labels, config), _flag_losses)[0]


def learn_combination(served: Model, fit: Fit, config: Config) -> Combination | None:
    """On the corpus's own long posts where it has enough, and otherwise on joined short ones.

    Joined posts cannot tell which method is right, since their labels assume that one passage decides.
    """
    cutting = served.network.setting.tokenizer.preprocessing.cutting
    if cutting is None:
        return None
    if config.long_posts == "mean":
        return MEAN
    question, held = fit.training_set.question, _held_out(served, fit, config.seed)
    expects_maximum = _expects_maximum(question, served.usual_label, config)
    if learnt := _from_long_posts(held, expects_maximum, config):
        return learnt
    # Calibration read long posts by the mean, so reading most posts in another way needs evidence.
    is_mostly_long = 2 * np.count_nonzero(held.counts > 1) > len(held.counts)
    if not expects_maximum or (is_mostly_long and config.long_posts == "auto"):
        return MEAN
    return _from_joined_posts(held, cutting, config) or _TYPICAL_MAXIMUM
