"""The labels behind one share, which is everyone's or a group's, and each cell's estimate from them."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from manyviews_score.answers.estimates import Estimate, Sample, Votes, prediction_powered, regression_slope
from manyviews_score.answers.labels.votes import (
    Estimand,
    have_majorities,
    mean_votes,
    one_vote_each,
    post_truths,
)
from manyviews_score.answers.samples.coverage import Coverage, most_posts_without_labels
from manyviews_score.answers.totals import CellKey, CellTotals
from manyviews_score.options import FEWEST_ANNOTATORS

_FEWEST_POSTS = 2
_MOST_UNREACHED = 0.01


class CellEstimate(NamedTuple):
    estimate: Estimate | None  # None where no valid one exists
    labelled: int = 0  # posts
    workloads: dict[str, int] = {}  # noqa: RUF012  # each named annotator's votes


class Evidence:
    """`posts` has a row per sampled post. Its `truth` is null if it got no answer."""

    def __init__(
        self, judgements: pl.DataFrame, coverage: Coverage, keys: list[str], perspective: int
    ) -> None:
        """`perspective` numbers the column of probabilities, and is 0 for everyone's."""
        self._perspective, self._is_group, self._rescored = perspective, perspective > 0, coverage.rescored
        weights, self.reached = coverage.weights(judgements)
        judgements = judgements.filter(self.reached[judgements["stratum"].to_numpy()])
        self._votes = one_vote_each(judgements)
        self.estimand: Estimand = "one annotator"
        if self._is_group:
            truths = mean_votes(self._votes)
        else:
            truths, self.estimand = post_truths(self._votes)
        posts = judgements.unique("post", maintain_order=True).drop("weight")
        posts = posts.join(truths, on="post", how="left", maintain_order="left")
        posts = posts.join(weights, on="post", how="left", maintain_order="left")
        self.posts = posts.with_columns(pl.col("weight").fill_null(0))
        self._cells: dict[CellKey | None, pl.DataFrame] = {None: self.posts}
        self._cells.update(self.posts.partition_by(keys, as_dict=True) if keys else {})
        # The slope is fitted on all cells together, since one cell may have few labels.
        as_drawn = self.posts.filter(~self._rescored[self.posts["stratum"].to_numpy()])
        self._slope = regression_slope(self._sample(as_drawn.drop_nulls("truth")))

    def _sample(self, posts: pl.DataFrame) -> Sample:
        columns = "truth", f"probability{self._perspective}", "weight"
        return Sample(*(posts[name].to_numpy() for name in columns))

    def has_skipped(self, key: CellKey, cell: CellTotals, all_posts: int) -> bool:
        """Whether a cell has no labels although it is too large to have been missed by chance."""
        weights = self.posts["weight"].to_numpy()
        if key in self._cells or not weights.any():
            return False
        in_reach = cell.posts[self.reached[cell.stratum]].sum()
        return bool(in_reach > most_posts_without_labels(all_posts, weights))

    def estimate_cell(self, key: CellKey | None, cell: CellTotals) -> CellEstimate:
        posts = self._cells.get(key, self.posts.clear())
        answered = posts.drop_nulls("truth")
        if answered.is_empty():
            return CellEstimate(None)
        votes = answered.select("post").with_row_index().join(self._votes, on="post", maintain_order="left")
        workloads = dict(votes["annotator"].drop_nulls().value_counts().iter_rows())
        reached = self.reached[cell.stratum]
        count = int(cell.posts[reached].sum())
        unreached = 1 - count / cell.posts.sum()
        too_few_posts = len(answered) < min(_FEWEST_POSTS, count) or not answered["weight"].sum()
        too_few_members = self._is_group and len(workloads) < FEWEST_ANNOTATORS
        lacks_majorities = self.estimand == "most annotators" and not have_majorities(answered)
        if too_few_posts or too_few_members or lacks_majorities or unreached > _MOST_UNREACHED:
            return CellEstimate(None, len(answered), workloads)

        mean_probability = cell.probabilities[reached, self._perspective].sum() / count
        slope = 0.0 if self._rescored[cell.stratum].any() else self._slope
        if self._is_group:
            annotator = votes["annotator"].rank("dense") - 1
            people = Votes(votes["index"].to_numpy(), annotator.to_numpy(), votes["vote"].to_numpy())
            # The mean probability covers unanswered posts too, so it cannot be used if there are any.
            slope = slope if len(answered) == len(posts) else 0.0
            estimate = prediction_powered(self._sample(answered), mean_probability, count, slope, people)
        else:
            estimate = prediction_powered(self._sample(posts), mean_probability, count, slope)
        return CellEstimate(replace(estimate, unreached=float(unreached)), len(answered), workloads)
