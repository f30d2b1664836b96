"""Builds an ONNX graph whose batch size is free."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, _IR_VERSION = 18, 8  # those of ONNX 1.13, so that older runtimes can load the file
Value = str | np.ndarray  # a tensor's name, or a constant


class Graph:
    def __init__(self, input_name: str, batch_size: Any):
        """`batch_size` is JAX's symbol for the first dimension of the input."""
        self._input_name, self._batch_size = input_name, batch_size
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._names: dict[int, tuple[str, np.ndarray]] = {}  # holding the array keeps its id unique

    def add(self, operator: str, *inputs: Value, name: str = "", **attributes: Any) -> str:
        """Adds a node, and returns the name of its output."""
        name = name or f"{operator}_{len(self._nodes)}"
        self._nodes.append(
            helper.make_node(operator, [*map(self._name, inputs)], [name], **attributes)
        )
        return name

    def reshape(self, value: Value, shape: Sequence[Any]) -> Value:
        if isinstance(value, np.ndarray):
            return value.reshape(shape)
        return self.add("Reshape", value, self.shape(shape))

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return value
        if isinstance(value, np.ndarray):
            return value.transpose(order)
        return self.add("Transpose", value, perm=[*map(int, order)])

    def shape(self, dimensions: Sequence[Any]) -> Value:
        """A tensor of sizes, each of which is a number or a multiple of the batch size."""
        if all(isinstance(size, int) for size in dimensions):
            return integers(dimensions)
        factors = [0 if isinstance(size, int) else size // self._batch_size for size in dimensions]
        fixed = [size - x * self._batch_size for size, x in zip(dimensions, factors, strict=True)]
        if not all(isinstance(x, int) for x in (*factors, *fixed)):
            raise NotImplementedError
        batch_size = self.add("Shape", self._input_name, start=0, end=1)
        return self.add("Add", self.add("Mul", batch_size, integers(factors)), integers(fixed))

    def finish(self, input_type: Any, outputs: dict[str, tuple[Value, Any]]) -> bytes:
        """A type has a `shape` and a `dtype`."""
        for name, (value, _) in outputs.items():
            self.add("Identity", value, name=name)
        inputs = [_declared(self._input_name, input_type)]
        results = [_declared(name, kind) for name, (_, kind) in outputs.items()]
        graph = helper.make_graph(self._nodes, "classifier", inputs, results, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="calib_jax"
        )
        return model.SerializeToString()

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        if id(value) not in self._names:
            self._names[id(value)] = f"constant_{len(self._constants)}", value
            self._constants.append(numpy_helper.from_array(value, self._names[id(value)][0]))
        return self._names[id(value)][0]


def integers(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name: str, kind: Any) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(kind.dtype), ["N", *kind.shape[1:]])
