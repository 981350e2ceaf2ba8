"""The GPU path, as far as CPU sessions can stand in for it, and on a GPU where there is one."""

import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from manyviews import ManyviewsError, Scorer
from manyviews_score.format.passages import Sequences
from manyviews_score.runtime import devices
from manyviews_score.runtime.engine import Engine, open_session

no_gpu = pytest.mark.skipif(devices.gpu_present(), reason="needs a machine without a GPU")


@pytest.fixture
def sequences(scorer, posts):
    return scorer.tokenizer.encode(posts["text"], posts["context"]).passages


class Cramped(Engine):
    room = 100

    def _call(self, session, feed, outputs):
        if feed["input_ids"].size > self.room:
            raise RuntimeError(
                "BFCArena::AllocateRawInternal: Failed to allocate memory for requested buffer"
            )
        return super()._call(session, feed, outputs)


def test_out_of_memory_halves_the_budget_and_loses_no_row(scorer, sequences):
    engine = Cramped(scorer.bundle.graph("int8"), ["cpu"], 1)
    assert np.allclose(
        engine.probabilities(sequences)[0], scorer.engine.probabilities(sequences)[0], atol=1e-5
    )
    assert engine.token_budget <= engine.room
    engine.room = 3
    with pytest.raises(OSError, match="too little free memory"):
        engine.probabilities(sequences)[0]


def test_several_devices_share_the_batches_and_keep_the_order(scorer, sequences):
    calls = Counter()

    class Counting(Engine):
        def _call(self, session, feed, outputs):
            calls[id(session)] += 1
            return super()._call(session, feed, outputs)

    found = Counting(scorer.bundle.graph("int8"), ["cpu"] * 3, 1).probabilities(sequences)[0]
    assert np.allclose(found, scorer.engine.probabilities(sequences)[0], atol=1e-5)
    assert len(calls) == 3


@no_gpu
def test_cuda_never_falls_back(bundle):
    with pytest.raises(ManyviewsError, match="CUDA cannot run"):
        Scorer(bundle, device="cuda")
    with pytest.raises(ManyviewsError):
        open_session(bundle / "fp32/model.onnx", "cuda:0")


@no_gpu
def test_auto_stops_when_a_gpu_is_present_but_unusable(monkeypatch, cli):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "_nvidia_card_on_bus", lambda: True)
    monkeypatch.setattr(devices, "_installed", lambda name: True)
    with pytest.raises(ManyviewsError, match=r"(?s)has a GPU.*driver.*--device cpu"):
        devices.resolve_devices("auto")
    assert "both installed" in cli("doctor").out
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.resolve_devices("auto") == ["cpu"]


def test_device_lists(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 3)
    monkeypatch.setattr(devices, "cuda_problems", list)
    assert devices.resolve_devices("cuda") == ["cuda:0", "cuda:1", "cuda:2"]
    assert devices.resolve_devices("cuda:2,cuda:0") == ["cuda:2", "cuda:0"]
    with pytest.raises(ManyviewsError, match="no cuda:3"):
        devices.resolve_devices("cuda:3")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_memory_does_not_grow_with_new_shapes(bundle, device):
    def used():
        return (
            -devices.free_gpu_bytes(0)
            if device == "cuda"
            else int(Path("/proc/self/statm").read_text().split()[1]) * 4096
        )

    def run(rows, width):
        engine.probabilities(Sequences(np.full(rows * width, 9), np.full(rows, width)))

    engine = Scorer(bundle, device=device).engine
    run(500, 128)
    before = used()
    for shape in range(500):
        run(1 + shape % 7, 3 + shape % 125)
    assert used() - before < 32 * 2**20


@pytest.mark.gpu
def test_batches_in_flight_on_a_busy_gpu_do_not_disturb_each_other(bundle, sequences):
    busy = (
        "import torch\na = torch.ones(8192, 8192).cuda()\nprint(flush=True)\nwhile True: (a @ a).sum().item()"
    )
    engine = Scorer(bundle, device="cuda").engine
    with subprocess.Popen([sys.executable, "-c", busy], stdout=subprocess.PIPE) as rival:
        try:
            rival.stdout.readline()
            repeats = np.stack([engine.probabilities(sequences)[0] for _ in range(20)])
        finally:
            rival.kill()
    assert np.ptp(repeats, axis=0).max() == 0


@pytest.mark.parametrize(("capability", "refused"), [((7, 0), True), ((7, 5), False), ((9, 0), False)])
def test_a_gpu_too_old_for_this_cuda_is_named(monkeypatch, capability, refused):
    def ask(function, *arguments):
        if function == "cuDeviceGetAttribute":
            return capability[arguments[0] - 75]
        return {"cuDeviceGetCount": 1, "cuDriverGetVersion": 13_000, "cuDeviceGet": 0}[function]

    monkeypatch.setattr(devices, "_ask_driver", ask)
    assert any("cuda:0 is too old" in problem for problem in devices.cuda_problems()) == refused


@pytest.mark.parametrize("codes", [(46, 0), (0, 2)])
def test_a_failed_memory_query_is_an_error_and_not_an_empty_budget(monkeypatch, codes):
    runtime = SimpleNamespace(
        cudaSetDevice=lambda index: codes[0], cudaMemGetInfo=lambda free, total: codes[1]
    )
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda name: runtime)
    with pytest.raises(ManyviewsError, match=f"CUDA error {max(codes)}"):
        devices.free_gpu_bytes(0)
