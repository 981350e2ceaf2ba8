"""The worker's side: it runs a call, and reports the result or the cause of its failure."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from manyviews_score.errors import LeaseLostError, ManyviewsError, log
from manyviews_score.format.bundle import Bundle
from manyviews_score.jobs.cluster.access import find_obstacle, require_listed_input, require_token
from manyviews_score.jobs.cluster.calls import BundleRefs, Call, JobSpec, Reply, UnfitNodeError
from manyviews_score.jobs.files import FileScorer, Outcome
from manyviews_score.options import JobOptions
from manyviews_score.runtime.devices import CPU

_HELD: dict[tuple[str, str], FileScorer] = {}  # by job and device: a process keeps its model between tasks


@contextmanager
def held_warnings() -> Iterator[list[str]]:
    """Collects the log's warnings, which are then not written."""
    messages: list[str] = []

    def hold(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            messages.append(record.getMessage())
        return record.levelno < logging.WARNING

    log.addFilter(hold)
    try:
        yield messages
    finally:
        log.removeFilter(hold)


def on_device(options: JobOptions, device: str) -> JobOptions:
    return replace(options, scorer=replace(options.scorer, device=device))


def _assigned_gpu() -> str:
    """The CUDA device of Ray's GPU. Ray gives its id in CUDA_VISIBLE_DEVICES; CUDA wants its position."""
    (assigned,) = map(str, ray.get_gpu_ids())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return f"cuda:{visible.split(',').index(assigned) if visible else assigned}"


def _load(bundle_refs: BundleRefs, job_spec: JobSpec, device: str) -> FileScorer:
    environment = dict(job_spec.s3_settings)
    if device == CPU:
        environment["POLARS_MAX_THREADS"] = "1"
    for name, value in environment.items():
        os.environ.setdefault(name, value)
    with tempfile.TemporaryDirectory(prefix="manyviews-", ignore_cleanup_errors=True) as folder:
        for name, pieces in bundle_refs.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(map(ray.get, pieces))
        return FileScorer(Bundle(folder), on_device(job_spec.options, device), 1 if device == CPU else None)


def _file_scorer(bundle_refs: BundleRefs, job_spec: JobSpec) -> FileScorer:
    try:
        device = CPU if job_spec.options.scorer.device == CPU else _assigned_gpu()
        if (job_spec.id, device) not in _HELD:
            while _HELD:
                _HELD.popitem()[1].close()
            _HELD[job_spec.id, device] = _load(bundle_refs, job_spec, device)
    except Exception as error:
        raise UnfitNodeError(str(error) or repr(error)) from error
    return _HELD[job_spec.id, device]


def _answer(files: FileScorer, call: Call, job_id: str) -> Any:
    if call.task is None:
        return files.setup
    require_token(call.task, job_id)
    require_listed_input(call.task)
    value = getattr(files, call.method)(call.task, *call.arguments)
    if isinstance(value, Outcome) and isinstance(value.result, Exception):
        raise value.result
    return value


def _for_driver(error: Exception) -> Exception:
    """An error that can be sent to the driver: pickling drops causes, and fails on some libraries' errors."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ImportError):
        cause = cause.__cause__
    if cause:  # some libraries are imported only for a format that needs them
        return UnfitNodeError(str(cause))
    if isinstance(error, ManyviewsError | LeaseLostError | UnfitNodeError):
        return error
    return OSError(str(error) if isinstance(error, OSError) else repr(error))


def serve(bundle_refs: BundleRefs, job_spec: JobSpec, call: Call) -> Reply:
    with held_warnings() as warnings:
        try:
            return Reply(_answer(_file_scorer(bundle_refs, job_spec), call, job_spec.id), warnings=warnings)
        except Exception as raised:
            error = _for_driver(raised)
    if call.task is None or isinstance(error, LeaseLostError | UnfitNodeError):
        return Reply(error=error, warnings=warnings)
    return Reply(error=error, obstacle=find_obstacle(call.task, job_spec.id), warnings=warnings)
