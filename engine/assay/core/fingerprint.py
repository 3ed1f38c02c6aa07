"""Hashes of the data that Python objects hold: numbers, texts, arrays, and the weights and attributes of modules.

Code is not hashed. What code computes is told by running it, in `assay.models.probes`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import torch

from assay.core.hashing import digest

_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
_LANES = 1024


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    return dense.contiguous().flatten().view(torch.uint8)


def _lane_sums(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's words, added up in whole numbers: the same on every device, and as fast as reading them."""
    content = _bytes_of(tensor)
    if not (whole := len(content) // (8 * _LANES) * 8 * _LANES):
        return content
    aligned = content.clone() if content.storage_offset() % 8 else content
    rows = aligned[:whole].view(torch.int64).view(-1, _LANES)
    # Sums down the columns alone would not change if rows were swapped.
    sums = rows.sum(dim=0), rows.sum(dim=1)
    return torch.cat([*(each.view(torch.uint8) for each in sums), content[whole:]])


def _held_by(module: torch.nn.Module) -> Iterator[Any]:
    """A module's tensors, and each layer's kind and public attributes."""
    yield dict(module.named_buffers()) | module.state_dict()
    for name, layer in module.named_modules():
        attributes = {key: value for key, value in vars(layer).items() if key not in _BOOKKEEPING and key[0] != "_"}
        yield name, type(layer).__qualname__, attributes
    if isinstance(module, torch.jit.ScriptModule) and hasattr(module, "forward"):  # Freezing makes weights constants.
        yield list(module.code_with_constants[1].const_mapping.values())


def _pieces(value: Any, of_tensor: Callable[[torch.Tensor], torch.Tensor], seen: dict[int, Any]) -> Iterator[Any]:
    """Texts and buffers that stand for a value. An object of any other kind counts by its class."""
    if isinstance(value, int | float | str | bytes | np.generic | None):
        yield repr(value)
    elif isinstance(value, torch.Tensor):
        yield f"{value.dtype}{tuple(value.shape)}"
        # Memory that NumPy has seen can never be resized again, and FSDP frees its weights by resizing theirs.
        yield of_tensor(value).to("cpu", copy=True).numpy()
    elif isinstance(value, np.ndarray):
        yield repr(value.tolist()) if value.dtype.hasobject else value.tobytes()
    elif (items := _items(value, seen)) is not None:
        for item in items:
            yield from _pieces(item, of_tensor, seen)
    else:
        yield type(value).__qualname__


def _items(value: Any, seen: dict[int, Any]) -> Any:
    """What a container holds; None for anything else, and for a module or function that was met before."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, tuple | list | dict):
        return value.items() if isinstance(value, dict) else value
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if not isinstance(value, torch.nn.Module | FunctionType) or id(value) in seen:
        return None
    seen[id(value)] = value
    if isinstance(value, FunctionType):
        return [cell.cell_contents for cell in value.__closure__ or ()], value.__defaults__, value.__kwdefaults__
    seen |= {id(layer): layer for layer in value.modules()}
    return _held_by(value)


def fingerprint(value: Any) -> str:
    """SHA-256 of every byte. Saved FID statistics hold such a hash, so it must stay as it is."""
    return digest(_pieces(value, _bytes_of, {}))


def checksum(value: Any) -> str | None:
    """Changes when any number in `value` does, at a fraction of a fingerprint's cost. None if it cannot be read."""
    try:
        return digest(_pieces(value, _lane_sums, {}))
    except (RecursionError, ValueError):  # A container that holds itself, an empty cell, or lazy parameters.
        return None
