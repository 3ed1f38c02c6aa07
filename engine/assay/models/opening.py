"""From whatever the user passed as `model` to a network."""

import copy
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from assay.errors import InputError, check_choice, listing, unknown
from assay.models.borrow import unwrap
from assay.models.checkpoints import State, load_state, read_state
from assay.models.hub import open_hub
from assay.models.network import Network
from assay.models.onnx import open_onnx
from assay.models.options import Model
from assay.models.zoo import first_channels, from_timm_module, open_timm, open_torchvision
from assay.pixels import Normalisation
from assay.preprocessing import Preprocessing, as_size, per_channel
from assay.scripts import user_script

_LIBRARIES = {"timm": open_timm, "torchvision": open_torchvision, "hf": open_hub}
_SPECS = "timm:NAME, torchvision:NAME, hf:REPOSITORY, FILE.onnx or FILE.py:FUNCTION"


def _call_builder(spec: str) -> Any:
    """Run ``file.py:function``."""
    file, _, name = spec.rpartition(":")
    with user_script(Path(file)) as module:
        if not hasattr(module, name):
            raise unknown(f"function in {file}:", name, (key for key in vars(module) if not key.startswith("_")))
        return getattr(module, name)()


def _from_spec(spec: str, state: State | None, device: torch.device) -> Network:
    library, colon, name = spec.partition(":")
    if colon and library in _LIBRARIES:
        return _LIBRARIES[library](name, state)
    if spec.lower().endswith(".onnx"):
        if not (path := Path(spec).expanduser()).is_file():
            raise InputError(f"{spec} does not exist.")
        if state is not None:
            raise InputError("An ONNX file holds its own weights; drop the weights option.")
        return open_onnx(path, device)
    if colon and library.isalpha():
        raise unknown("model library", library, _LIBRARIES)
    raise InputError(f"{spec!r} is not a model. Use {_SPECS}; pass a checkpoint with --weights.")


def _from_function(given: Any, state: State | None) -> Network:
    function = unwrap(given)
    if not callable(function):
        raise InputError(f"A model must be a module, a callable or a spec ({_SPECS}), not {type(given).__name__}.")
    if state is not None:
        if not isinstance(function, torch.nn.Module):
            raise InputError("Weights can only be loaded into a torch module.")
        function = copy.deepcopy(function)
        load_state(function, state)
    name = getattr(function, "__name__", type(function).__name__)
    if getattr(function, "pretrained_cfg", None):
        return from_timm_module(function, function.pretrained_cfg.get("architecture", name))
    return Network(name=name, function=function)


def _normalisation(network: Network, options: Model, of_data: Normalisation | None) -> Normalisation:
    """The user's statement; else the one that was undone on the data, or that the model came with."""
    own = network.preprocessing.mean, network.preprocessing.std
    if stated := per_channel(options.mean, options.std):
        return stated
    if of_data and own != (Preprocessing.mean, Preprocessing.std):
        ours, theirs = (torch.tensor(pair, dtype=torch.float64) for pair in (own, of_data))
        if (ours - theirs).abs().max() > 1e-3:
            raise InputError(
                f"The data is normalised with mean and std {of_data}, but {network.name} comes with {own}. "
                "Say which the model needs: assay.Model(model, mean=..., std=...)."
            )
    return of_data or own


def _override(network: Network, options: Model, normalised: Normalisation | None, from_files: bool) -> Network:
    own = network.preprocessing
    mean, std = _normalisation(network, options, normalised)
    size = own.size if options.size is None else as_size(options.size, "size")
    resize = own.resize
    if options.resize is not None:
        resize = options.resize if isinstance(options.resize, int) else as_size(options.resize, "resize")
    elif own.resize and own.size and size and size != own.size:  # Keep the share that the crop takes.
        scaled = as_size([side * new // old for side, new, old in zip(as_size(own.resize, ""), size, own.size)], "")  # noqa: B905
        resize = max(scaled) if isinstance(own.resize, int) else scaled
    channels = options.channels or own.channels or (len(mean) if len(mean) > 1 else None)
    if channels is None and from_files:
        module = network.function
        channels = 1 if isinstance(module, torch.nn.Module) and first_channels(module) == 1 else 3
    if channels and len(mean) not in (1, channels):
        raise InputError(
            f"The model takes {channels} channel(s), but its mean has {len(mean)}. "
            "Give the mean and std that it was trained with."
        )
    preprocessing = Preprocessing(
        size=size,
        resize=resize,
        interpolation=options.interpolation or own.interpolation,
        channels=channels,
        mean=tuple(mean),
        std=tuple(std),
    )
    classes = network.classes
    if options.classes is not None:
        if repeated := [name for name, count in Counter(map(str, options.classes)).items() if count > 1]:
            raise InputError(f"classes names {listing(repeated)} more than once.")
        classes = [(str(name),) for name in options.classes]
    if options.outputs is not None:
        check_choice("kind of outputs", options.outputs, ("logits", "probabilities"))
    notes = list(network.notes)
    library = type(network.function).__module__.partition(".")[0]
    if library in ("torchvision", "transformers") and (mean, std) == (Preprocessing.mean, Preprocessing.std):
        notes.append(f"The model got pixels in [0, 1]. Most {library} weights need assay.Model(mean=..., std=...).")
    return replace(
        network,
        preprocessing=preprocessing,
        classes=classes,
        task=options.task or network.task,
        outputs=options.outputs,
        notes=notes,
    )


def open_model(options: Model, device: torch.device, *, normalised: Normalisation | None, from_files: bool) -> Network:
    """`normalised` is what the data says of itself. Files, unlike tensors, leave the number of channels open."""
    given, name = options.module, None
    given = os.fspath(given) if isinstance(given, os.PathLike) else given
    if isinstance(given, str) and given.rpartition(":")[0].endswith(".py"):
        given, name = _call_builder(given), Path(given).name
    while isinstance(given, Model):  # The outer options win.
        stated = {key: value for key, value in vars(options).items() if value is not None and key != "module"}
        options = replace(given, **stated)
        given = options.module
    state = None if options.weights is None else read_state(options.weights)
    network = _from_spec(given, state, device) if isinstance(given, str) else _from_function(given, state)
    name = (name or network.name) + (f" ({Path(options.weights).name})" if options.weights else "")
    return _override(replace(network, name=name), options, normalised, from_files)
