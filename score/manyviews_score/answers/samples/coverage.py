"""Which of the scored posts a labelled sample represents."""

import math

import numpy as np
import polars as pl

from manyviews_score.answers.samples.keys import DRAW, FRAME
from manyviews_score.answers.samples.lake import Frame, Lake
from manyviews_score.answers.samples.strata import Strata
from manyviews_score.answers.samples.weights import pooled_weights
from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, log

# If 12 labels are expected in a set of posts, the chance of none is exp(-12), or 1 in 160,000.
_IMPLAUSIBLE_GAP = 12
_MOST_UNMATCHED = 0.1
_MOST_NEWLY_READ = 0.01
_MOST_SCORE_CHANGE = 0.01  # another precision moves scores less than this, on average
_STANDARD_ERRORS = 4
LOST_FRAME = (
    "The posts that a sample was drawn from are not all among these, or are mixed with others. Pass the "
    "--input and --id-column that `sample` had, with --by for a part of the posts, or draw a new sample. If "
    "only a few were deleted, remove the `sample_key` column."
)


def most_posts_without_labels(posts: int, weights: Array) -> float:
    """The size of the largest set that a random sample of so many posts could miss."""
    return _IMPLAUSIBLE_GAP * posts * weights.max() / weights.sum()


def _check_matched(rows: pl.DataFrame, lake: Lake) -> None:
    posts = rows.unique("post", maintain_order=True)
    absent = posts.join(lake.found, on="post", how="anti", maintain_order="left")["id"]
    if len(absent):
        problem = f"{len(absent):,} labelled id(s) are not among the scored posts ({listing(absent, 3)})"
        if len(absent) > _MOST_UNMATCHED * len(posts):
            raise ManyviewsError(
                f"{problem}. The sample must be of these posts. A spreadsheet may round long ids."
            )
        log.warning("%s", problem)


def _check_weights_add_up(weights: pl.Series, posts: int) -> None:
    """Their sum estimates the number of posts that they were drawn from (Horvitz and Thompson, 1952)."""
    values = weights.to_numpy()
    if values.min() < 1:  # inverse probabilities are at least 1, so these were rescaled
        return
    # The number of rows is fixed, so the sum varies by the weights' spread and by where the draw stopped.
    from_spread = np.square(values - values.mean()).sum()
    from_stopping = (values.sum() - len(values)) ** 2 / len(values)
    tolerance = _STANDARD_ERRORS * math.sqrt(from_spread + from_stopping) + 0.01 * posts
    if abs(values.sum() - posts) > tolerance:
        raise ManyviewsError(
            f"The sample's weights stand for about {values.sum():,.0f} posts, and {posts:,} were read. It "
            "was drawn from other posts, merged with another or cut short, and has no `sample_key` to tell "
            "how. Keep that column, or draw a new sample."
        )


def _files_within_reach(rows: pl.DataFrame, lake: Lake) -> list[range]:
    """For a sample without keys: all files, less any run of them that is too large to have been missed."""
    posts = rows.unique("post").join(lake.found, on="post")
    largest_gap = most_posts_without_labels(int(lake.file_read.sum()), posts["weight"].to_numpy())
    file_of_post = np.searchsorted(lake.file_starts, posts["row"].to_numpy(), side="right") - 1
    labelled = np.unique(file_of_post)
    within = np.ones(len(lake.file_read), bool)
    for before, after in zip([-1, *labelled], [*labelled, len(within)], strict=True):
        gap = slice(before + 1, after)
        within[gap] = lake.file_read[gap].sum() <= largest_gap
    return [range(*lake.file_starts[file : file + 2]) for file in np.flatnonzero(within)]


class Coverage:
    def __init__(self, rows: pl.DataFrame, written_weights: pl.Series | None, lake: Lake) -> None:
        """`rows` are the labelled ones, with the fields of their keys. Keyless ones are one draw."""
        self._found, self._keyless_frame = lake.found, None
        self.has_lost_frames = False
        if rows["frame_rows"].count():
            stated = [Frame(*each) for each in rows[FRAME].drop_nulls().unique(maintain_order=True).rows()]
            frames = {frame: runs for frame in stated if (runs := lake.locate(frame))}
            self.has_lost_frames = len(frames) < len(stated)
            if not frames:
                raise ManyviewsError(LOST_FRAME)
        else:
            _check_matched(rows, lake)
            if written_weights is not None:
                _check_weights_add_up(written_weights, int(lake.file_read.sum()))
            self._keyless_frame = lake.whole
            frames = {lake.whole: _files_within_reach(rows, lake)}
        self.strata = Strata(lake.rows, frames)
        self.wanted_rows = lake.found["row"].to_numpy()
        self._frame_posts = np.zeros(len(frames))  # each frame's readable posts, or 0 if it is unusable
        self.rescored = np.zeros(len(self.strata), bool)

    def join_scores(self, rows: pl.DataFrame, matches: pl.DataFrame) -> pl.DataFrame:
        """The labelled rows that the model read, with their scores. `frame` is null if it was not found."""
        frames = pl.DataFrame(self.strata.frames, dict.fromkeys(FRAME, pl.UInt64), orient="row")
        if self._keyless_frame:
            rows = rows.with_columns(pl.lit(frames[name][0], pl.UInt64).alias(name) for name in FRAME)
        rows = rows.join(self._found, on="post", maintain_order="left")
        rows = rows.join(frames.with_row_index("frame"), on=FRAME, how="left", maintain_order="left")
        return rows.join(matches, on="row", maintain_order="left")

    def mark_changes(self, judgements: pl.DataFrame, stratum_posts: Array) -> None:
        """Marks rescored strata, and drops frames that gained readable posts. Call it before `weights`.

        `stratum_posts` counts the posts that the model read.
        """
        self._frame_posts = stratum_posts @ self.strata.inside
        if self._keyless_frame:
            return
        change = (pl.col("last_probability") - pl.col("probability")).abs().mean()
        draws = judgements.drop_nulls("frame").group_by("frame", *DRAW)
        for draw in draws.agg(pl.col("read_share").first(), change=change).iter_rows(named=True):
            frame = draw["frame"]
            # A model that was trained on the labels would look right on them, and not on the other posts.
            if draw["change"] > _MOST_SCORE_CHANGE:
                self.rescored |= self.strata.inside[:, frame]
            readable_then = draw["frame_rows"] * draw["read_share"]
            if self._frame_posts[frame] > readable_then * (1 + _MOST_NEWLY_READ):
                self._frame_posts[frame] = 0  # posts that were unfamiliar then could not be drawn

    def weights(self, judgements: pl.DataFrame) -> tuple[pl.DataFrame, Array]:
        """The weight of each post that stands for others, and whether they reach each stratum."""
        usable = pl.col("frame").is_in(np.flatnonzero(self._frame_posts).tolist())
        drawn = judgements.filter(usable).unique([*DRAW, "post"], maintain_order=True)
        labels = np.bincount(drawn["frame"].to_numpy(), minlength=len(self._frame_posts))
        frame_density = labels / np.maximum(self._frame_posts, 1)  # labels per readable post
        stratum_density = self.strata.inside @ frame_density
        post_density = pl.Series(stratum_density[drawn["stratum"].to_numpy()])
        return pooled_weights(drawn, pl.lit(post_density)), stratum_density > 0
