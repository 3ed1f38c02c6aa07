"""Putting someone's model into evaluation mode and onto a device, and handing it back exactly as it was."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from assay.core.errors import InputError
from assay.models import sharding

_DEPTH = 4
"""How many references to follow from a callable in search of its modules."""


def unwrap(function: Any) -> Any:
    """The module inside DataParallel or torch.compile, and inside DDP or FSDP, whose calls wait for other ranks.

    A sharded module is made whole until the job ends.
    """
    while isinstance(function, nn.Module):
        sharding.gather(function)
        if isinstance(function, nn.parallel.DistributedDataParallel | nn.DataParallel):
            function = function.module
        elif inner := [name for name in ("_orig_mod", sharding.WRAPPED) if name in function._modules]:
            function = function._modules[inner[0]]
        else:
            break
    return sharding.own_method(function)


def _overrides_mode(layer: nn.Module) -> bool:
    own = type(layer).train is not nn.Module.train or type(layer).eval is not nn.Module.eval
    return own and not type(layer).__module__.startswith(("torch.", "transformers."))


def _restore_values(saved: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    for tensor, values in saved:
        if tensor.shape != values.shape:
            tensor.data = values
        elif not torch.equal(tensor, values):
            tensor.data.copy_(values)


def _restore_modes(modes: list[tuple[nn.Module, bool]]) -> None:
    """Parents come first, so a child is called only if it needs another mode than its parent gave it."""
    for layer, training in modes:
        if layer.training != training:
            with suppress(NotImplementedError):
                layer.train(training)
    for layer, training in modes:
        layer.training = training


def _restore_attributes(saved: list[tuple[nn.Module, str, Any]]) -> None:
    for layer, name, value in saved:
        vars(layer)[name] = value


def _enter_eval(module: nn.Module, undo: ExitStack) -> None:
    """Call ``eval()``, and have `undo` call ``train()`` and put back whatever is still changed after that.

    A model may write to its buffers as it runs. An override of ``train`` may do more: LoRA's merges weights, which
    unmerging does not undo to the bit, and others freeze parameters or set attributes.
    """
    layers = list(module.modules())
    overriding = [layer for layer in layers if _overrides_mode(layer)]
    parameters = {parameter for layer in overriding for parameter in layer.parameters()}
    tensors = [each for each in (*module.buffers(), *parameters) if not nn.parameter.is_lazy(each)]
    undo.callback(_restore_values, [(tensor, tensor.detach().clone()) for tensor in tensors])
    for parameter in parameters:
        undo.callback(parameter.requires_grad_, parameter.requires_grad)
    for layer in layers:
        for name, buffer in layer._buffers.items():
            undo.callback(layer._buffers.__setitem__, name, buffer)
    attributes = [(layer, vars(layer).copy()) for layer in overriding]
    modes = [(layer, layer.training) for layer in layers if hasattr(layer, "training")]  # Freezing removes the flag.
    changed: list[tuple[nn.Module, str, Any]] = []
    undo.callback(_restore_attributes, changed)
    undo.callback(_restore_modes, modes)
    try:
        module.eval()
    except NotImplementedError:  # An exported program has no modes, and its refusal stops eval() halfway.
        for layer in layers:
            with suppress(NotImplementedError):
                layer.eval()
    for layer, before in attributes:
        changed += [(layer, name, value) for name, value in before.items() if vars(layer).get(name) is not value]


def _referenced(thing: Any) -> list[Any]:
    if isinstance(thing, FunctionType):
        named = [thing.__globals__[name] for name in thing.__code__.co_names if name in thing.__globals__]
        with suppress(ValueError):  # A cell that is still empty.
            named += [cell.cell_contents for cell in thing.__closure__ or ()]
        return [*named, *(thing.__defaults__ or ())]
    if inspect.ismethod(thing):
        return [thing.__self__, thing.__func__]
    if isinstance(thing, partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, dict | list | tuple):
        return list(thing.values() if isinstance(thing, dict) else thing) if len(thing) <= 256 else []
    return [] if isinstance(thing, type | ModuleType) else list(getattr(thing, "__dict__", {}).values())


def modules_behind(function: Any) -> list[nn.Module]:
    """A module itself; or the nearest modules that a callable refers to."""
    level = [function]
    for _ in range(_DEPTH):
        if found := [each for each in level if isinstance(each, nn.Module)]:
            return found
        level = [other for each in level for other in _referenced(each)]
    return []


class EvalMode:
    """Keeps the modules that `function` uses in evaluation mode until `undo` closes."""

    def __init__(self, function: Any, undo: ExitStack) -> None:
        self._undo, self._thread, self._held = undo, threading.get_ident(), dict[int, nn.Module]()
        for module in modules_behind(function):
            sharding.gather(module)
            self._hold(module)

    def _hold(self, module: nn.Module) -> None:
        if id(module) not in self._held:
            if sharding.is_sharded(module):  # Its call has begun, and no other rank knows of that.
                raise InputError(
                    f"The model calls a sharded {type(module).__name__} that Assay could not find beforehand, and so "
                    "has not gathered. Pass that module itself, or an nn.Module that has it as an attribute."
                )
            self._held |= {id(layer): layer for layer in module.modules()}
            _enter_eval(module, self._undo)

    def _on_call(self, module: nn.Module, _inputs: Any) -> None:
        if torch.compiler.is_compiling() or id(module) in self._held or threading.get_ident() != self._thread:
            return
        # A method such as encode() sets off no hook, but its module is on the stack when it calls a layer.
        owners, frame = [module], inspect.currentframe()
        while frame:
            if frame.f_code.co_argcount and frame.f_code.co_varnames[0] == "self":
                owners.append(frame.f_locals.get("self"))  # type: ignore[arg-type]
            frame = frame.f_back
        for owner in reversed(owners):
            if isinstance(owner, nn.Module) and any(layer is module for layer in owner.modules()):
                self._hold(owner)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Also hold each other module that this thread calls within the block."""
        with nn.modules.module.register_module_forward_pre_hook(self._on_call):
            yield


def place(function: Any, device: torch.device, undo: ExitStack, *, float32: bool) -> None:
    """Move a module as ``Module.to`` would, until `undo` closes. A tensor that need not move is not touched."""

    def placed(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(device, torch.float32 if float32 and tensor.is_floating_point() else tensor.dtype)

    for layer in function.modules() if isinstance(function, nn.Module) else ():
        for parameter in layer.parameters(recurse=False):
            if (moved := placed(data := parameter.data)) is not data:
                undo.callback(setattr, parameter, "data", data)
                parameter.data = moved
        for name, buffer in layer._buffers.items():
            if buffer is not None and (moved := placed(buffer)) is not buffer:
                undo.callback(layer._buffers.__setitem__, name, buffer)
                layer._buffers[name] = moved
