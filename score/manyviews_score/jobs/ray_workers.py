"""Scoring a job's windows on Ray Data: an actor per GPU or group of cores.

Ray schedules, retries and orders the work. Only text goes out and only scores come back; the job's own
process keeps the journal and writes the output, so workers need no access to either.
"""

import logging
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import polars as pl
import pyarrow as pa
import ray
import ray.data

from manyviews_score.errors import ManyviewsError
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.manifest import MANIFEST_FILE, REFERENCE_FILE, TOKENIZER_FILE
from manyviews_score.jobs.journal import Setup
from manyviews_score.jobs.workers import Scored, Task, setup_of
from manyviews_score.options import JobOptions, ScorerOptions
from manyviews_score.runtime.devices import CPU
from manyviews_score.runtime.precisions import candidates
from manyviews_score.runtime.scorer import Scorer
from manyviews_score.threads import usable_cores

_CORES_PER_ACTOR = 8
_WINDOWS_PER_ACTOR = 2
_PIECE_BYTES = 256 * 2**20

Shipment = dict[str, list[Any]]  # a bundle's files, as references to pieces in Ray's object store


def _ship(bundle: Bundle, options: ScorerOptions) -> Shipment:
    names = [MANIFEST_FILE, TOKENIZER_FILE, REFERENCE_FILE]
    for precision in candidates(bundle, options.device, options.precision):
        variant = bundle.manifest.precisions[precision]
        names += [variant.graph, *variant.weights]
    shipment: Shipment = {}
    for name in names:
        with bundle.file(name).open("rb") as file:
            shipment[name] = [ray.put(piece) for piece in iter(partial(file.read, _PIECE_BYTES), b"")]
    return shipment


def _pack(frame: pl.DataFrame) -> pa.Table:
    """A whole window as one row, which Ray then cannot split or merge."""
    return pa.table({"window": pa.array([frame.write_ipc(None).getvalue()], pa.large_binary())})


def _unpack(batch: pa.Table) -> pl.DataFrame:
    return pl.read_ipc(batch["window"][0].as_py())


class _Actor:
    def __init__(self, shipment: Shipment, options: ScorerOptions, cores: int) -> None:
        folder = tempfile.TemporaryDirectory(prefix="manyviews-", ignore_cleanup_errors=True)
        for name, pieces in shipment.items():
            path = Path(folder.name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(map(ray.get, pieces))
        self.scorer = Scorer(folder.name, cores=cores, **asdict(options))
        self.repeats = self.scorer.repeats()
        folder.cleanup()

    def __call__(self, batch: pa.Table) -> pa.Table:
        return _pack(self.scorer.score_window(_unpack(batch), self.repeats))


def _probe(shipment: Shipment, options: ScorerOptions, cores: int) -> Setup:
    return setup_of(_Actor(shipment, options, cores).scorer, "")


def _explained(error: BaseException) -> BaseException:
    """Ray wraps a worker's error in its own, several layers deep."""
    cause: BaseException | None = error
    while cause is not None and type(cause) is not ManyviewsError:
        cause = getattr(cause, "cause", None) or cause.__cause__
    return cause or error


class RayWorkers:
    def __init__(self, bundle: Bundle, options: JobOptions) -> None:
        if options.scorer.device not in ("auto", CPU, "cuda"):
            raise ManyviewsError("Ray assigns the GPUs: use --device auto, cpu or cuda.")
        self._owns_ray = not ray.is_initialized()
        if self._owns_ray:
            _start_ray(options.ray_address)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = 0 if options.scorer.device == CPU else int(sum(node.get("GPU", 0) for node in nodes))
        if options.scorer.device == "cuda" and not gpus:
            raise ManyviewsError("The Ray cluster has no GPU. To score on CPUs, pass --device cpu.")
        sizes = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]
        self._cores = min(_CORES_PER_ACTOR, *sizes)
        self._actors = gpus or sum(size // self._cores for size in sizes)
        self._resources = {"num_gpus": 1, "num_cpus": 0} if gpus else {"num_cpus": self._cores}
        self._columns, self._reads_context = options.columns, bundle.manifest.preprocessing.reads_context
        scorer = replace(options.scorer, device="cuda" if gpus else CPU)
        self._shipment = _ship(bundle, scorer)
        try:
            probe = ray.remote(_probe).options(**self._resources)
            self._setup = ray.get(probe.remote(self._shipment, scorer, self._cores))
        except ray.exceptions.RayError as error:
            raise _explained(error) from None
        self._scorer = replace(scorer, precision=self._setup.precision)

    def setup(self, job: str) -> Setup:
        device = f"{self._actors} Ray actor(s) on {self._scorer.device}"
        return self._setup.model_copy(update={"job": job, "device": device})

    def _scores(self, tasks: Sequence[Task]) -> Iterator[pl.DataFrame]:
        columns, reads_context = self._columns, self._reads_context
        shared = ray.put(list(tasks))

        def read(batch: pa.Table) -> Iterator[pa.Table]:
            task = ray.get(shared)[batch["item"][0].as_py()]
            for number, window in task.windows():
                if number not in task.saved:
                    yield _pack(task.posts(window, columns, reads_context))

        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        context.target_max_block_size = 1  # a block per window
        one_row = {"batch_size": 1, "batch_format": "pyarrow"}
        # Reading claims no CPU, because the actors hold them all.
        numbers = ray.data.from_items(list(range(len(tasks))), override_num_blocks=len(tasks))
        readers = ray.data.TaskPoolStrategy(size=self._actors)
        actors = ray.data.ActorPoolStrategy(
            size=self._actors,
            enable_true_multi_threading=True,
            max_concurrent_calls_per_actor=_WINDOWS_PER_ACTOR,
        )
        windows = numbers.map_batches(read, **one_row, num_cpus=0, compute=readers)
        start = {"fn_constructor_args": (self._shipment, self._scorer, self._cores), **self._resources}
        scored = windows.map_batches(_Actor, **one_row, **start, compute=actors)
        try:
            yield from map(_unpack, scored.iter_batches(**one_row))
        except Exception as error:
            raise _explained(error) from None

    def score(self, tasks: Sequence[Task], progress: Callable[[int], None]) -> Generator[Scored, None, None]:
        scores = self._scores(tasks)
        for task in tasks:
            for number, window in task.windows():
                # A missing column stops the job here, and not inside a worker.
                task.posts(window.slice(0, 0), self._columns, self._reads_context)
                found = None if number in task.saved else next(scores)
                progress(0 if found is None else len(found))
                yield Scored(task, number, window, found)

    def close(self) -> None:
        if self._owns_ray:
            ray.shutdown()


def _start_ray(address: str | None) -> None:
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address is None:
        # Even with usage reports off, this server would ask cloud metadata services where it runs.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init("local", include_dashboard=False, num_cpus=usable_cores(), **quiet)
        return
    try:
        ray.init(address, **quiet)
    except (ConnectionError, ValueError) as error:
        raise ManyviewsError(f"Cannot reach Ray at {address}: {error}") from error
