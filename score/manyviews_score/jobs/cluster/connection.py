"""The driver's calls to Ray. A task takes one core or one GPU, so nodes of any size fill up."""

import logging
import os
import secrets
from collections.abc import Collection
from functools import partial
from typing import Any
from unittest import mock

import ray

from manyviews_score.errors import ManyviewsError
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.manifest import MANIFEST_FILE, REFERENCE_FILE, TOKENIZER_FILE
from manyviews_score.io.storage.s3 import S3_SETTINGS
from manyviews_score.jobs.cluster.calls import (
    BundleRefs,
    Call,
    JobSpec,
    Node,
    Reply,
    UnfitNodeError,
    WorkerLostError,
)
from manyviews_score.jobs.cluster.entry import remote_function
from manyviews_score.jobs.cluster.worker import on_device
from manyviews_score.options import JobOptions
from manyviews_score.runtime.devices import CPU
from manyviews_score.runtime.precisions import precisions_to_try
from manyviews_score.threads import usable_cores

_PIECE_BYTES = 256 * 2**20
_POLL_SECONDS, _CANCEL_SECONDS = 1, 5
_NEEDS: dict[str, dict[str, Any]] = {
    "CPU": {"num_cpus": 1},
    # CUDA reads CUDA_VISIBLE_DEVICES once per process, so a reused worker would keep its first GPU.
    # Ray is told to leave that variable alone, and the worker chooses the GPU that it was assigned.
    "GPU": {
        "num_cpus": 0,
        "num_gpus": 1,
        "runtime_env": {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}},
    },
}


def _start_ray(address: str | None) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address is None:
        # Even with usage reports off, Ray's API server would ask cloud metadata services where it runs.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init("local", include_dashboard=False, num_cpus=usable_cores(), **quiet)
        return
    try:
        ray.init(address, **quiet)
    except (ConnectionError, ValueError) as error:
        raise ManyviewsError(f"Cannot reach Ray at {address}: {error}") from error


def _put_bundle(bundle: Bundle, options: JobOptions) -> BundleRefs:
    """Puts the bundle files that workers need into Ray's object store, in pieces."""
    names = [MANIFEST_FILE, TOKENIZER_FILE, REFERENCE_FILE]
    for precision in precisions_to_try(bundle, options.scorer.device, options.scorer.precision):
        variant = bundle.manifest.precisions[precision]
        names += [variant.graph, *variant.weights]
    bundle_refs = {}
    for name in names:
        with bundle.file(name).open("rb") as file:
            bundle_refs[name] = [ray.put(piece) for piece in iter(partial(file.read, _PIECE_BYTES), b"")]
    return bundle_refs


def _all_but(nodes: Collection[Node]) -> dict[str, str]:
    """A Ray label selector that excludes these nodes."""
    ids = ",".join(sorted(node.id for node in nodes))
    return {"ray.io/node-id": f"!in({ids})"} if nodes else {}


class Connection:
    def __init__(self, bundle: Bundle, options: JobOptions) -> None:
        if (device := options.scorer.device) not in ("auto", CPU, "cuda"):
            raise ManyviewsError("Ray assigns the GPUs: use --device auto, cpu or cuda.")
        address = options.ray_address or os.environ.get("RAY_ADDRESS")
        self._streams: dict[Any, Any] = {}  # what each unfinished call yields, by its ticket
        self._owns_ray = not ray.is_initialized()
        if self._owns_ray:
            _start_ray(address)
        try:
            resources = ray.cluster_resources()
            on_gpu = device == "cuda" or (device == "auto" and "GPU" in resources)
            self.unit = "GPU" if on_gpu else "CPU"
            self.slots = int(resources.get(self.unit, 0))
            if not self.slots and not address:
                raise ManyviewsError("Ray finds no GPU. To score on CPUs, pass --device cpu.")
            options = on_device(options, "cuda" if on_gpu else CPU)
            self._bundle_refs = ray.put(_put_bundle(bundle, options))
        except BaseException:
            self.close()
            raise
        s3_settings = {name: os.environ[name] for name in S3_SETTINGS if name in os.environ}
        self.job_spec = JobSpec(secrets.token_hex(8), options, s3_settings)
        self._remote = remote_function(**_NEEDS[self.unit], max_calls=0, max_retries=0)

    def nodes(self) -> set[Node]:
        """The live nodes that have the resource which tasks need."""
        return {
            Node(node["NodeID"], node["NodeManagerAddress"])
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get(self.unit, 0) >= 1
        }

    def submit(self, call: Call, barred: set[Node], avoided: set[Node]) -> Any:
        """Submits a call, and returns the ticket by which `wait` identifies it.

        The call never runs on a barred node, and runs on an avoided one only if there is no other.
        """
        placement: dict[str, Any] = {"label_selector": _all_but(barred | avoided)}
        if avoided:
            placement["fallback_strategy"] = [{"label_selector": _all_but(barred)}]
        request = ray.cloudpickle.dumps((self.job_spec, call))
        stream = self._remote.options(**placement).remote(self._bundle_refs, request)
        ticket = stream.completed()
        self._streams[ticket] = stream
        return ticket

    def wait(self) -> tuple[Any, Node | None, Reply] | None:
        """The ticket, node and reply of a call that has ended, or None after a moment."""
        ended, _ = ray.wait(list(self._streams), timeout=_POLL_SECONDS)
        if not ended:
            return None
        ticket, node = ended[0], None
        stream = self._streams.pop(ticket)
        try:
            node = Node(*ray.get(next(stream)))
            reply = ray.get(next(stream))
        except ray.exceptions.RayTaskError as error:  # the worker did not get as far as our code
            reply = Reply(error=UnfitNodeError(f"It cannot run manyviews: {error.cause!r}"))
        except ray.exceptions.RayError as error:
            reply = Reply(error=WorkerLostError(f"A Ray worker was lost ({type(error).__name__})"))
        return ticket, node, reply

    def cancel(self) -> None:
        """Ends the unfinished calls, and waits for that, so that none writes after the job."""
        streams, self._streams = self._streams, {}
        for stream in reversed(streams.values()):  # newest first, or queued calls would start in freed slots
            ray.cancel(stream, force=True)
        if streams:
            ray.wait(list(streams), num_returns=len(streams), timeout=_CANCEL_SECONDS)

    def close(self) -> None:
        self.cancel()
        if self._owns_ray:
            ray.shutdown()
