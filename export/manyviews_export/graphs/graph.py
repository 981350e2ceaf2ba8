"""Writing ONNX graphs whose large tensors live in one shared external-data file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from manyviews_score.arrays import Array, array_digest

OPSET = 17  # the oldest with LayerNormalization, so that the most runtimes load it
IR_VERSION = 8
CONTRIB = "com.microsoft"
WEIGHTS_FILE = "weights.bin"
_INLINE_BYTES = 1024
_ALIGNMENT = 4096  # lets runtimes map tensors instead of copying them

Value = str
Operand = Value | Array | float | None
Shape = Sequence[int | str]


class Weights:
    """Stores each distinct tensor once, named by its content."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._tensors: dict[str, onnx.TensorProto] = {}
        (folder / WEIGHTS_FILE).write_bytes(b"")

    def add(self, array: Array) -> onnx.TensorProto:
        name = f"w_{array_digest(array)}"
        if name not in self._tensors:
            small = array.nbytes <= _INLINE_BYTES
            self._tensors[name] = numpy_helper.from_array(array, name) if small else self._append(array, name)
        return self._tensors[name]

    def _append(self, array: Array, name: str) -> onnx.TensorProto:
        with (self.folder / WEIGHTS_FILE).open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = {"location": WEIGHTS_FILE, "offset": file.tell(), "length": array.nbytes}
            file.write(array.tobytes())
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_location=onnx.TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor


def _describe(name: str, dtype: type, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class Graph:
    def __init__(self, name: str, weights: Weights, suffix: str = "") -> None:
        """`suffix` ends the names of the graph and of its inputs and outputs, to tell questions apart."""
        self.name, self.weights, self._suffix = name + suffix, weights, suffix
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: dict[str, onnx.TensorProto] = {}
        self.inputs: dict[str, onnx.ValueInfoProto] = {}
        self.outputs: dict[str, onnx.ValueInfoProto] = {}

    def input(self, name: str, dtype: type, shape: Shape) -> Value:
        name += self._suffix
        self.inputs[name] = _describe(name, dtype, shape)
        return name

    def output(self, name: str, value: Value, dtype: type, shape: Shape) -> None:
        name += self._suffix
        self.nodes.append(helper.make_node("Identity", [value], [name], f"{self.name}/{name}"))
        self.outputs[name] = _describe(name, dtype, shape)

    def _name(self, operand: Operand) -> Value:
        if operand is None or isinstance(operand, str):
            return operand or ""
        dtype = np.float32 if isinstance(operand, int | float) else None
        tensor = self.weights.add(np.asarray(operand, dtype))
        self.tensors[tensor.name] = tensor
        return tensor.name

    def op(self, kind: str, *operands: Operand, domain: str | None = None, **attributes: Any) -> Value:
        """Add a node. Arrays become constants, and so do Python numbers, as float32."""
        name = f"{self.name}/{kind}_{len(self.nodes)}"
        inputs = [self._name(operand) for operand in operands]
        self.nodes.append(helper.make_node(kind, inputs, [f"{name}_0"], name, domain=domain, **attributes))
        return f"{name}_0"

    def cast(self, value: Value, dtype: type) -> Value:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, value: Value, *shape: int) -> Value:
        """0 copies a dimension and -1 infers one, so no graph needs shape arithmetic."""
        return self.op("Reshape", value, np.array(shape, np.int64))

    def sum(self, value: Value, axis: int, keep: bool = True) -> Value:
        return self.op("ReduceSum", value, np.array([axis], np.int64), keepdims=int(keep))

    def save(self, file_name: str) -> Path:
        inputs, outputs = list(self.inputs.values()), list(self.outputs.values())
        graph = helper.make_graph(self.nodes, self.name, inputs, outputs, list(self.tensors.values()))
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain == CONTRIB for node in self.nodes):
            opsets.append(helper.make_opsetid(CONTRIB, 1))
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        model.producer_name = "manyviews"
        path = self.weights.folder / file_name
        path.write_bytes(model.SerializeToString())
        return path


def compose(name: str, parts: Sequence[Graph], outputs: Sequence[str]) -> Graph:
    """One graph in which each part's inputs are the earlier parts' outputs of the same name."""
    whole = Graph(name, parts[0].weights)
    made: dict[str, onnx.ValueInfoProto] = {}
    for part in parts:
        whole.nodes += part.nodes
        whole.tensors |= part.tensors
        whole.inputs |= {name: given for name, given in part.inputs.items() if name not in made}
        made |= part.outputs
    whole.outputs = {name: made[name] for name in outputs if name in made}
    return whole
