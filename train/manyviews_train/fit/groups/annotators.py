"""The annotators of a judgement model, and the effects that sum to each one's coefficients."""

from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import eye_array, hstack

from manyviews_score.arrays import Array
from manyviews_score.io.columns import distinct_rows
from manyviews_train.data.question import Question
from manyviews_train.data.votes import linked_components
from manyviews_train.fit.groups.effects import indicator
from manyviews_train.fit.groups.variances import VarianceComponents, learn_variances

_COMMON_VARIANCE = 4.0


def _teams(incidence: Any) -> Any:
    """(annotators, teams), or None unless there are several. A team shares no post with anyone outside it."""
    component = linked_components(incidence)
    is_alone = np.bincount(component)[component] == 1
    if len(np.unique(component[~is_alone])) < 2:
        return None
    # Those who work alone count as one team, so that they still tell how far annotators differ.
    numbers, team = np.unique(np.where(is_alone, -1, component), return_inverse=True)
    return indicator(team, len(numbers))


class Annotators:
    """Who is in which group. Without an annotator column, each combination of groups stands in for one.

    Effects come in this order: the common one, each trait's groups, any teams, and the individual ones.
    """

    def __init__(self, question: Question) -> None:
        names, groups = question.judgements["annotator"], question.memberships
        first_judgements, self.of_judgement = distinct_rows(pl.DataFrame(groups).with_columns(names))
        self.count, self.are_people = len(first_judgements), names.count() > 0
        self._personal = question.personal
        by_trait = [indicator(column, len(self._personal)) for column in groups[first_judgements].T]
        self._members = sum(by_trait[1:], by_trait[0])  # (annotators, perspectives)
        self.traits = []  # (annotators, groups) for each trait that has groups to compare
        for members in by_trait:
            in_use = np.flatnonzero(members.sum(axis=0) * ~self._personal)
            if len(in_use) > 1:
                self.traits.append(members[:, in_use])

        posts = indicator(question.judgements["post"].to_numpy(), question.post_count)
        self._teams = _teams(posts.T @ indicator(self.of_judgement, self.count)) if self.are_people else None
        self._groupings = self.traits if self._teams is None else [*self.traits, self._teams]
        common, individual = np.ones((self.count, 1), np.float32), eye_array(self.count, dtype=np.float32)
        self.membership = hstack(
            [common, *self._groupings, individual], format="csr"
        )  # (annotators, effects)

    def _prior_variances(self, components: VarianceComponents) -> Array:
        of_groups = np.repeat(components.groupings, [members.shape[1] for members in self._groupings])
        return np.concatenate([[_COMMON_VARIANCE], of_groups, components.annotators])

    def initial_variances(self, of_person: float) -> Array:
        """(effects,), under which groups do not differ."""
        individual = np.full(self.count, of_person if self.are_people else 0.0)
        return self._prior_variances(VarianceComponents([0.0] * len(self._groupings), individual))

    def learnt_variances(self, estimates: Array, precisions: Array, expected: bool, robust: bool) -> Array:
        """(effects,), as `learn_variances` finds them."""
        return self._prior_variances(
            learn_variances(
                estimates, precisions, self.traits, self.are_people, expected, robust, self._teams
            )
        )

    def per_perspective(self, effects: Array) -> Array:
        """(perspectives, columns): the mean of the members' coefficients.

        A group's leaves out their individual and team effects, so that it also holds for a new member.
        """
        averaging = self._members.T / self._members.sum(axis=0)[:, None]
        of_groups = 1 + sum(members.shape[1] for members in self.traits)  # the common effect too
        of_members = averaging @ (self.membership[:, of_groups:] @ effects[of_groups:])
        return averaging @ (self.membership @ effects) - of_members * ~self._personal[:, None]
