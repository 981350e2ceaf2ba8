"""Tests whether a machine can reach a task's input and output.

The driver and a worker run the same test. If only the worker fails it, the fault is that node's.
"""

import secrets

from manyviews_score.errors import BadFileError
from manyviews_score.io.places import Place
from manyviews_score.io.sources import wrap_file_errors
from manyviews_score.io.storage.faults import is_outage
from manyviews_score.jobs.cluster.calls import Obstacle
from manyviews_score.jobs.files import Task


def token(task: Task, job_id: str) -> Place:
    """A file that the driver writes, by which a worker knows that it sees the same storage."""
    return task.work / job_id


def require_token(task: Task, job_id: str) -> None:
    if not token(task, job_id).stat():
        raise OSError(
            f"It cannot see {task.work}. Workers write the output themselves, so it must be on S3 or on a "
            "disk that every node mounts at the same path."
        )


def require_listed_input(task: Task) -> None:
    """Raises if the input's size differs from the driver's listing.

    If the driver still sees the listed size, the dispatcher concludes that this node has a stale copy.
    """
    with wrap_file_errors(task.file):
        stat = task.file.place.stat()
    if stat and stat.size != task.file.stat.size:
        raise BadFileError(f"{task.file}: It changed after the job began. Run the job again.")


def find_obstacle(task: Task, job_id: str) -> Obstacle | None:
    """None if this machine can write the output and read the input as the driver listed it."""
    try:
        require_token(task, job_id)
    except OSError as error:
        return Obstacle(str(error), is_outage(error))
    try:
        probe = task.work / f"{job_id}-{secrets.token_hex(4)}"
        probe.write(b"trial")
        probe.delete()
    except OSError as error:
        return Obstacle(f"It cannot write in {task.work}: {error}", is_outage(error))
    try:
        with task.file.open_stream() as stream:
            stream.read(1)
        stat = task.file.place.stat()
    except Exception as error:  # the libraries' errors share no narrower class
        return Obstacle(f"It cannot read {task.file}: {error}", is_outage(error))
    if stat is None or stat.size != task.file.stat.size:
        return Obstacle(f"It finds a file of another size at {task.file}.")
    return None
