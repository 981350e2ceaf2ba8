"""One job at a time on an output and the partitions inside it.

A job writes a lock file, its claim, and then lists the folder for claims that conflict with it. On a disk, a
claim is alive while its process holds an OS file lock on it. On S3 it is a lease, which is alive while it is
being renewed. Any job deletes the dead claims that it finds, and a job whose claim is gone stops.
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
    """Whether a result lies in this partition. The empty partition is the whole output."""
    return not partition or name.startswith(f"{partition}/")


@dataclass(frozen=True)
class Claim:
    """A job's lock on a partition of an output."""

    place: Place  # of the lock file
    partition: str

    def check(self) -> None:
        """Raises if the lock is lost. Called before each change to the output, also on Ray's workers."""
        if not self.place.stat():
            raise LeaseLostError(
                f"This job has lost its lock, {self.place}, so another may be writing the output. "
                "Run the same command again to continue."
            )


def _machine() -> str:
    """Identifies the host and its PID namespace, since containers may share a host name."""
    numbering = Path("/proc/self/ns/pid")
    return digest([socket.gethostname(), numbering.readlink() if numbering.exists() else None])


def _claim_name(partition: str) -> str:
    """A lock file's name: lockSCOPE-MACHINE-PID-RANDOM.

    SCOPE joins a digest of each folder in the partition's path, so two claims conflict exactly when one scope
    is a prefix of the other.
    """
    scope = "".join(digest(part)[:8] for part in partition.split("/") if part)
    return f"lock{scope}-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"


def _overlap(first: str, second: str) -> bool:
    scopes = sorted(name.partition("-")[0] for name in (first, second))
    return scopes[1].startswith(scopes[0])


def _has_died_here(name: str) -> bool:
    """Whether the claim was made on this machine, by a process that no longer exists."""
    machine, _, rest = name.partition("-")[2].partition("-")
    if machine != _machine() or os.name != "posix":
        return False
    try:
        os.kill(int(rest.partition("-")[0]), 0)  # signal 0 only tests that the process exists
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
    """Rewrites the lease at intervals until `ended` is set. A lease that has expired is given up."""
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
            ended = Event()
            stack.callback(ended.set)
            Thread(target=_renew, args=(claim, ended), daemon=True).start()
        else:
            stack.enter_context(FileLock(claim.path))
        yield


def _withdraw(claim: Place) -> None:
    with suppress(OSError):
        claim.delete()


def _has_conflict(lock_file: Place, besides: Claim | None) -> bool:
    """Whether another live claim overlaps this one. Deletes the dead claims that it finds."""
    times = {name: (stat.modified or 0) / 1e9 for name, stat in lock_file.parent.files().items()}
    now = times.pop(lock_file.name, None)  # the file was just written, so this is the server's time
    if now is None:
        return True  # another job deleted it as dead, between its creation and its locking
    for name, renewed in times.items():
        other = lock_file.parent / name
        is_ours = besides is not None and besides.place == other
        if _overlap(name, lock_file.name) and not is_ours:
            if _is_alive(other, now - renewed):
                return True
            other.delete()
    return False


@contextmanager
def _reporting_lost_lock(claim: Claim) -> Iterator[None]:
    """Reports a missing file as a lost lock if that is gone too, as when the ledger was deleted."""
    try:
        yield
    except FileNotFoundError:
        claim.check()
        raise


@contextmanager
def hold_lock(
    folder: Place, top: Place, partition: str = "", besides: Claim | None = None
) -> Iterator[Claim]:
    """Lock a partition of the output, or all of it. `besides` is a narrower claim of the same job."""
    for attempt in range(_TRIES):
        # Two jobs that start together see each other, so each backs off for a random time.
        time.sleep(random.uniform(0, _MOST_PAUSE_SECONDS) if attempt else 0)
        claim = Claim(folder / _claim_name(partition), partition)
        with _kept_alive(claim.place):
            if not _has_conflict(claim.place, besides):
                with _reporting_lost_lock(claim):
                    yield claim
                return
    advice = f" If it died, its claim ends in {_EXPIRY_SECONDS} s." if folder.scheme else ""
    raise BusyError(
        f"Another manyviews job is writing {top / partition}, or a folder in or above it.{advice}"
    )
