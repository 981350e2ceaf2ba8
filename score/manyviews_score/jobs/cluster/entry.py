"""The function that Ray runs. It travels as code, so a node that lacks manyviews can still say so."""

import sys
from collections.abc import Iterator
from typing import Any

import ray

from manyviews_score.jobs.cluster.calls import Shipment


def _work(shipment: Shipment, request: bytes) -> Iterator[Any]:
    """Names its node first, because Ray's error for a lost worker does not."""
    yield ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()
    from manyviews_score.jobs.cluster.worker import serve

    yield serve(shipment, *ray.cloudpickle.loads(request))


def remote_function(**options: Any) -> Any:
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    return ray.remote(**options)(_work)
