"""Records the operations of one call of a model as a torch.fx graph, which holds for that input's shape alone.

torch.export would take seconds to do this, and a job of a few seconds is worth tuning.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakTensorKeyDictionary

from assay.models.network import Forward


class _Recorder(TorchDispatchMode):
    """A tensor that no recorded operation made is a weight, and becomes an attribute of `weights`."""

    def __init__(self, images: torch.Tensor) -> None:
        super().__init__()
        self.graph, self.weights, self.involves_host = fx.Graph(), dict[str, torch.Tensor](), False
        self._images, self._nodes = images, WeakTensorKeyDictionary()
        self._remember(images, self.graph.placeholder("images"))

    def _remember(self, value: Any, node: fx.Node) -> None:
        if isinstance(value, list | tuple):
            for place, each in enumerate(value):
                self._remember(each, self.graph.call_function(operator.getitem, (node, place)))
        elif torch.is_tensor(value):
            node.meta.update(shape=value.shape, dtype=value.dtype)
            self._nodes[value] = node

    def node_of(self, tensor: torch.Tensor) -> fx.Node:
        if tensor not in self._nodes:
            self.weights[name := f"weight_{len(self.weights)}"] = tensor
            self._remember(tensor, self.graph.get_attr(name))
        return self._nodes[tensor]

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        given = tree_map_only(torch.Tensor, self.node_of, (tuple(arguments), options or {}))
        if function is torch.ops.aten.view.default and given[0][0].op == "get_attr":
            return function(*arguments)  # A view of a weight is a weight.
        result = function(*arguments, **options or {})
        self._remember(result, self.graph.call_function(function, *given))
        reads = torch.Tag.data_dependent_output in function.tags or torch.Tag.dynamic_output_shape in function.tags
        taken, made = ([*filter(torch.is_tensor, tree_leaves(tree))] for tree in ((arguments, options), result))
        own = self._images.device
        on_host = any(each.device != own and each.numel() > 1 for each in taken + made)
        # A single number may come from the host, as a constant, but none may go there for Python to branch on.
        downloads = any(each.device == own for each in taken) and any(each.device != own for each in made)
        self.involves_host |= reads or on_host or downloads
        return result


def trace(forward: Forward, images: torch.Tensor) -> fx.GraphModule | None:
    """None if the call cannot be replayed, since it reads a value or has an operand on the host.

    Kernels that do not go through torch's dispatcher are not seen, so the graph's outputs have to be checked.
    """
    with _Recorder(images) as recorder:
        outputs = forward(images)
    recorder.graph.output(recorder.node_of(outputs))
    return None if recorder.involves_host else fx.GraphModule(recorder.weights, recorder.graph)
