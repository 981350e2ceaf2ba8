"""Runs one ONNX graph over token sequences, on CPU cores or GPUs."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import onnxruntime

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, log
from manyviews_score.format.passages import Sequences
from manyviews_score.runtime.batches import plan_batches
from manyviews_score.runtime.devices import CPU, CUDA_PROVIDER, free_gpu_bytes
from manyviews_score.threads import usable_cores

CPU_TOKEN_BUDGET = 384
_LEAST_FLOPS_PER_CALL, _MOST_CPU_TOKENS = 30_000_000, 32_768
GPU_TOKEN_BUDGET = 65_536
BATCHES_IN_FLIGHT_PER_GPU = 3
_GPU_BYTES_PER_TOKEN = 128 * 1024  # generous for a large encoder in fp32
_PADDED_LENGTH_STEP = 8
_MOST_THREADS_PER_BATCH = 8
_MOST_BYTES_LOADED_TWICE = 2**30
_OUT_OF_MEMORY = re.compile(r"out of memory|failed to allocate|alloc_failed|bad_alloc", re.IGNORECASE)
_LOG_ERRORS, _LOG_FATAL_ONLY = 3, 4
# The attention kernels to allow: flash, memory-efficient and unfused. cuDNN's is left out, because it builds
# and keeps a plan per shape and thread, which costs far more than it saves.
_SDPA_KERNELS = str(1 | 2 | 16)


def open_session(graph: Path, device: str, threads: int = 1) -> onnxruntime.InferenceSession:
    """A session that runs every node on the device, or an error."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads sleep between calls
    options.enable_mem_pattern = False  # it would keep a plan for every shape
    options.log_severity_level = _LOG_FATAL_ONLY
    provider, settings = "CPUExecutionProvider", {}
    if device != CPU:
        provider = CUDA_PROVIDER
        onnxruntime.set_default_logger_severity(_LOG_ERRORS)  # it warns of plugins that we do not use
        settings = {"device_id": device.removeprefix("cuda:"), "use_tf32": "0", "sdpa_kernel": _SDPA_KERNELS}
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    # On a CPU the fused kernel is several times slower than Add and LayerNormalization.
    unfused = ["SkipLayerNormFusion"] if device == CPU else []
    try:
        session = onnxruntime.InferenceSession(
            graph, options, providers=[(provider, settings)], enable_fallback=0, disabled_optimizers=unfused
        )
    except Exception as error:  # onnxruntime's exceptions share no base class
        raise ManyviewsError(f"{graph} cannot be loaded on {device}: {error}") from error
    if session.get_providers()[0] != provider:
        raise ManyviewsError(f"onnxruntime could not start {provider}. Run `manyviews doctor`.")
    return session


def cpu_token_budget(flops_per_token: int) -> int:
    """Tokens per batch: few enough to stay in the core's cache, but enough to outweigh a call's overhead."""
    return min(max(CPU_TOKEN_BUDGET, _LEAST_FLOPS_PER_CALL // flops_per_token), _MOST_CPU_TOKENS)


class Engine:
    """A lane is one batch in flight: one per CPU core, a few per GPU. Safe to call from many threads."""

    def __init__(
        self,
        graph: Path,
        devices: Sequence[str],
        pad_id: int,
        cores: int | None = None,
        cpu_tokens: int = CPU_TOKEN_BUDGET,
    ) -> None:
        self.pad_id = pad_id
        self.sessions = [open_session(graph, device) for device in devices]
        self._masked = "attention_mask" in {given.name for given in self.sessions[0].get_inputs()}
        self.outputs = {output.name: output.shape[1:] for output in self.sessions[0].get_outputs()}
        if devices[0] == CPU:
            # Without padding, a row's arithmetic is the same in any batch, so int8 rounds it the same.
            self.token_budget, self.length_step = cpu_tokens, 1
            lanes_each = cores or usable_cores()
        else:
            lanes_each = BATCHES_IN_FLIGHT_PER_GPU
            free = min(free_gpu_bytes(int(device.removeprefix("cuda:"))) for device in devices)
            self.token_budget = min(GPU_TOKEN_BUDGET, free // (lanes_each * _GPU_BYTES_PER_TOKEN))
            self.length_step = _PADDED_LENGTH_STEP if self._masked else 1
        self._idle: SimpleQueue[onnxruntime.InferenceSession] = SimpleQueue()
        for session in self.sessions * lanes_each:
            self._idle.put(session)
        self._lane_count = lanes_each * len(devices)
        self._lanes = ThreadPoolExecutor(self._lane_count, thread_name_prefix="infer")
        self._spread: onnxruntime.InferenceSession | None = None

    def spread_lone_batches(self, graph: Path) -> None:
        """Let a batch that finds the CPU's lanes idle use several cores, through a second session."""
        size = sum(file.stat().st_size for file in graph.parent.iterdir())
        is_heavy_model = self.token_budget <= CPU_TOKEN_BUDGET  # only a light one gets a larger budget
        if self._lane_count > 1 and is_heavy_model and size <= _MOST_BYTES_LOADED_TWICE:
            self._spread = open_session(graph, CPU, min(self._lane_count, _MOST_THREADS_PER_BATCH))

    def probabilities(self, sequences: Sequences) -> list[Array]:
        """For each of the graph's questions."""
        return self.run(sequences, [name for name in self.outputs if name.startswith("probabilities")])

    def run(self, sequences: Sequences, outputs: list[str]) -> list[Array]:
        """Outputs of the graph for every row, in order, as float32. Rows without tokens get NaN."""
        results = [np.full((len(sequences), *self.outputs[name]), np.nan, np.float32) for name in outputs]
        batches = list(plan_batches(sequences.lengths, self.token_budget, self.length_step))

        def fill(batch: tuple[Array, int]) -> None:
            rows, width = batch
            lane = self._idle.get()
            alone = len(batches) == 1 and self._idle.qsize() == self._lane_count - 1
            session = self._spread if alone and self._spread else lane
            try:
                found = self._infer(session, *sequences.padded(rows, width, self.pad_id), outputs)
            finally:
                self._idle.put(lane)
            for result, part in zip(results, found, strict=True):
                result[rows] = part

        list(map(fill, batches) if len(batches) == 1 else self._lanes.map(fill, batches))
        return results

    def _infer(
        self, session: onnxruntime.InferenceSession, ids: Array, mask: Array, outputs: list[str]
    ) -> list[Array]:
        """Runs a batch. If it is over the budget or runs out of memory, its halves are run instead."""
        if ids.size <= self.token_budget or len(ids) == 1:
            feed = {"input_ids": ids, "attention_mask": mask} if self._masked else {"input_ids": ids}
            try:
                return self._call(session, feed, outputs)
            except Exception as error:
                if not _OUT_OF_MEMORY.search(str(error)):
                    raise
                if len(ids) == 1:
                    raise OSError(f"The device has too little free memory for one post: {error}") from error
                self.token_budget = min(self.token_budget, ids.size // 2)
                log.warning("Out of device memory; going on with %d tokens per batch", self.token_budget)
        halves = zip(np.array_split(ids, 2), np.array_split(mask, 2), strict=True)
        parts = [self._infer(session, *half, outputs) for half in halves]
        return [np.concatenate(pair) for pair in zip(*parts, strict=True)]

    def _call(
        self, session: onnxruntime.InferenceSession, feed: dict[str, Array], outputs: list[str]
    ) -> list[Array]:
        # Not IO binding: its inputs must be synchronised first, which would stall every lane on the device.
        return session.run(outputs, feed)

    def close(self) -> None:
        """Drop the batches that have not started."""
        self._lanes.shutdown(cancel_futures=True)
