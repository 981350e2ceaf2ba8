"""The messages between the driver and its workers."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from manyviews_score.jobs.files import Task
from manyviews_score.options import JobOptions

BundleRefs = dict[str, list[Any]]  # the bundle's files, as references to pieces in Ray's object store


class UnfitNodeError(OSError):
    """The node cannot load the model or a library."""


class WorkerLostError(OSError):
    """The worker's process ended, or its node did."""


class Node(NamedTuple):
    id: str
    address: str


class JobSpec(NamedTuple):
    """What a worker needs to know of the job."""

    id: str
    options: JobOptions
    s3_settings: dict[str, str]


class Call(NamedTuple):
    """A call of a method of the worker's FileScorer."""

    method: Literal["setup", "check", "score_part", "score"]
    task: Task | None = None
    arguments: tuple[int, ...] = ()


class Obstacle(NamedTuple):
    """Why a machine cannot read a task's input or write its output."""

    reason: str
    is_transient: bool = False


class Reply(NamedTuple):
    value: Any = None
    error: Exception | None = None
    obstacle: Obstacle | None = None  # the worker tests its storage only after an error
    warnings: Sequence[str] = ()
