"""The function that Ray runs. It is pickled by value, so a node without manyviews can report that."""

import sys
from collections.abc import Iterator
from typing import Any

import ray

from manyviews_score.jobs.cluster.calls import BundleRefs


def _work(bundle_refs: BundleRefs, request: bytes) -> Iterator[Any]:
    """Yields the node's identity and then the reply, since Ray's error for a lost worker omits the node."""
    yield ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()
    from manyviews_score.jobs.cluster.worker import serve

    yield serve(bundle_refs, *ray.cloudpickle.loads(request))


def remote_function(**options: Any) -> Any:
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    return ray.remote(**options)(_work)
