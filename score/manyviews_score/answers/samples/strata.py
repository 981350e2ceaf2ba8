"""The scored rows, split into strata: the sets of rows that lie in the same samples' frames."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from manyviews_score.answers.samples.lake import Frame
from manyviews_score.arrays import Array


class Strata:
    def __init__(self, rows: int, frames: Mapping[Frame, Sequence[range]]) -> None:
        runs = list(chain(*frames.values()))
        # A segment is a run of rows in which no frame starts or ends.
        self._edges = np.unique([0, rows, *(run.start for run in runs), *(run.stop for run in runs)])
        inside = np.zeros((len(self._edges) - 1, len(frames)), bool)
        for place, frame_runs in enumerate(frames.values()):
            for run in frame_runs:
                first, last = np.searchsorted(self._edges, [run.start, run.stop])
                inside[first:last, place] = True
        self.frames = list(frames)
        self.inside, of_segment = np.unique(inside, axis=0, return_inverse=True)  # (strata, frames)
        self._of_segment = of_segment.ravel()  # numpy 2.0.0 gives it a second axis

    def __len__(self) -> int:
        return len(self.inside)

    def of_rows(self, rows: Array) -> Array:
        """Rows past the end get the last stratum. `Scored.windows` raises afterwards if the input grew."""
        return self._of_segment[np.searchsorted(self._edges[1:-1], rows, side="right")]

    def runs(self, stratum: int) -> list[range]:
        return [range(*self._edges[at : at + 2]) for at in np.flatnonzero(self._of_segment == stratum)]
