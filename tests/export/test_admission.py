"""Which graphs get into a bundle, and what they are made of."""

from functools import partial

import numpy as np
import onnx
import pytest
import torch

import manyviews
from manyviews import ManyviewsError
from manyviews_export import exporting
from manyviews_export.graphs import kernels
from manyviews_export.graphs.variants import write_variant
from manyviews_export.parity import breaches
from manyviews_export.precisions import int8
from manyviews_export.precisions.rounding import quantise_weights
from manyviews_export.samples import range_sample
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.manifest import Errors
from manyviews_score.runtime.devices import cuda_problems
from manyviews_score.runtime.engine import Engine
from manyviews_train.encoding.activations import Activations, observe


def operators(path):
    return [(node.domain, node.op_type) for node in onnx.load(path, load_external_data=False).graph.node]


@pytest.mark.slow
def test_a_failing_precision_is_left_out_with_the_reason(run, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "HEADROOM", 0.01)
    bundle = manyviews.export(run, out=tmp_path / "bundle")
    assert "error" in bundle.manifest.left_out["int8"]
    assert not (bundle.folder / "int8").exists()
    with pytest.raises(ManyviewsError, match="no int8 graph: mean error"):
        manyviews.Scorer(bundle.folder, device="cpu", precision="int8")


def test_a_failing_fp32_graph_fails_the_export(run, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels.Portable, "gelu", lambda self, states: states)
    with pytest.raises(ManyviewsError, match="fp32 graph does not match"):
        manyviews.export(run, out=tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


def test_fp16_is_unchecked_exactly_where_it_cannot_run(bundle):
    assert (Bundle(bundle).manifest.precisions["fp16"].errors is None) == bool(cuda_problems())


def test_the_portable_graph_is_standard_and_weights_are_stored_once(bundle):
    onnx.checker.check_model(bundle / "fp32/model.onnx", full_check=True)
    assert {domain for domain, _ in operators(bundle / "fp32/model.onnx")} == {""}
    assert (
        sum(path.stat().st_size for path in bundle.glob("fp32/*.onnx"))
        < (bundle / "fp32/weights.bin").stat().st_size / 2
    )


def test_the_cuda_graph_is_fused_and_has_no_shape_arithmetic(bundle):
    kinds = [kind for _, kind in operators(bundle / "fp16/model.onnx")]
    assert [kinds.count(kind) for kind in ("MultiHeadAttention", "BiasGelu", "SkipLayerNormalization")] == [
        2,
        2,
        4,
    ]
    assert not {"Shape", "Erf", "Slice"} & set(kinds)
    nodes = onnx.load(bundle / "fp16/model.onnx", load_external_data=False).graph.node
    transposing = [node.name.split("/")[0] for node in nodes if node.op_type == "Transpose"]
    assert transposing == ["familiarity"]  # its lookup of the tokens' traits
    assert kinds.count("Softmax") == 1


@pytest.mark.parametrize("rows", [1, 7, 64, 300])
@pytest.mark.parametrize("spread", [0, 1e-4, 1, 1e3])
def test_int8_weights_cannot_saturate_a_cpu_without_vnni(rows, spread):
    random = np.random.default_rng(0)
    weights, mixing = random.normal(0.5, 1, (rows, 500)), random.normal(0, spread, (3, rows))
    values, scale = quantise_weights(weights, mixing.T @ mixing)
    padded = np.pad(values.astype(np.int64), [(0, rows % 2), (0, 0)])
    assert 255 * np.abs(padded[::2] + padded[1::2]).max() < 2**15
    assert np.abs((values * scale - weights) / scale).mean() < 0.5


def test_rounding_errors_cancel_on_new_inputs_like_the_sample():
    random = np.random.default_rng(0)
    weights, mixing = random.normal(size=(300, 40)), random.normal(size=(60, 300))
    sample, new = random.normal(size=(2, 1000, 60)) @ mixing
    values, scale = quantise_weights(weights, np.cov(sample.T))
    nearest = np.rint(weights / scale)
    assert (new @ (values * scale - weights)).std() < 0.5 * (new @ (nearest * scale - weights)).std()


@pytest.mark.parametrize("mean", [0, 30, 1000])
def test_a_large_mean_does_not_spoil_the_observed_covariance(mean):
    tokens, seen = np.random.default_rng(0).normal(mean, 1, (4000, 8)).astype(np.float32), Activations(8)
    for batch in torch.from_numpy(tokens).split(500):
        seen.add(batch)
    assert np.allclose(seen.covariance, np.cov(tokens.T), atol=2e-3)


def test_int8_that_fails_is_tried_again_with_less_of_it(run, bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "_FINEST_STEP", 100.0)
    cautious = manyviews.export(run, out=tmp_path / "bundle").folder
    product = ("com.microsoft", "MatMulIntegerToFloat")
    assert [operators(each / "int8/model.onnx").count(product) for each in (bundle, cautious)] == [14, 10]


def test_int8_features_have_no_error_that_all_posts_share(run, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "_FINEST_STEP", 0.3)
    model, posts = run.models()[0], run.posts()
    setting = model.network.setting
    seen = observe(
        model.network.encoders[0].load(2), range_sample(posts.head(180), setting.tokenizer, 0), setting
    )
    variant = write_variant(tmp_path / "int8", [model], [partial(int8.Int8, observed=seen)], None)
    new = posts.tail(180)
    engine = Engine(tmp_path / variant.encoders[0], ["cpu"], seen.pad_id)
    found = engine.run(setting.tokenizer.encode(new["text"], new["context"]).passages, ["features_0"])[0]
    errors = found - model.network.passage_features(new)[1]
    assert np.abs(errors.mean(axis=0)).mean() < 0.25 * errors.std(axis=0).mean()


@pytest.mark.parametrize(
    "breach",
    [{"mean_error": 0.011}, {"worst_error": 0.061}, {"equal_labels": 0.979}, {"batch_error": 0.0051}],
)
def test_each_int8_limit_binds(breach):
    at_the_limits = Errors(posts=400, mean_error=0.01, worst_error=0.06, equal_labels=0.98, batch_error=0.005)
    assert breaches(at_the_limits, "int8") is None
    assert breaches(at_the_limits.model_copy(update=breach), "int8")


def test_fp16s_range_is_checked_whatever_was_written_before(run, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_FP16_SAFE_PEAK", 0.01)
    with pytest.raises(exporting.LeftOutError, match="activations reach"):
        exporting.Exporter(run, [0], tmp_path).fp16()
