"""Which nodes a job can use."""

import time
from collections import Counter
from collections.abc import Mapping

from manyviews_score.errors import log
from manyviews_score.jobs.cluster.calls import Node
from manyviews_score.jobs.cluster.connection import Connection

_STRIKES = 3
_PATIENCE_MINUTES = 30  # for an autoscaler to bring a node


class Nodes:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.barred: dict[Node, str] = {}  # with the reason
        self._strikes = Counter[Node]()
        self._empty_since: float | None = None

    def usable(self) -> set[Node]:
        return self._connection.nodes() - self.barred.keys()

    def bar(self, node: Node, reason: str) -> None:
        if node not in self.barred:
            self.barred[node] = reason
            log.warning("The Ray node %s gets no more tasks: %s", node.address, reason)
            self.require_one()

    def note_success(self, node: Node, failed_on: Mapping[Node, str]) -> None:
        """Records a successful call, and counts a strike against each other node on which it had failed."""
        self._empty_since = None
        self._strikes[node] = 0
        for other in failed_on.keys() - {node}:
            self._strikes[other] += 1
            if self._strikes[other] >= _STRIKES:
                self.bar(other, f"It failed {_STRIKES} tasks in a row that others did. {failed_on[other]}")

    def require_one(self) -> None:
        """Raises if all nodes are barred, or none has appeared in time. Ray itself would wait for ever."""
        unit = self._connection.unit
        if self.usable():
            self._empty_since = None
        elif self.barred:
            reasons = [f"- {node.address}: {why}".replace("\n", "\n  ") for node, why in self.barred.items()]
            raise OSError("\n".join(["No usable Ray node is left:", *reasons]))
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
            log.warning("Waiting for a Ray node with a %s", unit)
        elif time.monotonic() - self._empty_since >= 60 * _PATIENCE_MINUTES:
            raise OSError(f"Ray has had no node with a {unit} for {_PATIENCE_MINUTES} minutes.")
