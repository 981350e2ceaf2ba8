"""A Triton Inference Server model whose only version is a whole bundle."""

from collections.abc import Iterator
from pathlib import Path

from manyviews_score.format.manifest import Manifest
from manyviews_score.format.naming import numbered

MODEL_NAME, VERSION = "manyviews", "1"
BUNDLE_FOLDER = f"{MODEL_NAME}/{VERSION}"
CONFIG_FILE = "config.pbtxt"
_MAX_BATCH = 256
_SCALAR = "dims: [ 1 ] reshape { shape: [ ] }"


def _outputs(manifest: Manifest) -> Iterator[tuple[str, str]]:
    if manifest.strangeness_limit is not None:
        yield "strangeness", f"data_type: TYPE_FP32 {_SCALAR}"
    for suffix, question in zip(numbered("", len(manifest.questions)), manifest.questions, strict=True):
        perspectives, labels = question.shape
        yield f"probabilities{suffix}", f"data_type: TYPE_FP32 dims: [ {perspectives}, {labels} ]"
        yield f"probability{suffix}", f"data_type: TYPE_FP32 dims: [ {labels} ]"
        yield f"label{suffix}", f"data_type: TYPE_INT64 {_SCALAR}"


def write_config(model_folder: Path, manifest: Manifest) -> None:
    """Serve the standard-operator graph, which runs on Triton's CPU and GPU instances alike."""
    # Triton takes a model of several files as a folder that holds model.onnx.
    graph_folder = Path(manifest.precisions["fp32"].graph).parent.name
    outputs = ",\n".join(f'  {{ name: "{name}" {tensor} }}' for name, tensor in _outputs(manifest))
    (model_folder / CONFIG_FILE).write_text(
        f"""name: "{MODEL_NAME}"
backend: "onnxruntime"
default_model_filename: "{graph_folder}"
max_batch_size: {_MAX_BATCH}
input [
  {{ name: "input_ids" data_type: TYPE_INT64 dims: [ -1 ] }},
  {{ name: "attention_mask" data_type: TYPE_INT64 dims: [ -1 ] }}
]
output [
{outputs}
]
dynamic_batching {{ }}
optimization {{ execution_accelerators {{ gpu_execution_accelerator [
  {{ name: "cuda" parameters {{ key: "use_tf32" value: "0" }} }}
] }} }}
""",
        encoding="utf-8",
    )
