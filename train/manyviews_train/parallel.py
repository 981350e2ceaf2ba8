"""Independent numerical fits, one per core."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from manyviews_score.threads import usable_cores
from manyviews_train.progress import WORKER_NAME, is_worker, track


def _results[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """BLAS gets one thread per fit: it is faster at these sizes, and the same on any number of cores."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(usable_cores(), WORKER_NAME) as workers:
        yield from workers.map(work, items)


def parallel_map[T, R](work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Inside another such fit, the cores are taken already."""
    return list(map(work, items) if is_worker() else _results(work, items))


def for_each_question[T, R](work: Callable[[T], R], questions: Sequence[T], description: str) -> list[R]:
    """A question per core. With fewer questions than cores, each in turn spreads its own fits."""
    if len(questions) < max(2, usable_cores()):
        return list(map(work, questions))
    return list(track(_results(work, questions), description, len(questions)))
