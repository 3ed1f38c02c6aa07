"""torchvision's classifiers, detectors and segmenters, built and fed as their published weights were."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from assay.core.errors import unknown
from assay.core.preprocessing import Preprocessing, as_size
from assay.models.adapters.transforms import check_followed
from assay.models.adapters.zoo import IMAGENET_CLASSES, fetching, imagenet_classes, layer_shapes
from assay.models.checkpoints import State, load_state, misfit, with_versions, without_wrapper
from assay.models.detectors import Detector
from assay.models.network import Network
from assay.models.segmenters import Segmenter

_AUXILIARY_HEADS = ("AuxLogits.", "aux1.", "aux2.")
"""The auxiliary heads of Inception and GoogLeNet. Only training uses them, so a checkpoint's may be absent or stale."""


class _WithState:
    """Published weights as a builder sees them, but with a user's tensors and number of classes.

    A builder sets options by the weights that it is given, such as Inception's ``transform_input``, and a checkpoint
    that was fine-tuned from them needs the same.
    """

    def __init__(self, published: Any, state: State, classes: int) -> None:
        self._published, self._state = published, state
        self.meta = published.meta | {"categories": [""] * classes}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._published)

    def __eq__(self, other: object) -> bool:
        return other is self._published

    def __hash__(self) -> int:
        return hash(self._published)

    def get_state_dict(self, *_arguments: Any, **_options: Any) -> State:
        return copy.copy(self._state)


def _build(architecture: str, published: Any, state: State, classes: int) -> torch.nn.Module:
    from torchvision import models

    try:
        return models.get_model(architecture, weights=_WithState(published, state, classes))
    except RuntimeError as error:
        raise misfit(error) from error


def _classifier_with_state(architecture: str, published: Any, state: State) -> torch.nn.Module:
    from torchvision import models

    has_heads = {"init_weights": False} if architecture in ("inception_v3", "googlenet") else {}
    plain = models.get_model(architecture, **has_heads)
    state = {name: own for name, own in without_wrapper(state, plain).items() if not name.startswith(_AUXILIARY_HEADS)}
    _, classes = layer_shapes(plain, state) or (3, IMAGENET_CLASSES)
    if has_heads:
        sized = models.get_model(architecture, num_classes=classes, **has_heads).state_dict()
        state |= {name: torch.zeros_like(own) for name, own in sized.items() if name.startswith(_AUXILIARY_HEADS)}
    return _build(architecture, published, with_versions(state, plain), classes)


def _detector_with_state(architecture: str, published: Any, state: State, classes: int) -> torch.nn.Module:
    """Build the detector with the kind of batch norm that the checkpoint has.

    torchvision freezes the batch norms of a detector that it builds with weights, and those have other keys.
    """
    from torchvision import models

    plain = models.get_model(architecture, weights=None, weights_backbone=None, num_classes=classes)
    if (state := without_wrapper(state, plain)).keys() != plain.state_dict().keys():
        return _build(architecture, published, state, classes)
    load_state(plain, state)
    return plain


def from_torchvision_detector(module: Any, name: str) -> Network:
    """The network of a torchvision detector, which resizes and normalises its own input."""
    own = module.transform
    size = (own.fixed_size[1], own.fixed_size[0]) if own.fixed_size else (own.min_size[-1], own.max_size)
    detector = Detector(size=size, fit="stretch" if own.fixed_size else "shorter", by_itself=True)
    return Network(
        name=name,
        function=module,
        knows_normalisation=True,
        task="detection",
        detector=detector,
        preprocessing=Preprocessing(channels=len(own.image_mean)),
    )


def _segmenter(architecture: str, weights: Any, state: State | None, classes: Sequence[str] | None) -> Network:
    from torchvision import models

    names, transform = classes or weights.meta["categories"], weights.transforms()
    if state is None:
        module = models.get_model(architecture, weights=weights)
    else:
        module = models.get_model(architecture, weights_backbone=None, num_classes=len(names))
        state = {name: own for name, own in state.items() if "aux_classifier." not in name}
        load_state(module, state)
    return Network(
        name=f"torchvision:{architecture}",
        function=module,
        preprocessing=Preprocessing(channels=3, mean=tuple(transform.mean), std=tuple(transform.std)),
        knows_normalisation=state is None,
        task="segmentation",
        segmenter=Segmenter(size=transform.resize_size[0]),
        classes=[(name,) for name in names],
    )


def open_torchvision(name: str, state: State | None, classes: Sequence[str] | None) -> Network:
    """`name` is an architecture, optionally with its weights: ``resnet50.IMAGENET1K_V1``."""
    from torchvision import models

    architecture, _, tag = name.partition(".")
    detectors, segmenters = models.list_models(models.detection), models.list_models(models.segmentation)
    if architecture not in (known := models.list_models(models) + detectors + segmenters):
        raise unknown("torchvision model", architecture, known)
    choices = models.get_model_weights(architecture).__members__
    if (weights := choices.get(tag.upper() or "DEFAULT")) is None:
        raise unknown("weights", tag, choices)
    with fetching(f"torchvision:{name}"):
        if architecture in segmenters:
            return _segmenter(architecture, weights, state, classes)
        if state is None:
            module = models.get_model(architecture, weights=weights)
        elif architecture in detectors:
            module = _detector_with_state(architecture, weights, state, len(classes or weights.meta["categories"]))
        else:
            module = _classifier_with_state(architecture, weights, state)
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
    check_followed(f"torchvision:{name}", transform, preprocessing)
    outputs = len([*module.parameters()][-1])
    known_classes = imagenet_classes() if outputs == IMAGENET_CLASSES else None
    return Network(
        name=f"torchvision:{name}",
        function=module,
        preprocessing=preprocessing,
        knows_normalisation=state is None,
        classes=known_classes,
    )
