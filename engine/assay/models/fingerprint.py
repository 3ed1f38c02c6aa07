"""A hash of what a module computes, so that a run folder never answers for a different model."""

from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch

from assay.hashing import digest


class _Opaque(Exception):
    """The module holds something whose contents cannot be seen."""


def _code(code: CodeType) -> Iterator[Any]:
    yield from (code.co_code, repr(code.co_names))
    for constant in code.co_consts:
        yield from _code(constant) if isinstance(constant, CodeType) else _value(constant)


def _value(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield f"{value.dtype}{tuple(value.shape)}"
        plain = value.dequantize() if value.is_quantized else value.detach().to_dense()
        yield plain.cpu().contiguous().flatten().view(torch.uint8).numpy()
    elif isinstance(value, np.ndarray):
        yield value.tobytes()
    elif isinstance(value, FunctionType):
        if value.__closure__ and not value.__module__.startswith("torch"):
            raise _Opaque
        yield from _code(value.__code__)
    elif isinstance(value, tuple | list | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _value(item)
    elif isinstance(value, int | float | str | None):
        yield repr(value)


def _parts(module: torch.nn.Module) -> Iterator[Any]:
    yield from _value(dict(module.state_dict()))
    yield from _value(dict(module.named_buffers()))
    for name, part in module.named_modules():
        yield f"{name}: {type(part).__qualname__}"
        yield from _value({key: value for key, value in vars(part).items() if key[0] != "_" and key != "training"})
        if isinstance(part, torch.jit.ScriptModule):
            yield getattr(part, "code", "")
        elif not type(part).__module__.startswith("torch."):
            for method in vars(type(part)).values():
                if isinstance(method, FunctionType):
                    yield from _code(method.__code__)


def module_digest(module: torch.nn.Module) -> str | None:
    """Covers weights, structure, plain attributes and the code of the user's classes; None if that is not enough."""
    try:
        return digest(_parts(module))
    except _Opaque:
        return None
