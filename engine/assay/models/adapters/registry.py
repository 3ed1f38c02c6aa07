"""From whatever the user passed as `model` to a network."""

import copy
import os
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from assay.core.errors import InputError, check_choice, listing, unknown
from assay.core.formatting import count
from assay.core.pixels import Normalisation
from assay.core.preprocessing import Preprocessing, as_size, per_channel
from assay.core.scripts import names_function, user_function
from assay.models.adapters import exported, ultralytics
from assay.models.adapters.huggingface import open_hub
from assay.models.adapters.onnx import open_onnx
from assay.models.adapters.timm_models import from_timm_module, open_timm
from assay.models.adapters.torchvision_models import from_torchvision_detector, open_torchvision
from assay.models.adapters.zoo import first_channels
from assay.models.checkpoints import State, load_state, read_state
from assay.models.eval_mode import unwrap
from assay.models.network import Network
from assay.models.options import Model

_SPECS = "timm:NAME, torchvision:NAME, hf:REPOSITORY, FILE.onnx, FILE.pt2, a TorchScript file or FILE.py:FUNCTION"


@dataclass(frozen=True, kw_only=True)
class DataHints:
    """What the data says about a model's input: any normalisation that it had, and whether it is files or scans."""

    normalised: Normalisation | None = None
    from_files: bool = False
    has_scans: bool = False


def _from_spec(spec: str, state: State | None, device: torch.device, options: Model) -> Network:
    library, colon, name = spec.partition(":")
    libraries: dict[str, Callable[[str, State | None], Network]] = {
        "timm": open_timm,
        "torchvision": partial(open_torchvision, classes=options.classes),
        "hf": open_hub,
    }
    if colon and library in libraries:
        return libraries[library](name, state)
    if spec.lower().endswith((".onnx", *exported.SUFFIXES)):
        if not (path := Path(spec).expanduser()).is_file():
            raise InputError(f"{spec} does not exist.")
        if path.suffix.lower() != ".onnx":
            return replace(_from_function(exported.load_program(path, device), state), name=path.name)
        if state is not None:
            raise InputError(f"{path.name} holds its own weights, as every ONNX file does. Drop --weights (weights=).")
        return open_onnx(path, device, options)
    if colon and library.isalpha():
        raise unknown("model library", library, libraries)
    raise InputError(f"{spec!r} is not a model. Use {_SPECS}; pass a checkpoint with --weights.")


def _from_function(given: Any, state: State | None) -> Network:
    function: Any = given.module() if isinstance(given, torch.export.ExportedProgram) else unwrap(given)
    if not callable(function):
        raise InputError(f"A model must be a module, a callable or a spec ({_SPECS}), not {type(given).__name__}.")
    if state is not None:
        if not isinstance(function, torch.nn.Module):
            raise InputError(f"Weights can only be loaded into a torch module, not a {type(function).__name__}.")
        function = copy.deepcopy(function)
        load_state(function, state)
    name = getattr(function, "__name__", type(function).__name__)
    if (example := exported.example_input(function)) is not None:
        return exported.from_graph(function, example, name)
    if getattr(function, "pretrained_cfg", None):
        return from_timm_module(function, function.pretrained_cfg.get("architecture", name))
    if hasattr(getattr(function, "transform", None), "fixed_size"):
        return from_torchvision_detector(function, name)
    return Network(name=name, function=function)


def _normalisation(network: Network, options: Model, of_data: Normalisation | None) -> Normalisation:
    """The normalisation that the user stated; or else the one that was undone on the data; or else the model's own."""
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


def apply_options(network: Network, options: Model, data: DataHints) -> Network:
    """The network with the preprocessing and the classes that the user and the data state."""
    own = network.preprocessing
    mean, std = _normalisation(network, options, data.normalised)
    size = own.size if options.size is None else as_size(options.size, "size")
    resize = own.resize
    if options.resize is not None:
        resize = as_size(options.resize, "resize")
        resize = resize if np.ndim(options.resize) else resize[0]
    elif own.resize and own.size and size and size != own.size:  # Keep the share that the crop takes.
        scaled = as_size([side * new // old for side, new, old in zip(as_size(own.resize, ""), size, own.size)], "")  # noqa: B905
        resize = max(scaled) if isinstance(own.resize, int) else scaled
    channels = options.channels or own.channels or (len(mean) if len(mean) > 1 else None)
    if channels is None and data.from_files:
        first = first_channels(network.function) if isinstance(network.function, torch.nn.Module) else None
        channels = first if first in (1, 3) else None if data.has_scans else 3
    if channels and len(mean) not in (1, channels):
        raise InputError(
            f"The model takes {count(channels, 'channel')}, but its mean has {len(mean)} values. "
            "Give the mean and std that it was trained with."
        )
    preprocessing = Preprocessing(
        size=size,
        resize=resize,
        interpolation=options.interpolation or own.interpolation,
        as_torch=own.as_torch,
        channels=channels,
        mean=tuple(mean),
        std=tuple(std),
    )
    classes = network.classes
    if options.classes is not None:
        repeated = [name for name, times in Counter(map(str, options.classes)).items() if times > 1]
        if repeated and not network.detector:  # Detectors fill the gaps in COCO's ids with "N/A".
            raise InputError(f"classes names {listing(repeated)} more than once.")
        classes = [(str(name),) for name in options.classes]
    if options.outputs is not None:
        check_choice("kind of outputs", options.outputs, ("logits", "probabilities"))
    notes, known = list(network.notes), network.knows_normalisation or options.mean is not None or bool(data.normalised)
    library = type(network.function).__module__.partition(".")[0]
    if (
        not known
        and library in ("torchvision", "transformers")
        and (mean, std) == (Preprocessing.mean, Preprocessing.std)
    ):
        notes.append(f"The model got pixels in [0, 1]. Most {library} weights need assay.Model(mean=..., std=...).")
    return replace(
        network,
        preprocessing=preprocessing,
        knows_normalisation=known,
        classes=classes,
        outputs=options.outputs or network.outputs,
        notes=notes,
    )


def load_network(options: Model, device: torch.device) -> tuple[Network, Model]:
    """The model as it comes, and the options with those of any `Model` inside them."""
    given, name, script = options.module, None, None
    given = os.fspath(given) if isinstance(given, os.PathLike) else given
    if names_function(given):
        with user_function(given) as (build, script):
            given, name = build(), Path(given).name
    while isinstance(given, Model):  # The outer options win.
        stated = {key: value for key, value in vars(options).items() if value is not None and key != "module"}
        options = replace(given, **stated)
        given = options.module
    if isinstance(options.classes, str):
        options = replace(options, classes=[options.classes])
    state = None if options.weights is None else read_state(options.weights)
    with script.active() if script else nullcontext():
        if isinstance(given, str):
            network = _from_spec(given, state, device, options)
        elif ultralytics.is_ultralytics(given):
            network = ultralytics.from_object(given, options)
            if state is not None:
                load_state(cast(torch.nn.Module, network.function), state)
        else:
            network = _from_function(given, state)
    if options.nms_iou is not None and not (network.detector and network.detector.fit == "letterbox"):
        raise InputError(f"--nms-iou (nms_iou=) applies only to YOLO models, and {name or network.name} is not one.")
    name = (name or network.name) + (f" ({Path(options.weights).name})" if options.weights else "")
    return replace(network, name=name, script=script), options


def open_network(options: Model, device: torch.device) -> Network:
    """Open a network that Assay uses as a tool and does not score, such as FID's feature extractor."""
    return apply_options(*load_network(options, device), DataHints(from_files=True))
