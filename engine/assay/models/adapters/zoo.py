"""timm and torchvision models, with the preprocessing that they were published with."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from assay.core.errors import InputError, unknown
from assay.core.preprocessing import Preprocessing, as_size
from assay.models.checkpoints import State, load_state, without_wrapper
from assay.models.detectors import Detector
from assay.models.network import Network

IMAGENET_CLASSES = 1000
_CONVOLUTIONS = (torch.nn.Conv2d, torch.nn.Conv3d)


@contextmanager
def fetching(spec: str) -> Iterator[None]:
    """Report a failed download as bad input. Each hub client has exceptions of its own."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot load {spec}: {str(error).strip().partition(chr(10))[0]}") from error


def imagenet_classes() -> list[tuple[str, ...]]:
    """For each of the 1,000 classes: its short name, WordNet id, full description and synonyms."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    described = ((wnid, info.label_name_to_description(wnid)) for wnid in info.label_names())
    return [(text.split(", ")[0], wnid, text, *text.split(", ")[1:]) for wnid, text in described]


def first_channels(module: torch.nn.Module) -> int | None:
    """The input channels of a module's first convolution."""
    return next((part.in_channels for part in module.modules() if isinstance(part, _CONVOLUTIONS)), None)


def _with_state(build: Callable[..., torch.nn.Module], state: State, channels: str | None = None) -> torch.nn.Module:
    """Build an architecture with the checkpoint's number of classes (and of channels), and load the checkpoint."""
    module = build()
    state = without_wrapper(state, module)
    layers = [name for name, part in module.named_modules() if isinstance(part, torch.nn.Conv2d | torch.nn.Linear)]
    first, last = (state.get(f"{layers[at]}.weight") for at in (0, -1))
    if first is not None and last is not None:
        module = build(num_classes=len(last), **({channels: first.shape[1]} if channels else {}))
    load_state(module, state)
    return module


def from_timm_module(module: Any, name: str) -> Network:
    """A module that carries timm's `pretrained_cfg`."""
    config: Mapping[str, Any] = module.pretrained_cfg
    size = as_size(getattr(getattr(module, "patch_embed", None), "img_size", None) or config["input_size"][1:], "size")
    scaled = as_size([math.floor(side / (config.get("crop_pct") or 0.875)) for side in size], "resize")
    mode = config.get("crop_mode") or "center"
    if mode == "border" or scaled[0] < size[0] or (mode == "center" and size[0] != size[1]):
        raise InputError(f"Assay cannot follow how {name} pads or crops. Wrap it in a function and use assay.Model.")
    preprocessing = Preprocessing(
        size=size,
        resize=scaled if mode == "squash" else scaled[0],
        interpolation=config.get("interpolation", "bicubic"),
        channels=getattr(module, "in_chans", None) or first_channels(module),
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )
    classes: list[tuple[str, ...]] | None = None
    if len(names := config.get("label_names") or ()) == module.num_classes:
        classes = [(label,) for label in names]
    elif module.num_classes == IMAGENET_CLASSES:
        classes = imagenet_classes()
    return Network(name=name, function=module, preprocessing=preprocessing, classes=classes)


def open_timm(name: str, state: State | None) -> Network:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise unknown("timm model", name, timm.list_pretrained() if "." in name else timm.list_models())
    if ":" not in name and "." in name and name not in timm.list_pretrained():
        raise unknown("timm model", name, timm.list_pretrained())
    with fetching(f"timm:{name}"):
        if state is None:
            module = timm.create_model(name, pretrained=True)
        else:
            module = _with_state(lambda **shape: timm.create_model(name, **shape), state, "in_chans")
    return from_timm_module(module, f"timm:{name}")


def from_torchvision_detector(module: Any, name: str) -> Network:
    """These resize and normalise by themselves."""
    own = module.transform
    size = (own.fixed_size[1], own.fixed_size[0]) if own.fixed_size else (own.min_size[-1], own.max_size)
    detector = Detector(size=size, fit="stretch" if own.fixed_size else "shorter", by_itself=True)
    return Network(
        name=name,
        function=module,
        task="detection",
        detector=detector,
        preprocessing=Preprocessing(channels=len(own.image_mean)),
    )


def _detector_with_state(architecture: str, state: State, classes: int) -> torch.nn.Module:
    from torchvision import models

    module = models.get_model(architecture, weights=None, weights_backbone=None, num_classes=classes)
    load_state(module, state)
    return module


def open_torchvision(name: str, state: State | None, classes: Sequence[str] | None) -> Network:
    """`name` is an architecture, optionally with its weights: ``resnet50.IMAGENET1K_V1``."""
    from torchvision import models

    architecture, _, tag = name.partition(".")
    detectors = models.list_models(models.detection)
    if architecture not in (known := models.list_models(models) + detectors):
        raise unknown("torchvision model", architecture, known)
    choices = models.get_model_weights(architecture).__members__
    if (weights := choices.get(tag.upper() or "DEFAULT")) is None:
        raise unknown("weights", tag, choices)
    with fetching(f"torchvision:{name}"):
        if state is None:
            module = models.get_model(architecture, weights=weights)
        elif architecture in detectors:
            module = _detector_with_state(architecture, state, len(classes or weights.meta["categories"]))
        else:
            module = _with_state(lambda **shape: models.get_model(architecture, **shape), state)
    if architecture in detectors:
        names = [(category,) for category in weights.meta["categories"]]
        return replace(from_torchvision_detector(module, f"torchvision:{name}"), classes=names)
    transform = weights.transforms()
    preprocessing = Preprocessing(
        size=as_size(transform.crop_size, "size"),
        resize=transform.resize_size[0],
        interpolation=transform.interpolation.value,
        channels=3,
        mean=tuple(transform.mean),
        std=tuple(transform.std),
    )
    outputs = len([*module.parameters()][-1])
    known_classes = imagenet_classes() if outputs == IMAGENET_CLASSES else None
    return Network(name=f"torchvision:{name}", function=module, preprocessing=preprocessing, classes=known_classes)
