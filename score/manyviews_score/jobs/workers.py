"""Starts the workers that score a job's files: threads in this process, or Ray."""

import os
from collections.abc import Generator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from manyviews_score.errors import ManyviewsError, needs_extra
from manyviews_score.format.bundle import Bundle
from manyviews_score.jobs.files import Advance, FileScorer, Outcome, Task
from manyviews_score.options import JobOptions
from manyviews_score.threads import ordered_map

if TYPE_CHECKING:
    from manyviews_score.jobs.cluster.driver import RayWorkers

_FILES_IN_FLIGHT = 2  # so that the device has work while one file ends and the next begins


class LocalWorkers:
    def __init__(self, bundle: Bundle, options: JobOptions) -> None:
        self._files = FileScorer(bundle, options)
        self.setup, self.check = self._files.setup, self._files.check

    def score(self, tasks: Sequence[Task], rows: int, advance: Advance) -> Generator[Outcome, None, None]:
        """Yields an outcome per task. `rows`, their estimated total, is needed only by Ray's workers."""
        return ordered_map(partial(self._files.score, advance=advance), tasks, _FILES_IN_FLIGHT)

    def close(self) -> None:
        self._files.close()


def start_workers(bundle: Bundle, options: JobOptions) -> "LocalWorkers | RayWorkers":
    if options.engine == "local":
        return LocalWorkers(bundle, options)
    if (options.ray_address or os.environ.get("RAY_ADDRESS", "")).startswith("ray://"):
        raise ManyviewsError(
            "Ray Client (ray://) is not supported. Run the command on the cluster: "
            "ray job submit -- score ... --ray-address auto"
        )
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    if options.ray_address is None and "RAY_ADDRESS" not in os.environ:
        # Ray reads these on import. The second keeps a local instance on the loopback interface.
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with needs_extra("ray"):
        from manyviews_score.jobs.cluster.driver import RayWorkers
    return RayWorkers(bundle, options)
