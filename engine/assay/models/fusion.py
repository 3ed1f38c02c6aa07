"""Fuses each convolution of a traced model with the bias, batch norm, residual and activation that follow it.

In half precision a GPU spends more time on those passes over memory than on the convolutions themselves.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.nn.utils.fusion import fuse_conv_bn_weights

from assay_kernels.fused_convolution import Activation, Geometry, fused_convolution

aten = torch.ops.aten
_ADDITIONS = aten.add.Tensor, aten.add_.Tensor
_BATCH_NORMS = aten.native_batch_norm.default, aten.cudnn_batch_norm.default
_ACTIVATIONS: dict[tuple[str, tuple[float, ...]], Activation] = {
    ("relu", ()): "relu",
    ("hardtanh", (0, 6)): "relu6",
    ("hardswish", ()): "hardswish",
    ("silu", ()): "silu",
}
"""By an operation's name, whether it works in place or not, and its other arguments."""


def _only_user(node: fx.Node) -> fx.Node | None:
    """An operation with several results has a node that picks each one, and those that go unused do not count."""
    users = [user for user in node.users if user.users or user.target is not operator.getitem]
    return users[0] if len(users) == 1 else None


def _are_weights(*nodes: Any) -> bool:
    return all(node is None or node.op == "get_attr" for node in nodes)


def _addend(node: fx.Node, shapes: list[tuple[int, ...]]) -> fx.Node | None:
    """The tensor, of one of these `shapes`, that is added to a node's result, if that is its only use."""
    user = _only_user(node)
    if user is None or user.target not in _ADDITIONS or user.kwargs or user.meta["dtype"] != node.meta["dtype"]:
        return None
    # Adding in place to the other tensor changes every view of that too, which a fused convolution would not do.
    other = user.args[1] if user.args[0] is node else user.args[0] if user.target is aten.add.Tensor else None
    return other if isinstance(other, fx.Node) and other is not node and other.meta["shape"] in shapes else None


def _activation(node: fx.Node) -> Activation | None:
    """The activation that is applied to a node's result, if that is its only use."""
    user: Any = _only_user(node)
    if user is None or getattr(user.target, "namespace", None) != "aten" or user.kwargs:
        return None
    name = user.target.overloadpacket.__name__.removesuffix("_")
    return next((own for key, own in _ACTIVATIONS.items() if key == (name, user.args[1:])), None)


def _batch_norm(node: fx.Node) -> list[fx.Node]:
    """The batch norm in evaluation mode that is a result's only use, and the node that picks its output; or nothing."""
    norm = _only_user(node)
    if norm is None or norm.target not in _BATCH_NORMS or norm.args[5] or not _are_weights(*norm.args[1:5]):
        return []
    return [norm, output] if (output := _only_user(norm)) and output.args[1] == 0 else []


def _folded(traced: fx.GraphModule, weight: Any, bias: Any, norm: Any) -> Iterator[fx.Node]:
    """New weights for a convolution, and then a new bias, which do a batch norm's work too."""
    given: list[Any] = [node and getattr(traced, node.target).float() for node in (weight, bias, *norm.args[1:5])]
    kernel, offset, gain, shift, mean, variance = given
    offset = offset if offset is None else offset.ravel()
    kernel, offset = fuse_conv_bn_weights(kernel, offset, mean, variance, norm.args[7], gain, shift)
    for name, value in (f"{norm.name}_weight", kernel.to(weight.meta["dtype"])), (f"{norm.name}_bias", offset):
        traced.register_buffer(name, value.detach())
        yield traced.graph.get_attr(name)


def _writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _between(first: fx.Node, last: fx.Node) -> Iterator[fx.Node]:
    while (first := first.next) is not last:
        yield first


def _fuse(traced: fx.GraphModule, convolution: fx.Node) -> bool:
    """Replace a convolution and its epilogue, if it has one, by one node where the last of them stood."""
    images, weight, bias, *options = convolution.args
    chain, shape, geometry = [convolution], convolution.meta["shape"], Geometry._make(options)
    per_channel = (shape[1], *[1] * (len(shape) - 2))
    if not bias and (bias := _addend(convolution, [per_channel, (1, *per_channel)])):
        chain += convolution.users
    norm = _batch_norm(chain[-1]) if _are_weights(weight, bias) and not geometry.transposed else []
    chain += norm
    if residual := _addend(chain[-1], [shape]):
        chain += chain[-1].users
    if activation := _activation(chain[-1]):
        chain += chain[-1].users
    others = (node for node in _between(convolution, chain[-1].next) if node not in chain)
    # An operation in between might write to an operand, which the fused node would then read too late.
    if (len(chain) == 1 and not bias) or any(map(_writes, others)):
        return False
    with traced.graph.inserting_before(chain[-1]):
        weight, bias = _folded(traced, weight, bias, norm[0]) if norm else (weight, bias)
        arguments = images, weight, options, bias, residual, activation or "identity"
        fused = traced.graph.call_function(fused_convolution, arguments)
    fused.meta = chain[-1].meta
    chain[-1].replace_all_uses_with(fused)
    for node in reversed(chain):
        for unused in [*node.users, node]:
            traced.graph.erase_node(unused)
    return True


def fuse_convolutions(traced: fx.GraphModule) -> int:
    """Rewrite a graph from `assay.models.tracing.trace`, and return how many convolutions were fused."""
    convolutions = traced.graph.find_nodes(op="call_function", target=aten.convolution.default)
    fused = sum(_fuse(traced, node) for node in convolutions if len(node.meta["shape"]) in (4, 5))
    traced.recompile()
    return fused
