"""A hash of what a module or a function computes, so that a run folder never answers for different code."""

from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from assay.core.hashing import digest

_LIBRARIES = ("torch", "timm", "torchvision", "transformers", "kornia", "numpy")
_BOOKKEEPING = frozenset(vars(torch.nn.Module()))


class _Opaque(Exception):
    """Something holds an object whose contents cannot be seen."""


def _in_library(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] in _LIBRARIES


class _Walk:
    """Yields texts and buffers that stand for a value. A library's functions and classes count by name."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def value(self, value: Any, *, strict: bool) -> Iterator[Any]:
        """An object of an unknown kind counts by its class, or is an error if `strict`."""
        if isinstance(value, int | float | str | bytes | np.generic | None):
            yield repr(value)
        elif isinstance(value, torch.Tensor):
            yield f"{value.dtype}{tuple(value.shape)}"
            plain = value.dequantize() if value.is_quantized else value.detach().to_dense()
            yield plain.cpu().contiguous().flatten().view(torch.uint8).numpy()
        elif isinstance(value, np.ndarray):
            yield value.tobytes()
        elif isinstance(value, tuple | list | dict | set | frozenset):
            items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            for item in value.items() if isinstance(value, dict) else items:
                yield from self.value(item, strict=strict)
        elif isinstance(value, partial):
            yield from self.value((value.func, value.args, value.keywords), strict=strict)
        elif isinstance(value, torch.nn.Module | FunctionType) and id(value) not in self._seen:
            self._seen.add(id(value))
            yield from self._function(value) if isinstance(value, FunctionType) else self._module(value)
        elif strict and not isinstance(value, type | ModuleType | BuiltinFunctionType | FunctionType | torch.nn.Module):
            raise _Opaque
        else:
            yield type(value).__qualname__

    def _code(self, code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
        yield from (code.co_code, repr(code.co_names))
        for constant in code.co_consts:
            yield from (
                self._code(constant, scope) if isinstance(constant, CodeType) else self.value(constant, strict=False)
            )
        for used in (scope[name] for name in code.co_names if name in scope):
            if not isinstance(used, FunctionType) or used.__globals__ is scope:
                yield from self.value(used, strict=False)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        if _in_library(function):
            yield function.__qualname__
            return
        yield from self._code(function.__code__, function.__globals__)
        yield from self.value((function.__defaults__, function.__kwdefaults__), strict=False)
        yield from self.value([cell.cell_contents for cell in function.__closure__ or ()], strict=True)

    def _module(self, module: torch.nn.Module) -> Iterator[Any]:
        yield from self.value(dict(module.named_buffers()) | module.state_dict(), strict=False)
        for name, part in module.named_modules():
            self._seen.add(id(part))
            yield f"{name}: {type(part).__qualname__}"
            own = {
                key: value
                for key, value in vars(part).items()
                if key not in _BOOKKEEPING and not (key[0] == "_" and _in_library(part))
            }
            yield from self.value(own, strict=False)
            yield from self.value([*part._forward_pre_hooks.values(), *part._forward_hooks.values()], strict=False)
            if isinstance(part, torch.jit.ScriptModule):
                yield getattr(part, "code", "")
            for kind in type(part).__mro__:
                if not _in_library(kind) and id(kind) not in self._seen:
                    self._seen.add(id(kind))
                    methods = [method for method in vars(kind).values() if isinstance(method, FunctionType)]
                    for method in methods:
                        yield from self._code(method.__code__, method.__globals__)


def fingerprint(thing: Any) -> str | None:
    """Covers weights, structure, plain attributes and the user's own code; None where that is not everything."""
    try:
        return digest(_Walk().value(thing, strict=True))
    except (_Opaque, RecursionError):
        return None
