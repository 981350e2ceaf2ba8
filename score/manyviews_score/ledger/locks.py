"""One job at a time on an output and the partitions inside it.

A job makes a claim file and then looks for others' claims. A claim stays alive by a file lock on a disk, and
on S3 by being renewed, as a lease. Whoever finds a dead one deletes it, and a job without its own stops.
"""

import os
import random
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

from filelock import FileLock, Timeout

from manyviews_score.errors import LeaseLostError, ManyviewsError
from manyviews_score.folders import digest
from manyviews_score.io.places import Place

_RENEW_SECONDS, _EXPIRY_SECONDS = 15, 90
_TRIES, _MOST_PAUSE_SECONDS = 4, 0.3
_PROBE_SECONDS = 0.05  # another job may be testing the same dead claim


class BusyError(ManyviewsError):
    """Another job holds the output, a partition in it, or the output around it."""


def is_in_partition(name: str, partition: str) -> bool:
    return not partition or name.startswith(f"{partition}/")


@dataclass(frozen=True)
class Claim:
    place: Place
    partition: str

    def holds(self, name: str) -> bool:
        return is_in_partition(name, self.partition)

    def check(self) -> None:
        """Called before each change to the output, on whichever machine makes it."""
        if not self.place.stat():
            raise LeaseLostError(
                f"This job has lost its lock, {self.place}, so another may be writing the output. "
                "Run the same command again to continue."
            )


def _machine() -> str:
    """Containers may share a host name, but then not their numbering of processes."""
    numbering = Path("/proc/self/ns/pid")
    return digest([socket.gethostname(), numbering.readlink() if numbering.exists() else None])


def _claim_name(partition: str) -> str:
    """A partition's scope starts with the scope of each folder above it."""
    scope = "".join(digest(part)[:8] for part in partition.split("/") if part)
    return f"lock{scope}-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"


def _overlap(first: str, second: str) -> bool:
    scopes = sorted(name.partition("-")[0] for name in (first, second))
    return scopes[1].startswith(scopes[0])


def _has_died_here(name: str) -> bool:
    machine, _, rest = name.partition("-")[2].partition("-")
    if machine != _machine() or os.name != "posix":
        return False
    try:
        os.kill(int(rest.partition("-")[0]), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _is_alive(claim: Place, age: float) -> bool:
    if claim.scheme:
        return age < _EXPIRY_SECONDS and not _has_died_here(claim.name)
    with suppress(Timeout), FileLock(claim.path, timeout=_PROBE_SECONDS):
        return False
    return True


def _renew(lease: Place, ended: Event) -> None:
    renewed = time.time()  # unlike a monotonic clock, it counts the time that the machine was suspended
    while not ended.wait(_RENEW_SECONDS):
        with suppress(OSError):
            if time.time() - renewed >= _EXPIRY_SECONDS or not lease.stat():
                lease.delete()
                return
            started = time.time()
            lease.write(b"")
            renewed = started


@contextmanager
def _kept_alive(claim: Place) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_withdraw, claim)
        claim.write(b"")
        if claim.scheme:
            stack.callback((ended := Event()).set)
            Thread(target=_renew, args=(claim, ended), daemon=True).start()
        else:
            stack.enter_context(FileLock(claim.path))
        yield


def _withdraw(claim: Place) -> None:
    with suppress(OSError):
        claim.delete()


def _has_rival(own: Place, besides: Claim | None) -> bool:
    """Deletes the dead claims that it meets."""
    times = {name: (stat.modified or 0) / 1e9 for name, stat in own.parent.files().items()}
    if (now := times.pop(own.name, None)) is None:  # by the server's clock
        return True  # a rival took it for dead before it was locked
    for name, renewed in times.items():
        other = own.parent / name
        if _overlap(name, own.name) and not (besides and besides.place == other):
            if _is_alive(other, now - renewed):
                return True
            other.delete()
    return False


@contextmanager
def _blaming_a_lost(claim: Claim) -> Iterator[None]:
    """A job's work files vanish with its claim if the ledger is deleted, and that is the cause to name."""
    try:
        yield
    except FileNotFoundError:
        claim.check()
        raise


@contextmanager
def holding(folder: Place, top: Place, partition: str = "", besides: Claim | None = None) -> Iterator[Claim]:
    """Hold a partition of the output, or all of it. `besides` is a narrower claim of the same job."""
    for attempt in range(_TRIES):
        # Two jobs that start together see each other, so each steps back for a different time.
        time.sleep(random.uniform(0, _MOST_PAUSE_SECONDS) if attempt else 0)
        with _kept_alive(own := folder / _claim_name(partition)):
            if not _has_rival(own, besides):
                with _blaming_a_lost(claim := Claim(own, partition)):
                    yield claim
                return
    advice = f" If it died, its claim ends in {_EXPIRY_SECONDS} s." if folder.scheme else ""
    raise BusyError(
        f"Another manyviews job is writing {top / partition}, or a folder in or above it.{advice}"
    )
