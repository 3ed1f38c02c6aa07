"""Using someone's module, and handing it back exactly as it was."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from assay.core.errors import InputError
from assay_kernels.normalise import CHANNELS_LAST


def unwrap(function: Any) -> Any:
    """The module inside DDP, whose forward would wait for other ranks, and inside DataParallel or torch.compile."""
    while isinstance(function, nn.Module):
        if isinstance(function, nn.parallel.DistributedDataParallel | nn.DataParallel):
            function = function.module
        elif "_orig_mod" in function._modules:
            function = function._modules["_orig_mod"]
        else:
            _refuse_shards(function)
            break
    return function


def _refuse_shards(module: nn.Module) -> None:
    kinds = {kind.__name__ for part in module.modules() for kind in type(part).__mro__}
    kinds |= {type(parameter).__name__ for parameter in module.parameters()}
    if kinds & {"FullyShardedDataParallel", "FSDPModule", "DTensor"}:
        raise InputError("The model is sharded over ranks. Load its full state dict into a plain module and pass that.")


def _hold(module: nn.Module, undo: ExitStack) -> None:
    """Put a module and its children in evaluation mode, working on copies of their buffers."""
    for part in module.modules():
        undo.callback(setattr, part, "training", part.training)
        for name, buffer in part._buffers.items():
            if buffer is not None:
                undo.callback(part._buffers.__setitem__, name, buffer)
                part._buffers[name] = buffer.clone()
    # Not module.eval(): overrides of it can merge weights (LoRA), which setting the flags back would not undo.
    for part in module.modules():
        part.training = False


def _placed(tensor: torch.Tensor, device: torch.device, channels_last: bool) -> torch.Tensor:
    layout = CHANNELS_LAST.get(tensor.ndim * channels_last, torch.preserve_format)
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.to(device, dtype, memory_format=layout)


@contextmanager
def eval_mode(function: Any, device: torch.device) -> Iterator[Callable[[bool], None]]:
    """Hold a model in evaluation mode. Yields a switch that puts it on `device`, in float32, channels-last or not.

    The modules that a plain callable uses are held as they are first called, and stay where they are.
    """
    with ExitStack() as undo:
        if not isinstance(function, nn.Module):
            _hold_when_called(function, undo)
            yield lambda channels_last: None
            return
        _hold(function, undo)
        originals = [(parameter, parameter.data) for parameter in function.parameters()]
        for parameter, data in originals:
            undo.callback(setattr, parameter, "data", data)
        for part in function.modules():
            for name, buffer in part._buffers.items():
                part._buffers[name] = None if buffer is None else _placed(buffer, device, False)

        def set_layout(channels_last: bool) -> None:
            for parameter, data in originals:
                parameter.data = _placed(data, device, channels_last)

        yield set_layout


def _hold_when_called(function: Any, undo: ExitStack) -> None:
    held: dict[int, nn.Module] = {}
    thread = threading.get_ident()

    def hold(module: nn.Module, _inputs: Any = None) -> None:
        if id(module) not in held and threading.get_ident() == thread:
            _refuse_shards(module)
            held.update((id(part), part) for part in module.modules())
            _hold(module, undo)

    if isinstance(owner := getattr(function, "__self__", None), nn.Module):
        hold(owner)
    undo.callback(nn.modules.module.register_module_forward_pre_hook(hold).remove)
