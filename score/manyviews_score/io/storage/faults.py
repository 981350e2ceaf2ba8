"""Classifies errors as outages of the machine or network, denied permissions, or faults of a file."""

import errno
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from manyviews_score.folders import NO_ROOM

_MACHINE_ERRORS = ConnectionError, TimeoutError, MemoryError, ImportError, socket.gaierror
# By name, since not every system has them all.
_MACHINE_ERRNOS = {
    *("EAGAIN", "EMFILE", "ENFILE", "ENOBUFS", "ENOLCK", "ENOMEM"),  # something has run out
    *("EIO", "ENODEV", "ENOMEDIUM", "EREMOTEIO", "ESTALE", "EUCLEAN"),  # a disk or a mount is broken
    *("EHOSTDOWN", "EHOSTUNREACH", "ENETDOWN", "ENETRESET", "ENETUNREACH", "ENOLINK", "ENOTCONN"),
    *(errno.errorcode[code] for code in NO_ROOM),
}
# pyarrow gives S3's error only in its message: by name, or as a number such as `[code 136]`.
_AWS_ERROR = re.compile(r"AWS Error (\S+)")
_S3_MISSING = "NO_SUCH_BUCKET", "NO_SUCH_KEY", "RESOURCE_NOT_FOUND"
_S3_ARCHIVED = re.compile(
    r"AWS Error .*(InvalidObjectState|not valid for the object's (storage class|access tier))"
)


def _aws_error(error: BaseException) -> str | None:
    found = _AWS_ERROR.search(str(error)) if isinstance(error, OSError) else None
    return found[1] if found else None


def is_denied(error: BaseException) -> bool:
    """Whether S3 refused for lack of a right. That includes the bare 403 that answers a HEAD."""
    return _aws_error(error) == "ACCESS_DENIED"


def is_garbled(error: BaseException) -> bool:
    """Whether a GET's error was lost, because it was longer than the bytes that were asked for."""
    return _aws_error(error) == "INTERNAL_FAILURE" and "Failed to flush response stream" in str(error)


def is_archived(error: BaseException) -> bool:
    return isinstance(error, OSError) and bool(_S3_ARCHIVED.search(str(error)))


def _is_itself_outage(error: BaseException) -> bool:
    if code := _aws_error(error):
        return not (code in _S3_MISSING or is_denied(error) or is_archived(error))
    status = getattr(getattr(error, "response", None), "status_code", 0)
    return (
        isinstance(error, _MACHINE_ERRORS)
        or (isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in _MACHINE_ERRNOS)
        or (isinstance(error, RuntimeError) and str(error).startswith("can't start new thread"))
        or any(kind.__name__ == "TransportError" for kind in type(error).__mro__)  # the Hub's client
        or status == 429
        or status >= 500
    )


def is_outage(error: BaseException) -> bool:
    """Whether the machine, its credentials or the network is at fault, so that the same command may work
    later or elsewhere. Libraries wrap such errors in their own, so the causes count too.
    """
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ if cause.__suppress_context__ else cause.__context__
    return any(map(_is_itself_outage, chain))


@contextmanager
def unless_outage() -> Iterator[None]:
    """Suppress the error of a place that is missing or forbidden, but not that of a broken machine."""
    try:
        yield
    except OSError as error:
        if is_outage(error):
            raise
