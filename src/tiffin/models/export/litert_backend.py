"""The LiteRT (TensorFlow Lite) format, for Android and iOS. See `Backend` for the functions."""

import io
import json
from collections.abc import Collection, Mapping
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import litert_torch
import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import Quantizer
from ai_edge_quantizer.qtyping import TFLOperationName
from numpy.typing import NDArray
from torch import nn

from tiffin.errors import TiffinError
from tiffin.models.export.backend import INPUT_NAME, Runner, suppress_converter_output
from tiffin.models.export.quantizer import (
    Operator,
    QuantizationPlan,
    compute_weight_key,
    estimate_range,
    find_integer_operators,
    is_fp16_representable,
)
from tiffin.models.export.resize import ResizeSpec, build_resize_graph
from tiffin.models.export.rounding import INT8_MAX, QuantizedWeights
from tiffin.photos.transforms import Pixels

FILE_NAME = "model.tflite"
RUNTIME_NAME = "LiteRT"
MAX_INTEGER_WEIGHT = INT8_MAX
# The permutation from PyTorch's weight layout.
_WEIGHT_AXES = {"CONV_2D": (0, 2, 3, 1), "DEPTHWISE_CONV_2D": (1, 2, 3, 0), "FULLY_CONNECTED": (0, 1)}
_OPERATOR_KINDS = {"ADD": "add", "PAD": "passthrough", "PADV2": "passthrough", "MAX_POOL_2D": "passthrough"}
_BUILTIN_BY_ONNX_NAME = {
    "Min": "MINIMUM",
    "Max": "MAXIMUM",
    "MatMul": "BATCH_MATMUL",
    "ReduceSum": "SUM",
    "ReduceMax": "REDUCE_MAX",
}
_OPTIONS_BY_BUILTIN = {
    "SUM": "ReducerOptions",
    "REDUCE_MAX": "ReducerOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "CUMSUM": "CumsumOptions",
    "ADD": "AddOptions",
    "SUB": "SubOptions",
    "MUL": "MulOptions",
    "DIV": "DivOptions",
}


class _Graph:
    """A mutable LiteRT model. Tensors are identified by index."""

    def __init__(self, content: bytes) -> None:
        self.model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
        self.subgraph = self.model.subgraphs[0]
        self.new_operators: list[Any] = []

    def serialize(self) -> bytes:
        """Return the file's content, without the data of constants that no operator uses."""
        used_buffers = {entry.buffer for entry in self.model.metadata or ()}
        for subgraph in self.model.subgraphs:
            indices = {index for operator in subgraph.operators for index in operator.inputs if index >= 0}
            used_buffers |= {subgraph.tensors[index].buffer for index in indices}
        for index in set(range(len(self.model.buffers))) - used_buffers:
            self.model.buffers[index].data = None
        # The converter's names list every enclosing Python class, and would add 100 kB.
        for index, tensor in enumerate(self.subgraph.tensors):
            tensor.name = _get_tensor_name(index).encode()
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))

    def get_builtin_name(self, operator: Any) -> str:
        return flatbuffer_utils.opcode_to_name(self.model, operator.opcodeIndex)

    def get_float_constant(self, index: int) -> NDArray[np.float32] | None:
        tensor = self.subgraph.tensors[index]
        data = self.model.buffers[tensor.buffer].data
        if index < 0 or data is None or tensor.type != schema.TensorType.FLOAT32:
            return None
        return np.frombuffer(data, np.float32).reshape(tensor.shape)

    def add_buffer(self, content: bytes) -> int:
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(content, np.uint8)
        return len(self.model.buffers) - 1

    def add_tensor(self, shape: Collection[int], dtype: Any, data: NDArray[Any] | None = None) -> int:
        tensor = schema.TensorT()
        tensor.shape, tensor.type = list(shape), getattr(schema.TensorType, np.dtype(dtype).name.upper())
        tensor.buffer = 0 if data is None else self.add_buffer(data.astype(dtype).tobytes())
        self.subgraph.tensors.append(tensor)
        return len(self.subgraph.tensors) - 1

    def add_constant(self, value: NDArray[Any]) -> int:
        return self.add_tensor(value.shape, np.float32 if value.dtype.kind == "f" else np.int32, value)

    def set_builtin(self, operator: Any, name: str, options_name: str | None, **options: Any) -> None:
        code = getattr(schema.BuiltinOperator, name)
        codes = [entry.builtinCode for entry in self.model.operatorCodes]
        if code not in codes:
            entry = schema.OperatorCodeT()
            entry.builtinCode, entry.deprecatedBuiltinCode = code, min(code, 127)
            self.model.operatorCodes.append(entry)
        operator.opcodeIndex = [*codes, code].index(code)
        if options_name:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options_name)
            operator.builtinOptions = getattr(schema, f"{options_name}T")(**options)

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        if operator == "Transpose":
            inputs = (*inputs, np.array(attributes["perm"]))
        indices = [
            _get_tensor_index(value) if isinstance(value, str) else self.add_constant(value)
            for value in inputs
        ]
        shapes = [tuple(self.subgraph.tensors[index].shape) for index in indices]
        dtype, options = attributes.get("to", np.float32), {}
        if operator == "Transpose":
            shape = tuple(shapes[0][axis] for axis in attributes["perm"])
            dtype = np.uint8 if self.subgraph.tensors[indices[0]].type == schema.TensorType.UINT8 else dtype
        elif operator.startswith("Reduce"):
            shape = tuple(1 if axis in inputs[1] else length for axis, length in enumerate(shapes[0]))
            options = {"keepDims": True}
        elif operator == "MatMul":
            shape = (*shapes[1][:2], shapes[0][2], shapes[1][3])
        else:
            shape = np.broadcast_shapes(*shapes)
        node, name = schema.OperatorT(), _BUILTIN_BY_ONNX_NAME.get(operator, operator.upper())
        self.set_builtin(node, name, _OPTIONS_BY_BUILTIN.get(name), **options)
        node.inputs, node.outputs = indices, [self.add_tensor(shape, dtype)]
        self.new_operators.append(node)
        return _get_tensor_name(node.outputs[0])


def convert_network(network: nn.Module, size: int, output_name: str) -> bytes:
    sample = {INPUT_NAME: torch.zeros(1, size, size, 3, dtype=torch.uint8)}
    try:
        with suppress_converter_output(), redirect_stdout(io.StringIO()):
            content = litert_torch.convert(network, sample_kwargs=sample).model_content()
    except MemoryError:
        raise
    except Exception as error:  # The converter has no exception type of its own.
        raise TiffinError("litert-torch can't convert this model; try --format onnx.") from error
    return _Graph(content).serialize()


def compress_weights(content: bytes, plan: QuantizationPlan, calibration_views: Pixels) -> bytes:
    graph = _Graph(content)
    builtin_names, layers, operators, fp16_outputs = {}, {}, [], []
    for node in graph.subgraph.operators:
        output, name = _get_tensor_name(node.outputs[0]), graph.get_builtin_name(node)
        kind = _OPERATOR_KINDS.get(name, "other")
        if name in _WEIGHT_AXES and (constant := graph.get_float_constant(node.inputs[1])) is not None:
            if weights := plan.get(compute_weight_key(constant)):
                _replace_weights(graph, node, weights)
                layers[output] = weights
                kind = "integer_conv" if weights.has_integer_activations else kind
            elif is_fp16_representable(constant):
                fp16_outputs.append(output)
        inputs = tuple(map(_get_tensor_name, node.inputs[: 2 if kind == "add" else 1]))
        operators.append(Operator(kind, inputs, output))
        builtin_names[output] = TFLOperationName.__members__.get(graph.get_builtin_name(node))
    if not layers and not fp16_outputs:
        return content
    # The weights are now multiples of their scales, so the quantizer's own rounding leaves them unchanged.
    quantizer = Quantizer(bytearray(graph.serialize()))
    for output in fp16_outputs:
        quantizer.add_weight_only_config(
            rf"^{output}\b", builtin_names[output], 16, algorithm_key="float_casting"
        )
    for output, weights in layers.items():
        if weights.bits == 4:
            quantizer.add_dynamic_config(rf"^{output}\b", builtin_names[output], 4)
        elif not weights.has_integer_activations:
            quantizer.add_weight_only_config(rf"^{output}\b", builtin_names[output], 8)
    integer_operators = find_integer_operators(operators)
    for operator in integer_operators:
        quantizer.add_static_config(rf"^{operator.output}\b", builtin_names[operator.output], 8, 8)
    with suppress_converter_output(), redirect_stderr(io.StringIO()):
        ranges = _calibrate_activations(content, integer_operators, calibration_views)
        result = quantizer.quantize(ranges or None, enable_progress_bar=False, enable_progress_report=False)
    return _Graph(result.quantized_model).serialize()


def prepend_resize(content: bytes, spec: ResizeSpec) -> bytes:
    graph = _Graph(content)
    (previous_input,) = graph.subgraph.inputs
    pixels = graph.add_tensor((1, spec.short_side, spec.short_side, 3), np.uint8)
    graph.subgraph.tensors[pixels].shapeSignature = [1, -1, -1, 3]
    build_resize_graph(graph, _get_tensor_name(pixels), spec)
    graph.new_operators[-1].outputs = [previous_input]
    graph.subgraph.operators = graph.new_operators + graph.subgraph.operators
    graph.subgraph.inputs = [pixels]
    graph.model.signatureDefs[0].inputs[0].tensorIndex = pixels
    return graph.serialize()


def add_metadata(content: bytes, metadata: Mapping[str, str]) -> bytes:
    graph, entry = _Graph(content), schema.MetadataT()
    entry.name, entry.buffer = b"tiffin", graph.add_buffer(json.dumps(dict(metadata)).encode())
    graph.model.metadata = [*(graph.model.metadata or ()), entry]
    return graph.serialize()


def load_runner(content: bytes) -> Runner:
    run_signature = Interpreter(model_content=content, num_threads=1).get_signature_runner()

    def run_batch(pixels: Pixels) -> NDArray[Any]:
        outputs = (run_signature(**{INPUT_NAME: view[None]}) for view in pixels)
        return np.concatenate([tensor for output in outputs for tensor in output.values()])

    return run_batch


def _get_tensor_name(index: int) -> str:
    return f"t{index}"


def _get_tensor_index(name: str) -> int:
    return int(name[1:])


def _replace_weights(graph: _Graph, node: Any, weights: QuantizedWeights) -> None:
    name, inputs = graph.get_builtin_name(node), list(node.inputs)
    restored = weights.values * weights.scales.reshape(-1, *[1] * (weights.values.ndim - 1))
    if name == "CONV_2D" and weights.bits == 4:
        # XNNPACK has 4-bit kernels for fully connected layers, but not for the equivalent convolutions.
        activation = node.builtinOptions.fusedActivationFunction
        name = "FULLY_CONNECTED"
        graph.set_builtin(
            node, name, "FullyConnectedOptions", fusedActivationFunction=activation, keepNumDims=True
        )
    if name == "FULLY_CONNECTED":
        restored = restored.reshape(len(restored), -1)
    inputs[1] = graph.add_constant(restored.transpose(_WEIGHT_AXES[name]))
    if weights.bias_correction is not None:
        bias = graph.get_float_constant(inputs[2]) if len(inputs) > 2 else None
        inputs[2:] = [graph.add_constant(weights.bias_correction + (0 if bias is None else bias))]
    node.inputs = inputs


def _calibrate_activations(content: bytes, operators: Collection[Operator], views: Pixels) -> dict[str, Any]:
    """Return the range of each input and output of `operators`, in the quantizer's format."""
    names = {name for operator in operators for name in (*operator.inputs, operator.output)}
    if not names:
        return {}
    interpreter = Interpreter(model_content=content, experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    extremes: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    for view in views:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], view[None])
        interpreter.invoke()
        for name in names:
            tensor = interpreter.get_tensor(_get_tensor_index(name))
            tensor = tensor[tensor > -np.inf]  # Max pooling's padding.
            extremes[name].append((tensor.min(), tensor.max()))
    ranges = {
        name: np.array(estimate_range(extremes[name]), np.float32).reshape(2, 1, 1, 1, 1) for name in names
    }
    return {name: {"min": low, "max": high} for name, (low, high) in ranges.items()}
