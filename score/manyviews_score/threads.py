"""How many threads to use, and overlapping the stages of a job on them."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Semaphore, Thread

import polars as pl

_READER_GRACE_SECONDS = 0.5
# Waits poll, because Ctrl-C does not end a wait without a timeout once Polars has installed its handler.
_POLL_SECONDS = 0.1


def usable_cores() -> int:
    """Follows CPU affinity, container quotas and POLARS_MAX_THREADS."""
    return pl.thread_pool_size()


def _interruptibly[T](get: Callable[..., T]) -> T:
    while True:
        with suppress(Empty):
            return get(timeout=_POLL_SECONDS)


def ordered_map[T, R](work: Callable[[T], R], items: Iterable[T], in_flight: int) -> Generator[R, None, None]:
    """map() with the items read on one thread and worked on by others, a bounded number ahead."""
    results: SimpleQueue[Future[R] | BaseException | None] = SimpleQueue()
    room, stopped = Semaphore(in_flight + 1), Event()
    pool = ThreadPoolExecutor(in_flight, thread_name_prefix="window")

    def read() -> None:
        try:
            for item in items:
                room.acquire()
                if stopped.is_set():
                    return
                results.put(pool.submit(work, item))
            results.put(None)
        except BaseException as error:
            results.put(error)

    reader = Thread(target=read, name="read", daemon=True)
    reader.start()
    try:
        while (result := _interruptibly(results.get)) is not None:
            if isinstance(result, BaseException):
                raise result
            while not wait([result], _POLL_SECONDS).done:
                pass
            yield result.result()
            room.release()
    finally:
        stopped.set()
        room.release()
        pool.shutdown(wait=False, cancel_futures=True)
        # Exiting while it is inside native code can abort the process, but a stalled read must not hang it.
        reader.join(_READER_GRACE_SECONDS)
