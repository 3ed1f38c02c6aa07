"""Ultralytics' models, as its objects or its exports describe them. Assay does not import that package."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any

from torch import nn

from assay.core.errors import InputError
from assay.core.preprocessing import Preprocessing, Size, as_size
from assay.models.adapters.yolo import rtdetr_detector, yolo_detector
from assay.models.network import Network
from assay.models.options import Model


def described(
    network: Network, options: Model, *, task: str, head: str, names: Mapping[int, str] | None, size: Size
) -> Network:
    """The network with the preprocessing, the classes and the decoding that go with its `task` and `head`."""
    classes = [(str(names[label]),) for label in range(len(names))] if names else None
    network, channels = replace(network, knows_normalisation=True, classes=classes), network.preprocessing.channels
    if task == "classify":
        preprocessing = Preprocessing(size=size, resize=size[0] if size[0] == size[1] else None, channels=channels)
        return replace(network, task="classification", preprocessing=preprocessing)
    if task not in ("detect", "segment"):
        raise InputError(f"{network.name} is a YOLO {task} model; Assay reads detect, segment and classify models.")
    count, is_rtdetr = len(options.classes or classes or ()) or None, "rtdetr" in head.casefold().replace("-", "")
    detector = rtdetr_detector(size, count) if is_rtdetr else yolo_detector(size, count, options.nms_iou)
    return replace(network, task="detection", detector=detector, preprocessing=Preprocessing(channels=channels))


def is_ultralytics(given: Any) -> bool:
    """Whether it is one of that package's whole models, such as ``YOLO(...)`` or the module inside it."""
    return any(kind.__module__ in ("ultralytics.engine.model", "ultralytics.nn.tasks") for kind in type(given).__mro__)


def from_object(given: Any, options: Model) -> Network:
    """Works on a copy: its heads cache their anchors, and calling ``train`` on the wrapper would start training."""
    inner = given.model if hasattr(given, "overrides") else given
    if not isinstance(inner, nn.Module):
        raise InputError(f"This YOLO object wraps the export {inner}. Pass that file itself.")
    module: Any = copy.deepcopy(inner)
    head, trained = type(module.model[-1]).__name__, getattr(module, "args", {})
    task = next((own for own in ("classify", "segment", "pose", "obb") if own in head.casefold()), "detect")
    side = trained.get("imgsz") if isinstance(trained, Mapping) else getattr(trained, "imgsz", None)
    network = Network(
        name=type(module).__name__,
        function=module,
        select=itemgetter(1),  # A classifier gives its probabilities, and then its logits.
        preprocessing=Preprocessing(channels=module.yaml.get("channels", 3)),
    )
    size = as_size(options.size or side or (224 if task == "classify" else 640), "size")
    network = described(network, options, task=task, head=head, names=module.names, size=size)
    if (detector := network.detector) is None:
        return network
    return replace(network, detector=replace(detector, decode=lambda outputs, size: detector.decode(outputs[0], size)))
