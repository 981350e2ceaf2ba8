"""Reading a remote file through large concurrent requests, in bounded memory.

pyarrow's own `pre_buffer` holds whole row groups, so its memory has no bound.
"""

import io
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

# Stages are read one after another, as row groups are. The byte ranges of one stage are read side by side,
# each from its start to its end, as the columns of a row group are.
Stages = Iterable[Sequence[range]]

MOST_HELD_BYTES = 128 * 2**20
_FIRST_BYTES, _LEAST_BYTES, _MOST_BYTES = 2 * 2**20, 2**16, 8 * 2**20  # of a request
_GAP_BYTES = 2**15  # unwanted bytes that are fetched to save a request
_REQUESTS = 16  # at a time
_GROWTH = 6  # bytes prefetched per byte read, so that a reader that stops early wastes little


@dataclass
class _Block:
    """The bytes of one request."""

    start: int
    stop: int
    turn: tuple[int, float]  # the stage, and the share of it that is read before this is needed
    limit: int  # the largest size that it may be merged to
    unread: int
    content: Future[bytes] | None = None

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def is_first(self) -> bool:
        """Whether even the first row needs it."""
        return self.turn == (0, 0)

    def can_take(self, following: "_Block") -> bool:
        is_near = 0 <= following.start - self.stop <= _GAP_BYTES
        return is_near and following.stop - self.start <= min(self.limit, following.limit)


def _request_bytes(parts: Sequence[range]) -> int:
    """The largest size at which a block of each part and the next block of each fit in memory."""
    size = _MOST_BYTES
    while size > _LEAST_BYTES and 2 * sum(min(size, len(part)) for part in parts) > MOST_HELD_BYTES:
        size //= 2
    return size


def _cut(stages: Stages) -> Iterator[_Block]:
    """Splits the stages' ranges into blocks. The first blocks are small, so that reading starts sooner."""
    for stage, parts in enumerate(stages):
        size = _request_bytes(parts)
        for part in parts:
            start = part.start
            limit = size if stage else min(size, _FIRST_BYTES)
            while start < part.stop:
                stop = min(part.stop, start + limit)
                yield _Block(start, stop, (stage, (start - part.start) / len(part)), limit, stop - start)
                start, limit = stop, size


def _joined(blocks: Iterable[_Block]) -> list[_Block]:
    """In the file's order, with small neighbours made into one."""
    joined: list[_Block] = []
    for block in sorted(blocks, key=lambda block: block.start):
        last = joined[-1] if joined else None
        if last and last.can_take(block):
            last.stop, last.turn = block.stop, min(last.turn, block.turn)
            last.unread += block.unread
        else:
            joined.append(block)
    return joined


class ReadAhead(io.RawIOBase):
    """A file that fetches the stages before they are read, and drops each block once all of it has been.

    The stages only affect speed: whatever is not held is fetched when it is read. None is the whole file.
    `get` takes a size and an offset, and is called from several threads.
    """

    def __init__(self, get: Callable[[int, int], bytes], size: int, stages: Stages | None) -> None:
        self._pool = ThreadPoolExecutor(_REQUESTS, thread_name_prefix="fetch")
        self._get, self._size, self._position = get, size, 0
        whole = range(self._size)
        if stages is None:
            stages = [[whole]]
        # Clip the ranges to the file, since a damaged footer may name any range.
        inside = ([whole[part.start : part.stop] for part in parts] for parts in stages)
        self._blocks = _joined(_cut(inside))
        self._waiting = deque(sorted(self._blocks, key=lambda block: block.turn))
        self._held = 0  # bytes in memory or being fetched
        # The bytes that may still be prefetched. It grows as the file is read.
        self._allowance = sum(block.size for block in self._blocks if block.is_first)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise OSError("Cannot seek before the start of the file.")
        self._position = origin + offset
        return self._position

    def _fetch(self, block: _Block) -> bool:
        """Starts fetching the block if it is still needed. False if memory has no room for it."""
        if block.content is None and block.unread > 0:
            if self._held + block.size > MOST_HELD_BYTES:
                return False
            block.content = self._pool.submit(self._get, block.size, block.start)
            self._held += block.size
        return True

    def _fetch_ahead(self) -> None:
        while self._waiting and self._waiting[0].size <= self._allowance and self._fetch(self._waiting[0]):
            self._allowance -= self._waiting.popleft().size

    def _read_in(self, block: _Block, start: int, stop: int) -> bytes | memoryview:
        self._allowance += 0 if block.is_first else _GROWTH * (stop - start)
        self._fetch(block)
        self._fetch_ahead()
        block.unread -= stop - start
        if block.content is None:
            return self._get(stop - start, start)
        content = memoryview(block.content.result())
        if block.unread <= 0:
            block.content, self._held = None, self._held - block.size
        return content[start - block.start : stop - block.start]

    def _read_some(self, start: int, stop: int) -> bytes | memoryview:
        after = bisect_right(self._blocks, start, key=lambda block: block.start)
        if after and start < (block := self._blocks[after - 1]).stop:
            return self._read_in(block, start, min(stop, block.stop))
        return self._get(stop - start, start)

    def read(self, size: int = -1) -> bytes:
        stop = self._size if size < 0 else min(self._size, self._position + size)
        parts = []
        while self._position < stop and (part := self._read_some(self._position, stop)):
            parts.append(part)
            self._position += len(part)
        return b"".join(parts)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._blocks, self._waiting = [], deque()
        super().close()
