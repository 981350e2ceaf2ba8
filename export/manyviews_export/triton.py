"""A Triton Inference Server model whose only version is a whole bundle."""

from pathlib import Path

from manyviews_score.format.manifest import Manifest

MODEL_NAME, VERSION = "manyviews", "1"
BUNDLE_FOLDER = f"{MODEL_NAME}/{VERSION}"
CONFIG_FILE = "config.pbtxt"
_MAX_BATCH = 256


def write_config(model_folder: Path, manifest: Manifest) -> None:
    """Serve the standard-operator graph, which runs on Triton's CPU and GPU instances alike."""
    perspectives, labels = len(manifest.perspectives), len(manifest.labels)
    # Triton takes a model of several files as a folder that holds model.onnx.
    graph_folder = Path(manifest.precisions["fp32"].graph).parent.name
    strangeness = ""
    if manifest.strangeness_limit is not None:
        strangeness = '\n  { name: "strangeness" data_type: TYPE_FP32 dims: [ 1 ] reshape { shape: [ ] } },'
    (model_folder / CONFIG_FILE).write_text(
        f"""name: "{MODEL_NAME}"
backend: "onnxruntime"
default_model_filename: "{graph_folder}"
max_batch_size: {_MAX_BATCH}
input [
  {{ name: "input_ids" data_type: TYPE_INT64 dims: [ -1 ] }},
  {{ name: "attention_mask" data_type: TYPE_INT64 dims: [ -1 ] }}
]
output [{strangeness}
  {{ name: "probabilities" data_type: TYPE_FP32 dims: [ {perspectives}, {labels} ] }},
  {{ name: "probability" data_type: TYPE_FP32 dims: [ {labels} ] }},
  {{ name: "label" data_type: TYPE_INT64 dims: [ 1 ] reshape {{ shape: [ ] }} }}
]
dynamic_batching {{ }}
optimization {{ execution_accelerators {{ gpu_execution_accelerator [
  {{ name: "cuda" parameters {{ key: "use_tf32" value: "0" }} }}
] }} }}
""",
        encoding="utf-8",
    )
