"""State dicts from files, in the forms that cannot run code."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from assay.core.errors import InputError, listing

State = Mapping[str, torch.Tensor]


def read_state(file: str | Path) -> State:
    """The state dict in a file, also where a trainer nested it under a usual key."""
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, safetensors.SafetensorError, RuntimeError, EOFError, KeyError, OSError) as error:
        raise InputError(
            f"{path} is not a state dict that loads without running code. Save model.state_dict() alone."
        ) from error
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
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


def load_state(module: torch.nn.Module, state: State) -> None:
    try:
        missing, unexpected = module.load_state_dict(without_wrapper(state, module), strict=False)
    except RuntimeError as error:
        raise InputError(f"The weights do not fit the model: {str(error).splitlines()[1].strip()}") from error
    if missing or unexpected:
        raise InputError(
            f"The weights do not fit the model. Missing: {listing(missing, 4) or 'none'}. "
            f"Not in the model: {listing(unexpected, 4) or 'none'}."
        )
