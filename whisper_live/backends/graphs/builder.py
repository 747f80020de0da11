"""Writing an ONNX graph, one operator at a time."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

Value = str
"""The name of a tensor in the graph. The empty name leaves an optional input out."""
Array = npt.NDArray[Any]
Operand = Value | Array | Sequence[int] | int
"""An array becomes a constant, and so do integers, as int64."""
Dimensions = Sequence[int | str]
"""A string names a size that varies."""

CONTRIB = "com.microsoft"
_IR_VERSION = 10
_INLINE_BYTES = 1024
_ALIGNMENT_BYTES = 65536
"""A runtime can map a tensor into memory if it starts on a page."""


def element_type(dtype: npt.DTypeLike) -> int:
    """ONNX's number for a type, as Cast takes it."""
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """An ONNX graph under construction, which `save` writes to `file`.

    Weights are appended to `FILE.data` at once, so a graph can exceed protobuf's 2 GB and is never whole in memory.
    """

    def __init__(self, file: Path, opset: int = 17) -> None:
        self._file = file
        self._data_file = file.with_name(f"{file.name}.data")
        self._data_file.write_bytes(b"")
        self._opsets = {"": opset}
        self._graph = onnx.GraphProto(name=file.stem)
        self._numbers = itertools.count()

    def input(self, name: str, dtype: npt.DTypeLike, dimensions: Dimensions) -> Value:
        self._graph.input.append(helper.make_tensor_value_info(name, element_type(dtype), dimensions))
        return name

    def output(self, value: Value, name: str, dtype: npt.DTypeLike, dimensions: Dimensions) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, element_type(dtype), dimensions))

    def constant(self, array: Array) -> Value:
        name = self._name("constant")
        if array.nbytes <= _INLINE_BYTES:
            self._graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        with self._data_file.open("ab") as stream:
            if array.nbytes >= _ALIGNMENT_BYTES:
                stream.write(bytes(-stream.tell() % _ALIGNMENT_BYTES))
            place = {"location": self._data_file.name, "offset": stream.tell(), "length": array.nbytes}
            stream.write(np.ascontiguousarray(array).data)
        tensor = self._graph.initializer.add(name=name, data_type=element_type(array.dtype), dims=array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        return name

    def op(self, kind: str, *operands: Operand, domain: str = "", **attributes: Any) -> Value:
        """Add an operator with one output."""
        return self.ops(1, kind, *operands, domain=domain, **attributes)[0]

    def ops(self, count: int, kind: str, *operands: Operand, domain: str = "", **attributes: Any) -> list[Value]:
        """Add an operator with `count` outputs."""
        inputs = [self._value(operand) for operand in operands]
        outputs = [self._name(kind) for _ in range(count)]
        self._opsets.setdefault(domain, 1)
        self._graph.node.append(helper.make_node(kind, inputs, outputs, outputs[0], domain=domain, **attributes))
        return outputs

    def save(self) -> None:
        opsets = [helper.make_opsetid(domain, version) for domain, version in self._opsets.items()]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)
        self._file.write_bytes(model.SerializeToString())

    def _value(self, operand: Operand) -> Value:
        if isinstance(operand, str):
            return operand
        return self.constant(operand if isinstance(operand, np.ndarray) else np.array(operand, np.int64))

    def _name(self, kind: str) -> str:
        return f"{kind}_{next(self._numbers)}"
