"""Who scores a job's windows. This module does it in the job's own process."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple, Protocol

import polars as pl
import pyarrow as pa

from manyviews_score.format.bundle import Bundle
from manyviews_score.io.columns import post_columns
from manyviews_score.io.tables import Table
from manyviews_score.jobs.journal import Setup
from manyviews_score.options import JobOptions, PostColumns
from manyviews_score.runtime.scorer import Scorer
from manyviews_score.runtime.windows import window_plan
from manyviews_score.threads import ordered_map


@dataclass(frozen=True)
class Task:
    number: int
    table: Table
    window_rows: int
    saved: set[int]  # windows whose scores are in the journal

    def windows(self) -> Iterator[tuple[int, pa.Table]]:
        return enumerate(self.table.windows(self.window_rows))

    def posts(self, window: pa.Table, wanted: PostColumns, reads_context: bool) -> pl.DataFrame:
        with self.table.blamed():
            if not len(window) and window.column_names == [wanted.text]:
                reads_context = False  # an empty file has no header to hold a context column
            return pl.DataFrame(window.select(post_columns(window.column_names, wanted, reads_context)))


class Scored(NamedTuple):
    task: Task
    number: int
    window: pa.Table
    scores: pl.DataFrame | None  # None when they are in the journal


class Workers(Protocol):
    def setup(self, job: str) -> Setup: ...

    def score(self, tasks: Sequence[Task], progress: Callable[[int], None]) -> Generator[Scored, None, None]:
        """Every window of every task, in order."""

    def close(self) -> None: ...


def setup_of(scorer: Scorer, job: str) -> Setup:
    return Setup(
        job=job,
        device=",".join(scorer.devices),
        precision=scorer.precision,
        threshold=scorer.threshold,
        window_rows=window_plan(scorer.manifest, scorer.devices).rows,
    )


class LocalWorkers:
    def __init__(self, bundle: Bundle, options: JobOptions) -> None:
        self._columns = options.columns
        self._scorer = Scorer(bundle, **asdict(options.scorer))

    def setup(self, job: str) -> Setup:
        return setup_of(self._scorer, job)

    def score(self, tasks: Sequence[Task], progress: Callable[[int], None]) -> Generator[Scored, None, None]:
        scorer, repeats = self._scorer, self._scorer.repeats()

        def work(item: tuple[Task, int, pa.Table]) -> Scored:
            task, number, window = item
            if number in task.saved:
                return Scored(task, number, window, None)
            posts = task.posts(window, self._columns, scorer.manifest.preprocessing.reads_context)
            return Scored(task, number, window, scorer.score_window(posts, repeats, progress))

        items = ((task, number, window) for task in tasks for number, window in task.windows())
        return ordered_map(work, items, window_plan(scorer.manifest, scorer.devices).in_flight)

    def close(self) -> None:
        self._scorer.engine.close()
