"""A small builder of ONNX graphs."""

from typing import Any

import numpy as np

from mapfit.core.errors import InputError

IR_VERSION = 10
OPSETS = {"": 17, "ai.onnx.ml": 3}
"""The newest that both the desktop and the web runtime are known to load."""


class ExportError(InputError):
    """The model has no faithful graph of a size that a phone can run."""


FLOAT, INT64, STRING = 1, 7, 8
"""ONNX's numbers for these element types."""


class Graph:
    """Operators by name: `graph.Add(a, b)` adds a node. Inputs may be names or constants."""

    def __init__(self, dtype: type[np.floating[Any]]) -> None:
        import onnx  # Predictors import this module, and most of their users build no graph.

        self._onnx = onnx
        self.dtype = dtype
        self.real = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, name: str = "", **attributes: Any) -> str:
            name = name or f"n{len(self.nodes)}"
            names = list(map(self._named, inputs))
            self.nodes.append(self._onnx.helper.make_node(operator, names, [name], **attributes))
            return name

        return add

    def input(self, name: str, kind: int, width: int | str) -> str:
        self.inputs.append(self._onnx.helper.make_tensor_value_info(name, kind, ["rows", width]))
        return name

    def output(self, name: str, value: str, kind: int, *shape: int) -> None:
        if kind == FLOAT:
            self.Cast(value, to=kind, name=name)
        else:
            self.Identity(value, name=name)
        self.outputs.append(self._onnx.helper.make_tensor_value_info(name, kind, ["rows", *shape]))

    def finished(self, name: str, metadata: dict[str, str]) -> bytes:
        """The content of an ONNX file."""
        helper = self._onnx.helper
        model = helper.make_model(
            helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.constants),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            producer_name="mapfit",
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())

    def _named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.constants.append(self._onnx.numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name
