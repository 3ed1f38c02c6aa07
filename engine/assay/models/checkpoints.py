"""State dicts from files, in the forms that cannot run code."""

import hashlib
import io
import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from assay.core.errors import InputError, listing

State = Mapping[str, torch.Tensor]

_OLD_FORMAT = tuple(pickle.dumps(torch.serialization.MAGIC_NUMBER, own) for own in range(pickle.HIGHEST_PROTOCOL + 1))
"""How a file from before torch 1.6 begins, in each of pickle's protocols. torch has no safe way to read one."""


class _Skipped:
    """Takes the place of any object in a checkpoint that is not a tensor, a number, a text or a container."""

    def __init__(self, *_arguments: Any) -> None:
        pass

    def __setstate__(self, _state: Any) -> None:
        pass


class _AnyDict:
    """Takes the place of a subclass of dict, which torch fills only if it is one of the standard ones."""

    def __new__(cls, *_arguments: Any) -> Any:
        return OrderedDict()


def _stand_ins(path: Path) -> list[Any]:
    """Has torch use a stand-in wherever the file names a class or a function, so that none of those ever runs.

    Training scripts save their arguments and NumPy scores beside the weights. Only the weights are wanted.
    """
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    return [(_AnyDict if name.lower().endswith("dict") else _Skipped, name) for name in names]


def _load(path: Path, trusted: str | None) -> Any:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    with path.open("rb") as file:
        content = file.read() if file.peek().startswith(_OLD_FORMAT) else None
    if content is None:
        with torch.serialization.safe_globals(_stand_ins(path)):
            return torch.load(path, map_location="cpu", weights_only=True)
    if hashlib.sha256(content).hexdigest() != trusted:
        raise InputError(
            f"{path} has the format from before torch 1.6, which does not load without running code. If you trust "
            "the file, convert it with torch.save(torch.load(OLD, 'cpu', weights_only=False), NEW)."
        )
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)


def read_state(file: str | Path, trusted: str | None = None) -> State:
    """The state dict in a file, also where a trainer nested it under a usual key.

    `trusted` is the SHA-256 of a published file that is known to be harmless. Only that may have torch's old format.
    """
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist.")
    try:
        state = _load(path, trusted)
    except InputError:
        raise
    except (
        pickle.UnpicklingError,
        safetensors.SafetensorError,
        RuntimeError,
        EOFError,
        KeyError,
        OSError,
        ValueError,
        TypeError,
    ) as error:
        raise InputError(
            f"{path} is not a state dict that loads without running code. Save model.state_dict() alone."
        ) from error
    for key in ("state_dict", "model_state_dict", "model_state", "model", "net"):
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if isinstance(state.get("model") if isinstance(state, Mapping) else state, _Skipped):
        raise InputError(
            f"{path} holds a whole model, which does not load without running code. Save its state_dict()."
        )
    if not isinstance(state, Mapping):
        raise InputError(f"{path} holds a {type(state).__name__}, not a state dict.")
    return state


def without_wrapper(state: State, module: torch.nn.Module) -> State:
    """Drop the prefixes that DDP, torch.compile and Lightning put before every key."""
    wanted = module.state_dict().keys()
    while state and state.keys() != wanted:
        prefixes = {key.partition(".")[0] for key in state}
        if len(prefixes) > 1 or not prefixes <= {"module", "_orig_mod", "model"}:
            break
        state = {key.partition(".")[2]: value for key, value in state.items()}
    return state


def with_versions(state: State, module: torch.nn.Module) -> State:
    """Add the model's version number to a state dict. safetensors drops it, and MNASNet refuses to load without it.

    The layers get no version that the file lacks, because without one they accept the keys that older releases saved.
    """
    versioned: Any = OrderedDict(state)
    versioned._metadata = getattr(state, "_metadata", None) or {"": {"version": module._version}}
    return versioned


def misfit(error: RuntimeError) -> InputError:
    """Turn an error of ``load_state_dict`` into bad input. The error's first line is only a heading."""
    return InputError(f"The weights do not fit the model: {str(error).splitlines()[:2][-1].strip()[:300]}")


def load_state(module: torch.nn.Module, state: State) -> None:
    try:
        missing, unexpected = module.load_state_dict(
            with_versions(without_wrapper(state, module), module), strict=False
        )
    except RuntimeError as error:
        raise misfit(error) from error
    if missing or unexpected:
        raise InputError(
            f"The weights do not fit the model. Missing: {listing(missing, 4) or 'none'}. "
            f"Not in the model: {listing(unexpected, 4) or 'none'}."
        )
