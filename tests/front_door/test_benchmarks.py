"""The benchmarks run at a tiny size, so that they are known to work before they meet real hardware."""

import pytest
from tiny import make_corpora

from benchmarks import gpu
from benchmarks.inputs import recombined


@pytest.mark.slow
def test_the_gpu_benchmark_rehearses_on_the_cpu(encoder, tmp_path, capsys):
    options = f"--corpora {make_corpora(tmp_path)} --work {tmp_path}/work --device cpu --posts 500"
    options += "".join(f" --{role}encoder {encoder}" for role in ("", "default-", "fast-", "teacher-"))
    gpu.main(f"{options} --peer-posts 100 --peers torch-sdpa plain-onnxruntime".split())
    lines = capsys.readouterr().out.splitlines()
    peers = [line.split() for line in lines if line.startswith(("torch-sdpa", "plain-onnxruntime"))]
    assert len(peers) == 2
    assert all(float(cells[-2]) < 1e-3 for cells in peers), "the peers must do the same job"
    assert sum(line.startswith("manyviews ") for line in lines) == 6


def test_inputs_are_seeded_and_distinct(posts):
    rows = recombined(posts, 5000)
    assert rows["text"].n_unique() == 5000
    assert rows.equals(recombined(posts, 5000))
