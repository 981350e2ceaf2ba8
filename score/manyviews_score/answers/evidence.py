"""The labels behind one share, which is everyone's or a group's, and what they say of each cell."""

from dataclasses import replace
from typing import Literal, NamedTuple

import polars as pl

from manyviews_score.answers.estimates import Estimate, Sample, Votes, prediction_powered, reliance
from manyviews_score.answers.samples.coverage import IMPLAUSIBLE_GAP, Coverage
from manyviews_score.answers.totals import CellKey, CellTotals
from manyviews_score.options import FEWEST_ANNOTATORS

Estimand = Literal["one annotator", "most annotators"]

_FEWEST_POSTS = 2
_MOST_UNREACHED = 0.01
_FEWEST_WITH_A_MAJORITY = 0.95


class Finding(NamedTuple):
    estimate: Estimate | None  # None where no valid one exists
    labelled: int = 0  # posts
    annotators: int = 0


def _one_vote_each(placed: pl.DataFrame) -> pl.DataFrame:
    """An annotator's repeated judgements of a post share one vote. Unnamed ones each count as a person's."""
    unnamed_row = pl.when(pl.col("annotator").is_null()).then("place")
    by_person = placed.group_by("post", "annotator", unnamed_row, maintain_order=True)
    return by_person.agg(pl.col("vote").mean()).drop("place")


def _estimand(posts: pl.DataFrame) -> Estimand:
    """A majority takes three votes, or two that agree where a third is called in for those that do not."""
    votes, truth = posts["votes"], posts["truth"]
    is_settled = (votes >= 3) | ((votes == 2) & (truth != 0.5))
    breaks_ties = (votes >= 3).any() and is_settled.all()
    mostly_three = (votes >= 3).sum() >= _FEWEST_WITH_A_MAJORITY * len(votes)
    return "most annotators" if breaks_ties or mostly_three else "one annotator"


class Evidence:
    def __init__(self, placed: pl.DataFrame, coverage: Coverage, keys: list[str], place: int) -> None:
        """`placed` has the judgements. `place` is 0 for everyone's, and otherwise the perspective's."""
        self._place, self._is_group, self._rescored = place, place > 0, coverage.rescored
        weights, self.reached = coverage.weights(placed)
        votes = _one_vote_each(placed)
        per_post = votes.group_by("post").agg(truth=pl.col("vote").mean(), votes=pl.len())
        posts = placed.unique("post", maintain_order=True).drop("weight")
        posts = posts.filter(self.reached[posts["part"].to_numpy()])
        posts = posts.join(per_post, on="post", maintain_order="left")
        posts = posts.join(weights, on="post", how="left", maintain_order="left")
        self.posts = posts.with_columns(pl.col("weight").fill_null(0))
        self.estimand = "one annotator" if self._is_group or posts.is_empty() else _estimand(posts)
        if self.estimand == "most annotators":
            self.posts = self.posts.with_columns(truth=((pl.col("truth") - 0.5).sign() + 1) / 2)
        self._votes = votes.select("post", "annotator", "vote")
        self._cells: dict[CellKey | None, pl.DataFrame] = {None: self.posts}
        self._cells.update(self.posts.partition_by(keys, as_dict=True) if keys else {})
        # From all cells together, since one may have few labels.
        self._slope = reliance(
            self._sample(self.posts.filter(~self._rescored[self.posts["part"].to_numpy()]))
        )

    def _sample(self, posts: pl.DataFrame) -> Sample:
        return Sample(*(posts[name].to_numpy() for name in ("truth", f"probability{self._place}", "weight")))

    def _votes_on(self, posts: pl.DataFrame) -> Votes:
        votes = posts.select("post").with_row_index().join(self._votes, on="post", maintain_order="left")
        annotator = votes["annotator"].rank("dense") - 1
        return Votes(votes["index"].to_numpy(), annotator.to_numpy(), votes["vote"].to_numpy())

    def has_skipped(self, key: CellKey, cell: CellTotals, all_posts: int) -> bool:
        """Whether a cell has no labels although it is too large to have been missed by chance."""
        weights = self.posts["weight"].to_numpy()
        if key in self._cells or not weights.any():
            return False
        posts_per_label = all_posts * weights.max() / weights.sum()
        return bool(cell.posts[self.reached[cell.part]].sum() >= IMPLAUSIBLE_GAP * posts_per_label)

    def about(self, key: CellKey | None, cell: CellTotals) -> Finding:
        if (posts := self._cells.get(key)) is None or posts.is_empty():
            return Finding(None)
        sample, votes = self._sample(posts), self._votes_on(posts) if self._is_group else None
        annotators = 0 if votes is None else int(votes.annotator.max()) + 1
        reached = self.reached[cell.part]
        count = int(cell.posts[reached].sum())
        unreached = 1 - count / cell.posts.sum()
        too_few = len(posts) < min(_FEWEST_POSTS, count) or (
            self._is_group and annotators < FEWEST_ANNOTATORS
        )
        if too_few or unreached > _MOST_UNREACHED or not sample.weights.any():
            return Finding(None, len(posts), annotators)
        mean_probability = cell.probabilities[reached, self._place].sum() / count
        slope = 0.0 if self._rescored[cell.part].any() else self._slope
        estimate = prediction_powered(sample, mean_probability, count, slope, votes)
        return Finding(replace(estimate, unreached=float(unreached)), len(posts), annotators)
