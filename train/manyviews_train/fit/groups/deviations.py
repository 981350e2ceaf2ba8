"""The judgement model: a mixed-effects multinomial logit with the shared score as its offset.

The label that annotator a gives post i is drawn from softmax(logits), with

    logits = shared[i] + (post[i] + lean[a] + z[i] @ slope[a] + x[i] @ direction[a]) @ L + habit[a] @ H

    shared[i]     (labels,)              the post's held-out score
    L             (contrasts, labels)    on a rating scale, one linear trend: the adjacent-category model.
                                         Otherwise a basis of all contrasts between labels
    H             (habits, labels)       on a rating scale, the remaining contrasts. Otherwise empty
    z[i], x[i]    (axes,)                principal components of the shared score, and of the features
    post[i]       (contrasts,)           what the post's annotators agree on and the shared score missed
    lean[a]       (contrasts,)           a random intercept
    habit[a]      (habits,)              random intercepts for response style, such as using only the ends
    slope[a], direction[a]  (axes, contrasts)    random slopes

Each of an annotator's four coefficients is a sum of random effects: one that everyone shares, one for their
group in each trait, one for their team where teams share no posts, and an individual one. Their prior
variances are learnt (see `variances`) by alternating the posterior mode with REML on the linearised model, as
in penalised quasi-likelihood. Predictions are for new posts, so they leave out the post's effect. The slope
that everyone shares is then replaced by one factor on the whole of shared[i], so that it cannot reorder posts
or labels.

Outliers among individual leans, habits and slopes get a wide prior, so that they do not pass for a group. An
annotator who gives every post the same label has no finite estimate to reweight. Where their groups' effects
make that improbable, their intercepts get a flat prior, which leaves them no weight in those groups.
Neither holds for a camp: several such annotators who make up a real part of one group.

A post without a held-out score has the mean score as its offset, zeros for z and x, and an effect with a
variance of its own. Its judgements inform leans and habits only.

References:
    Breslow and Clayton (1993), JASA 88: penalised quasi-likelihood.
    Agresti (2010), Analysis of Ordinal Categorical Data: adjacent-category logits.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, helmert
from scipy.sparse import eye_array, hstack

from manyviews_score.arrays import Array, softmax
from manyviews_train.data.question import Question
from manyviews_train.data.votes import one_hot
from manyviews_train.fit.groups.annotators import Annotators
from manyviews_train.fit.groups.effects import Term, fit_effects, indicator
from manyviews_train.fit.groups.variances import learn_variance, lone_suspects
from manyviews_train.fit.heads.base import rating_steps, standardiser

_ROUNDS = 3
_INITIAL_VARIANCE, _FLAT_VARIANCE = 0.3, 100.0
_MOST_SLOPES, _MOST_DIRECTIONS, _FEWEST_DIRECTIONS = 4, 128, 8
_MOST_DESIGN_CELLS = 30_000_000
_AXES_POSTS = 5000
_LEAST_SCALE = 0.1
_STRAIGHT_LINE_CHANCE = 0.01


@dataclass(frozen=True)
class Deviations:
    """From the shared scores to every perspective's."""

    centre: Array  # (features + labels,)
    axes: Array  # (features + labels, covariates)
    weights: Array  # (covariates, perspectives, labels)
    bias: Array  # (perspectives, labels)
    scale: Array = field(default_factory=lambda: np.ones(1, np.float32))  # (1,), on the shared scores

    def apply(self, features: Array, shared: Array) -> Array:
        """From (posts, features) and (posts, 1, labels) to logits (posts, perspectives, labels)."""
        covariates = (np.hstack([features, shared[:, 0]]) - self.centre) @ self.axes
        return self.scale * shared + np.tensordot(covariates, self.weights, axes=1) + self.bias


def _principal_axes(centred: Array, scale: Array | float, count: int) -> Array:
    """(columns, count): the projection on the leading principal components, whose variances sum to one."""
    sample = (centred[:: 1 + len(centred) // _AXES_POSTS] / scale).astype(np.float32)
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    total_variance = max(variances[-count:].sum(), 1e-12)
    return (axes[:, -count:].T / scale).T / np.sqrt(total_variance)


def _contrasts(classes: int, ratings: Array | None) -> tuple[Array, list[Array]]:
    """The loadings L, and H in blocks. With two labels, a lean of one adds one to the log odds.

    Annotators differ far more in their use of a scale's ends than in other habits, so the quadratic
    contrast is a block of its own, with its own variances.
    """
    if ratings is None:
        return (helmert(classes) / np.sqrt(2)).astype(np.float32), []
    trend = rating_steps(ratings)
    polynomials = np.vander(trend, min(3, classes), increasing=True)
    basis = np.linalg.qr(polynomials, mode="complete")[0].T.astype(np.float32)
    quadratic, others = basis[2:3], basis[3:]
    return trend[None], [block for block in (quadratic, others) if len(block)]


def _nearest_scale(added: Array, score: Array) -> float:
    """The positive factor on `score` that comes nearest to adding `added`. Both are (posts, contrasts)."""
    return max(1 + float((added * score).sum()) / max(float(np.square(score).sum()), 1e-12), _LEAST_SCALE)


class _Mode(NamedTuple):
    """The posterior mode on all judgements, around which the likelihood is linearised."""

    coefficients: list[Array]  # (annotators, columns) for each intercept term, and then for the slopes
    common: list[Array]  # (columns,) for the same terms: the effect that everyone shares
    probabilities: Array  # (judgements, labels)
    group_probabilities: Array  # the same without the individual effects
    post_uncertainty: Array  # (judgements, contrasts): the posterior variance of the post's effect


class JudgementModel:
    """Linearises the model on every judgement once, and then fits it on any part of the posts.

    features: (posts, features).
    shared: (posts, 1, labels), held-out logits.
    emphasis: (features,), each feature's weight after standardising.
    scored: (posts,), the rows of `features` and `shared` that may be read. By default, all.
    """

    def __init__(
        self, question: Question, features: Array, shared: Array, emphasis: Array, scored: Array | None = None
    ) -> None:
        judgements, classes = question.judgements, len(question.labels)
        self._annotators = Annotators(question)
        leans, habits = _contrasts(classes, question.ratings)

        self._post = judgements["post"].to_numpy()
        weights = judgements["weight"].to_numpy().astype(np.float32)
        self._votes = one_hot(judgements["label"].to_numpy(), classes) * weights[:, None]
        self._scored = np.ones(len(shared), bool) if scored is None else scored
        features, scores = features[self._scored], shared[self._scored, 0]

        mean_features, scale = standardiser(features, emphasis)
        mean_scores = scores.mean(axis=0)
        self._centre = np.concatenate([mean_features, mean_scores]).astype(np.float32)
        self._offsets = self._per_judgement(scores, mean_scores)
        features, scores = features - mean_features, scores - mean_scores

        score_axes = leans.T @ _principal_axes(scores @ leans.T, 1.0, _MOST_SLOPES)
        affordable = min(_MOST_DIRECTIONS // len(leans), _MOST_DESIGN_CELLS // len(judgements))
        feature_axes = _principal_axes(features, scale, max(affordable, _FEWEST_DIRECTIONS))
        # The rows are features and then scores, as in `Deviations`. The slopes' columns come first.
        self._axes = np.roll(block_diag(feature_axes, score_axes), score_axes.shape[1], axis=1)

        ones = np.ones((len(judgements), 1), np.float32)
        contrasts = scores @ np.linalg.pinv(leans)
        self._posts = self._post_term(ones, leans, contrasts)
        intercepts = [self._annotator_term(ones, each) for each in (leans, *habits)]
        self._terms = [*intercepts, self._annotator_term(self._per_judgement(scores @ score_axes), leans)]
        self._mode = self._find_mode(self._terms)
        for round_ in range(1, _ROUNDS):
            # The first mode has no group effects, so a whole group that is unanimous would look improbable.
            terms = self._with_learnt_priors(self._votes, find_straight_liners=round_ > 1)
            self._mode = self._find_mode(terms)
        # Refitted without each fold, the common effects would move against that fold's labels. Fixed, they
        # are one shift and one positive scale for all posts, which cannot improve their ranking.
        *common_intercepts, common_slopes = self._mode.common
        self._common = [*common_intercepts, np.zeros_like(common_slopes)]
        components = scores @ score_axes
        spanned = components @ np.linalg.lstsq(components, contrasts)[0]  # what the slopes can rescale
        self._scale = _nearest_scale(components @ common_slopes.reshape(-1, len(leans)), spanned)
        self._shift = (1 - self._scale) * mean_scores  # so that the mean score stays
        self._scaled_offsets = self._scale * self._offsets + self._shift

        # Directions take their Newton step from zero, since a fit with so many columns would overfit.
        directions = self._annotator_term(self._per_judgement(features @ feature_axes), leans)
        estimates, precisions = self._newton_step(directions, self._votes)
        variances = self._annotators.learnt_variances(estimates, precisions, expected=False, robust=False)
        self._directions = directions.with_prior(variances)

    def _per_judgement(self, of_scored: Array, of_unscored: Array | float = 0.0) -> Array:
        """From (scored posts, columns) to (judgements, columns)."""
        of_posts = np.full((len(self._scored), of_scored.shape[1]), of_unscored, np.float32)
        of_posts[self._scored] = of_scored
        return of_posts[self._post]

    def _post_term(self, ones: Array, loadings: Array, contrasts: Array) -> Term:
        """An effect per post, and a last one that unscored posts share, for the error in their offset."""
        unscored = ~self._scored
        membership = hstack([eye_array(len(unscored)), unscored[:, None]], format="csr", dtype=np.float32)
        # An unscored post's effect also has to cover what its score would have explained.
        score_variance = float(contrasts.var(axis=0).mean())
        variances = np.append(_INITIAL_VARIANCE + unscored * score_variance, _FLAT_VARIANCE)
        return Term(self._post, ones, loadings, membership, variances)

    def _annotator_term(self, covariates: Array, loadings: Array) -> Term:
        annotators = self._annotators
        variances = annotators.initial_variances(_INITIAL_VARIANCE)
        return Term(annotators.of_judgement, covariates, loadings, annotators.membership, variances)

    def _find_mode(self, terms: list[Term]) -> _Mode:
        """Also updates the variances of the posts' effects."""
        (post_effects, *effects), probabilities = fit_effects(
            [self._posts, *terms], self._offsets, self._votes
        )
        coefficients, group_logits = [], self._offsets + self._posts.logits(post_effects)
        for term, effect in zip(terms, effects, strict=True):
            coefficients.append(term.membership @ effect)
            effect[-self._annotators.count :] = 0
            group_logits += term.logits(effect)
        post_uncertainty = self._update_post_variances(post_effects, probabilities)
        return _Mode(
            coefficients,
            [effect[0] for effect in effects],
            probabilities,
            softmax(group_logits),
            post_uncertainty,
        )

    def _update_post_variances(self, effects: Array, probabilities: Array) -> Array:
        """Returns the posterior variance of each judgement's post effect, (judgements, contrasts)."""
        posts, weights = self._posts, self._votes.sum(axis=1, keepdims=True)
        variances = posts.prior_variances[:-1]  # a view, without the unscored posts' intercept
        precisions = posts.information(weights * posts.curvature(probabilities))
        posterior_variances = variances[:, None] / (1 + variances[:, None] * precisions)
        estimates = effects[:-1] + posts.gradient(self._votes - weights * probabilities) / precisions
        for rows in (self._scored, ~self._scored):
            if rows.any():
                variances[rows] = learn_variance(estimates[rows], precisions[rows])
        return posterior_variances[self._post]

    def _newton_step(self, term: Term, votes: Array) -> tuple[Array, Array]:
        """The step from the mode to the unshrunk estimates, and their precisions: (annotators, columns)."""
        probabilities, weights = self._mode.probabilities, votes.sum(axis=1, keepdims=True)
        curvature = weights * term.curvature(probabilities)
        if term.loadings is self._posts.loadings:
            # The term is confounded with the post's effect, which takes a share of the information.
            curvature *= 1 - curvature * self._mode.post_uncertainty
        precisions = term.information(curvature)
        return term.gradient(votes - weights * probabilities) / precisions, precisions

    def _straight_liners(self, votes: Array) -> Array:
        """(annotators,): who gave one label only, though a typical member of their groups would not have."""
        judgements_of = indicator(self._annotators.of_judgement, self._annotators.count).T
        labels_used = np.count_nonzero(judgements_of @ votes, axis=1)
        log_chance = judgements_of @ (votes * np.log(self._mode.group_probabilities + 1e-30)).sum(axis=1)
        is_improbable = (labels_used == 1) & (log_chance < np.log(_STRAIGHT_LINE_CHANCE))
        step, precisions = self._newton_step(self._terms[0], votes)
        leans = self._mode.coefficients[0] + step
        return lone_suspects(is_improbable, leans, precisions, self._annotators.traits)

    def _with_learnt_priors(self, votes: Array, find_straight_liners: bool = True) -> list[Term]:
        """The intercept terms and then the slopes, with prior variances learnt from these votes."""
        annotators, terms = self._annotators, []
        straight_liners = self._straight_liners(votes) & (find_straight_liners and annotators.are_people)
        informative_votes = votes * ~straight_liners[annotators.of_judgement, None]
        for term, coefficients in zip(self._terms, self._mode.coefficients, strict=True):
            is_intercept = term is not self._terms[-1]
            step, precisions = self._newton_step(term, informative_votes)
            variances = annotators.learnt_variances(
                coefficients + step, precisions, is_intercept, robust=True
            )
            if is_intercept:
                variances[-annotators.count :][straight_liners] = _FLAT_VARIANCE
            terms.append(term.with_prior(variances))
        return terms

    def fit(self, held: Array) -> Deviations:
        """Without the judgements of the posts in the mask `held`. Slopes need scored posts outside it.

        Those judgements still inform the common shift and scale, and the point of linearisation.
        """
        votes = self._votes * ~held[self._post, None]
        # An annotator's own prior variance reflects their labels, so it is learnt without the held ones.
        *intercepts, slopes = terms = self._with_learnt_priors(votes)
        effects = self._fit_around_common(terms, votes)
        bias = self._shift + sum(self._per_perspective(term, effects[term])[:, 0] for term in intercepts)
        weights = self._per_perspective(slopes, effects[slopes])
        if self._directions.prior_variances[1:].any():
            directions = self._per_perspective(self._directions, self._fit_directions(effects, votes))
            weights = np.concatenate([weights, directions], axis=1)
        arrays = self._axes[:, : weights.shape[1]], weights.swapaxes(0, 1), bias, self._scale
        return Deviations(self._centre, *(np.ascontiguousarray(each, np.float32) for each in arrays))

    def _fit_around_common(self, terms: list[Term], votes: Array) -> dict[Term, Array]:
        """Each term's (effects, columns), of which the first, common one is not refitted."""
        offsets, fixed, free_terms = self._scaled_offsets.copy(), [], []
        for term, common in zip(terms, self._common, strict=True):
            is_common = np.arange(len(term.prior_variances)) == 0
            fixed.append(np.outer(is_common, common).astype(np.float32))
            offsets += term.logits(fixed[-1])
            free_terms.append(term.with_prior(np.where(is_common, 0, term.prior_variances)))
        (_, *fitted), _ = fit_effects([self._posts, *free_terms], offsets, votes)
        return {term: common + rest for term, common, rest in zip(terms, fixed, fitted, strict=True)}

    def _fit_directions(self, others: dict[Term, Array], votes: Array) -> Array:
        """After the other terms. Fitted jointly, they would replace the shared score with a coarser one."""
        annotators = self._annotators
        offsets = self._scaled_offsets + sum(term.logits(effects) for term, effects in others.items())
        (_, directions), _ = fit_effects([self._posts, self._directions], offsets, votes)
        # Centre them on the mean judgement: a direction that everyone shares is the head's to learn.
        shares = np.bincount(annotators.of_judgement, votes.sum(axis=1)) / votes.sum()
        directions[0] -= shares @ (annotators.membership @ directions)
        return directions

    def _per_perspective(self, term: Term, effects: Array) -> Array:
        """A term's coefficients on the logits, (perspectives, covariates, labels)."""
        coefficients = self._annotators.per_perspective(effects)
        return coefficients.reshape(-1, term.width, len(term.loadings)) @ term.loadings
