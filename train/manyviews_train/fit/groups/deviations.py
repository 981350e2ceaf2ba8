"""The judgement model: logit = the text's shared score + the post's, the groups' and the annotator's effects.

An effect has up to four parts: a lean towards labels, a habit of using a rating scale, a slope on the shared
score, and a direction in the features. Each part has a variance per trait and one for annotators, which is
learnt. The post's own effect takes up what its annotators all saw and the shared score missed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.linalg import block_diag, helmert, null_space
from scipy.sparse import eye_array, hstack

from manyviews_score.arrays import Array
from manyviews_score.io.columns import distinct_rows
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.votes import one_hot
from manyviews_train.fit.groups.effects import Term, fit_effects, indicator
from manyviews_train.fit.groups.variances import learn_variance, learn_variances
from manyviews_train.fit.heads.base import rating_steps, standardiser

_ROUNDS = 3
_FLAT_VARIANCE = 100.0
_EVERYONES_VARIANCE, _FIRST_GUESS = 4.0, 0.3
_MOST_SLOPES, _MOST_DIRECTIONS, _FEWEST_DIRECTIONS = 4, 128, 8
_MOST_DESIGN_CELLS = 30_000_000
_AXES_POSTS = 5000


@dataclass(frozen=True)
class Deviations:
    """From the shared scores to every perspective's."""

    centre: Array  # (features + labels,)
    axes: Array  # (features + labels, covariates)
    weights: Array  # (covariates, perspectives, labels)
    bias: Array  # (perspectives, labels)

    def apply(self, features: Array, shared: Array) -> Array:
        covariates = (np.hstack([features, shared[:, 0]]) - self.centre) @ self.axes
        return shared + np.tensordot(covariates, self.weights, axes=1) + self.bias


def _main_axes(centred: Array, scale: Array | float, count: int) -> Array:
    """Axes along which the rows vary most, scaled so that their variances sum to one."""
    sample = (centred[:: 1 + len(centred) // _AXES_POSTS] / scale).astype(np.float32)
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    return (axes[:, -count:].T / scale).T / np.sqrt(max(variances[-count:].sum(), 1e-12))


def _contrasts(classes: int, ratings: Array | None) -> tuple[Array, Array]:
    """Leans and habits, each (contrasts, labels). With two labels, a lean of one adds one to the log odds."""
    if ratings is None:
        return (helmert(classes) / np.sqrt(2)).astype(np.float32), np.zeros((0, classes), np.float32)
    lean = rating_steps(ratings)[None]
    return lean, null_space(np.vstack([np.ones(classes), lean])).T.astype(np.float32)


class _Annotators:
    """Who belongs where. Without an annotator column, each combination of groups stands in for one."""

    def __init__(self, names: pl.Series, groups: Array, personal: Array) -> None:
        first, self.of_judgement = distinct_rows(pl.DataFrame(groups).with_columns(names))
        self.are_people, self.personal = names.count() > 0, personal
        memberships = [indicator(column, len(personal)) for column in groups[first].T]
        self.members = sum(memberships[1:], memberships[0])  # (annotators, perspectives)
        in_use = [np.flatnonzero(each.sum(axis=0) * ~self.personal) for each in memberships]
        self.traits = [each[:, used] for each, used in zip(memberships, in_use, strict=True) if len(used) > 1]
        levels = [np.ones((len(first), 1), np.float32), *self.traits, eye_array(len(first), dtype=np.float32)]
        self.sums, self._sizes = hstack(levels, format="csr"), [level.shape[1] for level in levels]

    def per_effect(self, variances: Sequence[float]) -> Array:
        """From a variance for each trait and one for annotators."""
        return np.repeat([_EVERYONES_VARIANCE, *variances], self._sizes)

    def per_perspective(self, effects: Array) -> Array:
        """A group's is its members' mean without what is their own, so that it stands for any member."""
        whole = self.sums @ effects
        mean_of = self.members.T / self.members.sum(axis=0)[:, None]
        return mean_of @ whole - (mean_of @ effects[-len(whole) :]) * ~self.personal[:, None]


class JudgementModel:
    """Learns the variances from every judgement, and then fits the effects on any part of the posts."""

    def __init__(
        self, dataset: Dataset, features: Array, shared: Array, emphasis: Array, scored: Array | None = None
    ) -> None:
        """`features` (posts, features) and `shared` (posts, 1, labels) are read only where `scored`."""
        judgements, classes = dataset.annotations.judgements, len(dataset.labels)
        self._people = _Annotators(judgements["annotator"], dataset.memberships, dataset.personal)
        self._post = judgements["post"].to_numpy()
        self._scored = np.ones(len(shared), bool) if scored is None else scored
        features, shared = features[self._scored], shared[self._scored]
        weights = judgements["weight"].to_numpy().astype(np.float32)
        self._votes = one_hot(judgements["label"].to_numpy(), classes) * weights[:, None]
        self._offsets = self._per_judgement(shared[:, 0], shared[:, 0].mean(axis=0))
        leans, habits = _contrasts(classes, dataset.ratings)

        mean, scale = standardiser(features, emphasis)
        self._centre = np.concatenate([mean, shared[:, 0].mean(axis=0)]).astype(np.float32)
        scores, features = shared[:, 0] - self._centre[len(mean) :], features - mean
        slopes = leans.T @ _main_axes(scores @ leans.T, 1.0, _MOST_SLOPES)
        room = min(_MOST_DIRECTIONS // len(leans), _MOST_DESIGN_CELLS // len(judgements))
        directions = _main_axes(features, scale, max(room, _FEWEST_DIRECTIONS))

        ones, posts = np.ones((len(judgements), 1), np.float32), len(self._scored)
        # Unscored posts share an intercept, so that an error in their offset moves no perspective.
        sums = hstack([eye_array(posts), ~self._scored[:, None]], format="csr", dtype=np.float32)
        # An unscored post's effect also has to take up what its score would have explained.
        variances = _FIRST_GUESS + ~self._scored * float((scores @ np.linalg.pinv(leans)).var(axis=0).mean())
        self._posts = Term(self._post, ones, leans, sums, np.append(variances, _FLAT_VARIANCE))
        self._biases = [self._term(ones, loadings) for loadings in (leans, habits) if len(loadings)]
        self._slopes = self._term(self._per_judgement(scores @ slopes), leans)
        self._directions = self._term(self._per_judgement(features @ directions), leans)
        self._axes = np.roll(block_diag(directions, slopes), slopes.shape[1], axis=1)  # slopes first
        for rounds_left in reversed(range(_ROUNDS)):
            self._improve_variances(with_directions=not rounds_left)

    def _per_judgement(self, of_scored: Array, of_unscored: Array | float = 0.0) -> Array:
        """From (scored posts, columns) to (judgements, columns)."""
        of_posts = np.full((len(self._scored), of_scored.shape[1]), of_unscored, np.float32)
        of_posts[self._scored] = of_scored
        return of_posts[self._post]

    def _term(self, covariates: Array, loadings: Array) -> Term:
        people = self._people
        variances = people.per_effect([0] * len(people.traits) + [_FIRST_GUESS * people.are_people])
        return Term(people.of_judgement, covariates, loadings, people.sums, variances)

    def _improve_variances(self, with_directions: bool) -> None:
        """From a Newton step past the present effects. With many axes, that holds only from zero."""
        terms, people, posts = [*self._biases, self._slopes], self._people, self._posts
        (of_posts, *effects), probabilities = fit_effects([posts, *terms], self._offsets, self._votes)
        weights = self._votes.sum(axis=1, keepdims=True)
        residuals = self._votes - weights * probabilities
        precision = posts.precision(weights * posts.curvature(probabilities))
        variances = posts.variances[:-1]
        uncertainty = (variances[:, None] / (1 + variances[:, None] * precision))[self._post]
        estimates = of_posts[:-1] + posts.gradient(residuals) / precision
        for rows in (self._scored, ~self._scored):
            if rows.any():
                variances[rows] = learn_variance(estimates[rows], precision[rows])

        present = {term: term.sums @ effect for term, effect in zip(terms, effects, strict=True)}
        for term in [*terms, self._directions] if with_directions else terms:
            curvature = weights * term.curvature(probabilities)
            if (
                term.loadings is posts.loadings
            ):  # what a judgement says of its post, it cannot say of a person
                curvature *= 1 - curvature * uncertainty
            precision = term.precision(curvature)
            estimates = present.get(term, 0) + term.gradient(residuals) / precision
            expected = term in self._biases
            learnt = learn_variances(estimates, precision, people.traits, people.are_people, expected)
            term.variances = people.per_effect(learnt)

    def fit(self, held: Array) -> Deviations:
        """Without the judgements of the held posts."""
        votes, people = self._votes * ~held[self._post, None], self._people
        terms = [*self._biases, self._slopes]
        (_, *fitted), _ = fit_effects([self._posts, *terms], self._offsets, votes)
        effects = dict(zip(terms, fitted, strict=True))
        if self._directions.variances[1:].any():
            # Fitted beside the slopes, directions would take over the shared score, from far fewer axes.
            offsets = self._offsets + sum(term.logits(effect) for term, effect in effects.items())
            (_, directions), _ = fit_effects([self._posts, self._directions], offsets, votes)
            shares = np.bincount(people.of_judgement, votes.sum(axis=1)) / votes.sum()
            directions[0] -= shares @ (people.sums @ directions)  # what all share is the head's business
            effects[self._directions] = directions
        parts = [
            people.per_perspective(effect).reshape(-1, term.width, len(term.loadings)) @ term.loadings
            for term, effect in effects.items()
        ]
        bias, weights = sum(parts[: len(self._biases)]), np.concatenate(parts[len(self._biases) :], axis=1)
        arrays = self._axes[:, : weights.shape[1]], weights.swapaxes(0, 1), np.squeeze(bias, 1)
        return Deviations(self._centre, *(np.ascontiguousarray(each, np.float32) for each in arrays))
