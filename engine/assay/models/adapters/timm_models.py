"""timm models, with the preprocessing of their `pretrained_cfg`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from assay.core.errors import unknown
from assay.core.preprocessing import Preprocessing, as_size
from assay.models.adapters.transforms import check_followed, not_followed
from assay.models.adapters.zoo import IMAGENET_CLASSES, fetching, first_channels, imagenet_classes, layer_shapes
from assay.models.checkpoints import State, load_state, without_wrapper
from assay.models.network import Network


def _with_state(name: str, state: State) -> torch.nn.Module:
    """Build an architecture with the checkpoint's numbers of classes and channels, and load the checkpoint."""
    import timm

    module = timm.create_model(name)
    if shapes := layer_shapes(module, without_wrapper(state, module)):
        module = timm.create_model(name, in_chans=shapes[0], num_classes=shapes[1])
    load_state(module, state)
    return module


def _check(module: Any, name: str, preprocessing: Preprocessing) -> None:
    """Compare with timm's own transform. The test image is RGB, so a normalisation for other channels is left out."""
    from timm.data import create_transform, resolve_model_data_config

    if len(preprocessing.mean) != 3:
        preprocessing = replace(preprocessing, mean=(0.0,), std=(1.0,))
    own = {"input_size": (3, *(preprocessing.size or ())), "mean": preprocessing.mean, "std": preprocessing.std}
    check_followed(name, create_transform(**resolve_model_data_config(module) | own), preprocessing)


def from_timm_module(module: Any, name: str) -> Network:
    """The network of a module that carries timm's `pretrained_cfg`."""
    config: Mapping[str, Any] = module.pretrained_cfg
    size = as_size(getattr(getattr(module, "patch_embed", None), "img_size", None) or config["input_size"][1:], "size")
    scaled = as_size([math.floor(side / (config.get("crop_pct") or 0.875)) for side in size], "resize")
    mode = config.get("crop_mode") or "center"
    if mode == "border" or scaled[0] < size[0] or (mode == "center" and size[0] != size[1]):
        raise not_followed(name)
    preprocessing = Preprocessing(
        size=size,
        resize=scaled if mode == "squash" else scaled[0],
        interpolation=config.get("interpolation", "bicubic"),
        channels=getattr(module, "in_chans", None) or first_channels(module),
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )
    _check(module, name, preprocessing)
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
        module = timm.create_model(name, pretrained=True) if state is None else _with_state(name, state)
    return replace(from_timm_module(module, f"timm:{name}"), knows_normalisation=state is None)
