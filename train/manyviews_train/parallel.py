"""Independent numerical fits, one per core."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from manyviews_score.threads import usable_cores


def parallel_map[T, R](work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """BLAS gets one thread per fit: it is faster at these sizes, and the same on any number of cores."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(usable_cores()) as workers:
        return list(workers.map(work, items))
