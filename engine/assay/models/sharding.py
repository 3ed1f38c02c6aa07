"""Models that FSDP has sharded. Their weights are gathered once, when a job opens them, and dropped when it ends.

FSDP gathers each layer in every forward and backward pass, so all ranks have to call the model equally often. A job
cannot promise that: shares are uneven, attacks end early, the first rank runs some checks alone, and a probe or a batch
may fail halfway through the model. With the weights gathered and FSDP's hooks set aside, the module is a plain one.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import MethodType
from typing import Any

import torch
from torch import nn

from assay.core.errors import InputError, out_of_memory

WRAPPED = "_fsdp_wrapped_module"
"""The name of the child that a FullyShardedDataParallel wraps."""
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_state_dict_pre_hooks", "_state_dict_hooks")

Meeting = Callable[[Mapping[str, Any]], None]
"""Returns once every rank has come with the same facts, and raises on all of them if any has failed."""

_JOB: ContextVar[tuple[ExitStack, Meeting | None] | None] = ContextVar("gathering", default=None)


@contextmanager
def gathering(undo: ExitStack, meet: Meeting | None) -> Iterator[None]:
    """Let `gather` make modules whole until `undo` closes. `meet` is None in a job that has only one rank."""
    token = _JOB.set((undo, meet))
    try:
        yield
    finally:
        _JOB.reset(token)


def _is_a(thing: Any, name: str) -> bool:
    """Tests by name, because importing FSDP takes a second that a job on a plain model should not pay."""
    return any(kind.__name__ == name for kind in type(thing).__mro__)


def is_fsdp_wrapper(module: Any) -> bool:
    return _is_a(module, "FullyShardedDataParallel")


def is_sharded(module: nn.Module) -> bool:
    if not ({"torch.distributed.tensor", "torch.distributed.fsdp"} & sys.modules.keys()):
        return False
    return any(is_fsdp_wrapper(layer) or _is_a(layer, "FSDPModule") for layer in module.modules()) or any(
        _is_a(parameter, "DTensor") for parameter in module.parameters()
    )


def _comes_from(function: Any, package: str) -> bool:
    """A decorator may hide either the module's name or its globals, but not both."""
    names = getattr(function, "__module__", None), getattr(function, "__globals__", {}).get("__name__")
    return any(str(name).startswith(package) for name in names)


def _outside_wrappers(module: nn.Module) -> Iterator[nn.Module]:
    if not is_fsdp_wrapper(module):
        yield module
        for child in module.children():
            yield from _outside_wrappers(child)


def _lacks_its_wrapper(module: nn.Module) -> bool:
    """Whether a wrapper around it holds its weights. They are then flat shards, or views of memory that is freed."""
    layers = [layer for layer in _outside_wrappers(module) if "_is_fsdp_managed_module" in vars(layer)]
    parameters = [own for layer in layers for own in layer.parameters(recurse=False)]
    flattened = [own for own in parameters if {"_is_flat_param", "_fsdp_flattened"} & vars(own).keys()]
    views = [own for layer in layers for own in vars(layer).values() if type(own) is torch.Tensor]
    are_shards = bool(flattened) and all(own.ndim == 1 for own in flattened)
    return are_shards or any(own.numel() and not own.untyped_storage().size() for own in views)


def _check_supported(module: nn.Module) -> None:
    hooks = [hook for layer in module.modules() for name in _HOOKS for hook in vars(layer).get(name, {}).values()]
    in_tensors = any(_comes_from(hook, "torch.distributed.tensor") for hook in hooks)
    if in_tensors or any(hasattr(parameter, "ds_id") for parameter in module.parameters()):
        raise InputError(
            f"The model is split between ranks by {'tensor parallelism' if in_tensors else 'DeepSpeed ZeRO-3'}, and "
            "Assay can gather only what FSDP has sharded. Load its full state dict into a plain module and pass that."
        )
    if _lacks_its_wrapper(module):
        raise InputError("This module's weights are held by the FullyShardedDataParallel around it. Pass that instead.")


def _pieces(module: nn.Module) -> list[tuple[torch.device, int, int]]:
    """For each tensor to be gathered: its device, its bytes when it is whole, and how many ranks share it."""
    pieces = []
    wrappers: list[Any] = [layer for layer in module.modules() if is_fsdp_wrapper(layer)]
    for wrapper in wrappers:
        if (flat := wrapper._flat_param) is not None:
            size = flat._unpadded_unsharded_size.numel() * flat.element_size()
            pieces.append((wrapper.compute_device, size, wrapper.world_size))
    parameters: list[Any] = [own for own in module.parameters() if _is_a(own, "DTensor")]
    for own in parameters:
        mesh = own.device_mesh
        pieces.append((torch.device(mesh.device_type), own.numel() * own.element_size(), mesh.size()))
    return pieces


def _check_room(pieces: list[tuple[torch.device, int, int]]) -> None:
    """A rank that ran out of memory between two all-gathers would leave the others waiting, so each tries first."""
    wanted = [*pieces, *sorted(pieces, key=lambda piece: piece[1])[-1:]]  # The largest also stands for the buffers.
    try:
        [torch.empty(size, dtype=torch.uint8, device=device) for device, size, _ in wanted]
    except (RuntimeError, MemoryError) as error:
        if not out_of_memory(error):
            raise
        raise InputError(
            f"The model's weights take {sum(size for _, size, _ in pieces) / 1e9:,.1f} GB when they are gathered, and "
            f"{pieces[0][0]} has no room for them. Save a checkpoint, and run Assay on it in a job of its own."
        ) from error


def _set(undo: ExitStack, holder: dict[str, Any], name: str, value: Any) -> None:
    undo.callback(holder.__setitem__, name, holder[name])
    holder[name] = value


def _set_class(undo: ExitStack, layer: nn.Module, kind: type) -> None:
    undo.callback(setattr, layer, "__class__", type(layer))
    layer.__class__ = kind


class _Bypass(nn.Module):
    """What a FullyShardedDataParallel is during a job, for code that holds it and not the module inside."""

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return getattr(self, WRAPPED)(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        wrapped = self._modules[WRAPPED]
        return wrapped if name == WRAPPED else getattr(wrapped, name)


def _gather_wrappers(module: nn.Module, undo: ExitStack) -> None:
    if not (wrappers := [layer for layer in module.modules() if is_fsdp_wrapper(layer)]):
        return
    from torch.distributed.fsdp import FullyShardedDataParallel

    undo.enter_context(FullyShardedDataParallel.summon_full_params(module, writeback=False))
    for parent in list(module.modules()):
        for name, child in list(parent._modules.items()):
            if child is not None and is_fsdp_wrapper(child):
                _set(undo, parent._modules, name, child._modules[WRAPPED])
    for wrapper in wrappers:
        _set_class(undo, wrapper, _Bypass)


def _gather_dtensors(module: nn.Module, undo: ExitStack) -> None:
    whole: dict[int, nn.Parameter] = {}  # Tied weights stay tied.
    for layer in module.modules():
        parameters: dict[str, Any] = layer._parameters
        for name, own in list(parameters.items()):
            if _is_a(own, "DTensor"):
                if id(own) not in whole:  # Shards that were offloaded to the CPU are gathered on the mesh's device.
                    values = own.detach().to(own.device_mesh.device_type).full_tensor()
                    whole[id(own)] = nn.Parameter(values, requires_grad=False)
                _set(undo, parameters, name, whole[id(own)])


def own_method(function: Any) -> Any:
    """The method inside one that `register_fsdp_forward_method` has wrapped. Anything else is returned as it is."""
    is_wrapped = isinstance(function, MethodType) and _comes_from(function, "torch.distributed.fsdp")
    return getattr(function, "__wrapped__", function) if is_wrapped else function


def _set_fsdp_aside(layer: nn.Module, undo: ExitStack) -> None:
    """Take away FSDP's hooks, its wrappers around methods, and its subclass."""
    attributes = vars(layer)
    for name, value in list(attributes.items()):
        if name in _HOOKS:
            kept = {key: hook for key, hook in value.items() if not _comes_from(hook, "torch.distributed.fsdp")}
            _set(undo, attributes, name, type(value)(kept))
        elif (method := own_method(value)) is not value:
            _set(undo, attributes, name, method)
    if _is_a(layer, "FSDPModule"):
        kinds = type(layer).__mro__
        _set_class(undo, layer, kinds[1 + [kind.__name__ for kind in kinds].index("FSDPModule")])


def gather(module: nn.Module) -> None:
    """Make a sharded module a plain one until the job ends. Any other is left alone.

    The ranks meet before the first all-gather, so one that has failed, or holds another model, strands none.
    """
    _check_supported(module)
    if not is_sharded(module):
        return
    layers: list[Any] = list(module.modules())
    for layer in layers:
        if _is_a(layer, "FSDPModule"):
            layer.reshard()  # After a forward pass, some layers hold whole copies in the compute dtype.
    pieces, (undo, meet) = _pieces(module), _JOB.get() or (None, None)
    if undo is None or (meet is None and any(ranks > 1 for *_, ranks in pieces)):
        raise InputError(
            "The model is sharded over ranks, which have to gather it together. "
            "Make the same call on every rank, with assay.Engine(distributed=True)."
        )
    _check_room(pieces)
    if meet:
        meet({"the model's shards": [(size, ranks) for _, size, ranks in pieces]})
    _gather_wrappers(module, undo)
    _gather_dtensors(module, undo)
    for layer in layers:
        _set_fsdp_aside(layer, undo)
