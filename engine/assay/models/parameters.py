"""A model's parameters, layer by layer. A tensor that layers share counts for the first."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from assay.core.errors import import_extra
from assay.models.adapters.onnx import OnnxFunction
from assay.models.network import Network

_NOT_LEARNT = {
    "BatchNormalization": (3, 4),
    "Resize": (1, 2),
    "Upsample": (1,),
    "QuantizeLinear": (1, 2),
    "DequantizeLinear": (1, 2),
}
"""The inputs of ONNX operators that hold statistics, scales or zero points."""


def _of_module(module: torch.nn.Module) -> Iterator[tuple[str, str, int]]:
    for name, parameter in module.named_parameters():
        layer = name.rpartition(".")[0]
        yield layer or name, type(module.get_submodule(layer)).__name__, parameter.numel()


def _of_graph(path: Path) -> Iterator[tuple[str, str, str, int]]:
    """Each use of a stored tensor: its name, the node's name and type, and its size."""
    onnx = import_extra("onnx", "onnx")
    graph = onnx.load(path, load_external_data=False).graph
    tensors: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
    copies = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}
    indices = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)
    for node in (node for node in graph.node if node.op_type != "Identity"):
        for place, name in enumerate(node.input):
            if place in _NOT_LEARNT.get(node.op_type, ()):
                continue
            # torch's exporter stores equal tensors once, and hands them on through Identity.
            tensor = tensors.get(copies.get(name, name))
            if tensor is not None and tensor.dims and tensor.data_type not in indices:
                yield name, node.name or node.output[0], node.op_type, math.prod(tensor.dims)


def layers(network: Network) -> pd.DataFrame | None:
    """A row for each layer that has parameters; None for a callable, whose layers cannot be seen."""
    if isinstance(network.function, OnnxFunction):
        rows = pd.DataFrame(_of_graph(network.function.path), columns=["tensor", "layer", "type", "parameters"])
        rows = rows.drop_duplicates("tensor")
    elif isinstance(network.function, torch.nn.Module):
        rows = pd.DataFrame(_of_module(network.function), columns=["layer", "type", "parameters"])
    else:
        return None
    return rows.groupby(["layer", "type"], sort=False, as_index=False)["parameters"].sum().astype({"parameters": int})
