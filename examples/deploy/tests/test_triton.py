"""The Triton repository against Triton's schema and the graph. No server runs here."""

import json

import onnxruntime
import pytest
from runtimes import RUNTIMES, call, python

import manyviews

PARSE = """
import sys
from google.protobuf import json_format, text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

with open(sys.argv[1]) as file:
    config = text_format.Parse(file.read(), ModelConfig())
print(json_format.MessageToJson(config, preserving_proto_field_name=True))
"""
TYPES = {"TYPE_INT64": "tensor(int64)", "TYPE_FP32": "tensor(float)"}


def configured(tensors):
    """What Triton expects of the graph: a batch dimension, then the reshaped dimensions."""

    def dimensions(tensor):
        return tensor["reshape"].get("shape", []) if "reshape" in tensor else tensor["dims"]

    assert all(tensor["dims"] for tensor in tensors)
    return {t["name"]: (TYPES[t["data_type"]], [-1, *map(int, dimensions(t))]) for t in tensors}


def declared(tensors):
    return {t.name: (t.type, [size if isinstance(size, int) else -1 for size in t.shape]) for t in tensors}


@pytest.mark.parametrize("model", ["Logistic", "XGBoost", "Two questions"])
def test_the_repository_matches_its_config(runs, tmp_path, model):
    bundle = manyviews.export(runs(model), out=tmp_path, target="triton")
    (folder,) = tmp_path.iterdir()
    assert {path.name for path in folder.iterdir()} == {"1", "config.pbtxt"}

    parsed = call(python("triton"), "-c", PARSE, folder / "config.pbtxt")
    assert parsed.returncode == 0, parsed.stderr
    config = json.loads(parsed.stdout)
    assert (config["name"], config["backend"]) == (folder.name, "onnxruntime")
    assert config["max_batch_size"] > 0
    (cuda,) = config["optimization"]["execution_accelerators"]["gpu_execution_accelerator"]
    assert cuda == {"name": "cuda", "parameters": {"use_tf32": "0"}}

    # Given a folder, Triton's backend opens the model.onnx in it by path, which finds the weights beside it.
    graph = folder / "1" / config["default_model_filename"] / "model.onnx"
    assert graph == bundle.graph("fp32")
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    assert configured(config["input"]) == declared(session.get_inputs())
    assert configured(config["output"]).items() <= declared(session.get_outputs()).items()
    suffixes = ["_0", "_1"] if model == "Two questions" else [""]
    outputs = {name + suffix for name in ("probabilities", "probability", "label") for suffix in suffixes}
    assert set(configured(config["output"])) == {*outputs, "strangeness"}

    replayed = call(*RUNTIMES["onnxruntime"], folder / "1", "fp32")
    assert replayed.returncode == 0, replayed.stderr
