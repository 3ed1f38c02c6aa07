"""Programs from torch.export and TorchScript, as objects or as files."""

import zipfile
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map

from assay.core.errors import InputError
from assay.core.preprocessing import Preprocessing
from assay.models.adapters.zoo import fetching
from assay.models.network import Network
from assay.models.outputs import main_output

SUFFIXES = (".pt2", ".pt", ".pth", ".ts", ".torchscript")


def in_batches_of(call: Callable[[torch.Tensor], Any], images: torch.Tensor, least: int, most: int) -> Any:
    """Call a graph that takes only some batch sizes. A short batch is filled with repeats, which are cut off again."""
    outputs = []
    for chunk in images.split(most):
        if (short := least - len(chunk)) > 0:
            padded = call(torch.cat([chunk, chunk[-1:].expand(short, *chunk.shape[1:])]))
            outputs.append(tree_map(itemgetter(slice(len(chunk))), padded))
        else:
            outputs.append(call(chunk))
    return outputs[0] if len(outputs) == 1 else tree_map(lambda *parts: torch.cat(parts), *outputs)


class _AnyBatch(nn.Module):
    def __init__(self, graph: nn.Module, least: int, most: int) -> None:
        super().__init__()
        self.graph, self.least, self.most = graph, least, most

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return in_batches_of(lambda batch: main_output(self.graph(batch)), images, self.least, self.most)


def example_input(module: Any) -> torch.Tensor | None:
    """The stand-in for the images that an exported graph keeps; None for any other model."""
    inputs = module.graph.find_nodes(op="placeholder") if isinstance(module, torch.fx.GraphModule) else ()
    example = inputs[0].meta.get("val") if len(inputs) == 1 else None
    return example if torch.is_tensor(example) and example.ndim in (4, 5) else None


def from_graph(module: nn.Module, example: torch.Tensor, name: str) -> Network:
    """A network that feeds an exported graph only the batch sizes, channels and image size that it was exported for."""
    batch, channels, *sides = (side if isinstance(side, int) else None for side in example.shape)
    least, most = batch or 1, batch or 2**31
    if not batch:
        symbol: Any = example.shape[0]
        allowed = symbol.node.shape_env.bound_sympy(symbol.node.expr)
        least, most = int(allowed.lower), int(min(allowed.upper, most))
    size = tuple(filter(None, sides)) if all(sides) else None
    takes_any = least <= 2 and most == 2**31  # Export counts from 2, and still takes a batch of one.
    function = module if takes_any else _AnyBatch(module, least, most)
    return Network(name=name, function=function, preprocessing=Preprocessing(size=size, channels=channels))


def load_program(path: Path, device: torch.device) -> Any:
    """Load a torch.export or TorchScript file, which may run code as a Python file does. Other files are refused."""
    with fetching(str(path)):
        if path.suffix.lower() == ".pt2":
            return torch.export.load(path)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                    # torch 2.16 withdrew the public name, torch.jit.load.
                    return torch.jit._serialization.load(path, map_location=device)
    raise InputError(f"{path} is not a model that runs by itself. Name its architecture, and pass it as --weights.")
