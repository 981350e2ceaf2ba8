"""Runs calls with retries, and attributes each failure to the node, the file or the job."""

from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from manyviews_score.errors import BadFileError, LeaseLostError, ManyviewsError, log
from manyviews_score.jobs.cluster.access import find_obstacle
from manyviews_score.jobs.cluster.calls import Call, Node, Reply, UnfitNodeError, WorkerLostError
from manyviews_score.jobs.cluster.connection import Connection
from manyviews_score.jobs.cluster.nodes import Nodes

ATTEMPTS = 3
_MOST_SUBMITTED = 2000  # an autoscaler sizes the cluster by these


@dataclass
class Step:
    """A call and the history of its attempts."""

    call: Call
    number: int = 0  # of its task
    failures: int = 0
    failed_on: dict[Node, str] = field(default_factory=dict)
    reported_bad_by: set[Node] = field(default_factory=set)


class Dispatcher:
    def __init__(self, connection: Connection, check_on_driver: Callable[[], str | None]) -> None:
        """`check_on_driver` returns the error that the options give on the driver's machine, if any."""
        self._connection, self._check_on_driver = connection, check_on_driver
        self._nodes = Nodes(connection)
        self._warned: set[str] = set()

    def run(self, waiting: deque[Step]) -> Generator[tuple[Step, Reply], None, None]:
        """Each step with its last reply. The caller may add steps meanwhile.

        A reply's error is a BadFileError or a WorkerLostError. Any other ends the job, and is raised.
        """
        running: dict[Any, Step] = {}
        try:
            while waiting or running:
                while waiting and len(running) < max(_MOST_SUBMITTED, 2 * self._connection.slots):
                    step = waiting.popleft()
                    running[self._submit(step)] = step
                while (ended := self._connection.wait()) is None:
                    self._nodes.require_one()
                ticket, node, reply = ended
                step = running.pop(ticket)
                self._relay_warnings(reply)
                if self._is_settled(step, node, reply):
                    yield step, reply
                else:
                    waiting.appendleft(step)
        finally:
            self._connection.cancel()

    def _submit(self, step: Step) -> Any:
        barred = set(self._nodes.barred)
        if step.reported_bad_by and self._nodes.usable() - step.reported_bad_by:
            barred |= step.reported_bad_by  # the confirmation must come from another node
        return self._connection.submit(step.call, barred, set(step.failed_on))

    def _relay_warnings(self, reply: Reply) -> None:
        for message in reply.warnings:
            if message not in self._warned:
                self._warned.add(message)
                log.warning("%s", message)

    def _is_settled(self, step: Step, node: Node | None, reply: Reply) -> bool:
        """False if the step is to be tried again. The node is unknown if its worker was lost at once."""
        error = reply.error
        if error is None:
            assert node is not None
            self._nodes.note_success(node, step.failed_on)
            return True
        if isinstance(error, LeaseLostError | ManyviewsError) and not isinstance(error, BadFileError):
            raise error
        if node:
            if self._is_node_fault(step, node, reply):
                return False
            step.failed_on[node] = str(error)
        if isinstance(error, BadFileError):
            return self._is_confirmed_bad(step, node)
        return not self._try_again(step, error)

    def _is_node_fault(self, step: Step, node: Node, reply: Reply) -> bool:
        """Whether the node is at fault, in which case the failure does not count against the step.

        A fault that the driver can reproduce is not the node's. A node at fault is barred, but it gets a
        second try if its obstacle may be transient.
        """
        if node in self._nodes.barred:  # it still runs calls that were queued before it was barred
            return True
        if isinstance(reply.error, UnfitNodeError):
            if step.call.method == "setup" and str(reply.error) == self._check_on_driver():
                raise ManyviewsError(str(reply.error))
            self._nodes.bar(node, str(reply.error))
            return True
        task, obstacle = step.call.task, reply.obstacle
        if task is None or obstacle is None or find_obstacle(task, self._connection.job_spec.id):
            return False
        if obstacle.is_transient and node not in step.failed_on:  # an outage may have just ended
            step.failed_on[node] = obstacle.reason
        else:
            self._nodes.bar(node, obstacle.reason)
        return True

    def _is_confirmed_bad(self, step: Step, node: Node | None) -> bool:
        """Whether a second node has found the file bad, or there is no other node to ask.

        One report is not enough, since a node's fault, such as an old library, can look like a file's.
        """
        assert node is not None
        step.reported_bad_by.add(node)
        return len(step.reported_bad_by) > 1 or not self._nodes.usable() - step.reported_bad_by

    def _try_again(self, step: Step, error: Exception) -> bool:
        """Counts a failure. After the last attempt it raises, unless a file's worker was lost."""
        step.failures += 1
        subject = step.call.task.file if step.call.task else "Loading the model"
        message = str(error) if str(error).startswith(f"{subject}: ") else f"{subject}: {error}"
        if step.failures < ATTEMPTS:
            log.warning("%s. Trying again", message.removesuffix("."))
            return True
        if isinstance(error, WorkerLostError) and step.call.task:
            return False
        raise OSError(message)
