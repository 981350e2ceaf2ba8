"""Independent numerical fits, one per core."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from manyviews_score.threads import usable_cores

T = TypeVar("T")
R = TypeVar("R")


def parallel_map(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """BLAS gets one thread per fit: it is faster at these sizes, and the same on any number of cores."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(usable_cores()) as workers:
        return list(workers.map(work, items))
