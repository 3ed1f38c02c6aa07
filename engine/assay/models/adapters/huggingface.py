"""Hugging Face transformers models."""

from contextlib import ExitStack
from typing import Any

from assay.core.errors import InputError, import_extra, listing
from assay.core.preprocessing import Preprocessing, Size
from assay.models.adapters.zoo import IMAGENET_CLASSES, fetching, imagenet_classes
from assay.models.checkpoints import State, load_state
from assay.models.detectors import Detector
from assay.models.network import Network

_RESAMPLING = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_WARP_FROM = 384
"""ConvNeXt's processor, which the ResNets share, crops below this side and squashes from it on."""


def _geometry(config: dict[str, Any], name: str) -> tuple[Size, int | Size | None]:
    """An image processor's final size, and what it resizes to before cropping."""
    size, crop = config.get("size") or {}, config.get("crop_size") if config.get("do_center_crop") else None
    resize = (size["height"], size["width"]) if size.get("height") else size.get("shortest_edge")
    if isinstance(resize, int) and config.get("crop_pct") and not crop:
        return (resize, resize), int(resize / config["crop_pct"]) if resize < _WARP_FROM else None
    followed = not any(
        config.get(step) for step in ("do_flip_channel_order", "rescale_offset", "include_top", "do_pad")
    )
    if followed and resize and crop and not config.get("crop_pct"):
        return (crop["height"], crop["width"]), resize
    if followed and isinstance(resize, tuple) and not crop:
        return resize, None
    raise InputError(f"Assay cannot follow the image processor of hf:{name}. Load it yourself and use assay.Model.")


def _classes(labels: dict[int, str]) -> list[tuple[str, ...]]:
    names = [labels[index] for index in range(len(labels))]
    if len(names) == IMAGENET_CLASSES and names[0].startswith("tench"):
        return imagenet_classes()
    return [(name,) for name in names]


def _detector(processor: Any, config: dict[str, Any], name: str) -> Detector:
    def decode(outputs: Any, size: Size) -> Any:
        found = processor.post_process_object_detection(
            outputs, threshold=-1.0, target_sizes=[size] * len(outputs.logits)
        )
        # Only NaN scores fail that threshold; pass the failure on.
        failure = {"boxes": [[0.0] * 4], "scores": [float("nan")], "labels": [0]}
        return [each if len(each["scores"]) else failure for each in found]

    size, decoding = config.get("size") or {}, f"{type(processor).__name__}'s post-processing, with no threshold"
    if size.get("height"):
        return Detector(size=(size["height"], size["width"]), decode=decode, decoding=decoding)
    if not size.get("shortest_edge") or config.get("pad_size") or "Yolos" in decoding:
        raise InputError(f"Assay cannot follow the image processor of hf:{name}. Load it yourself and use assay.Model.")
    return Detector(
        size=(size["shortest_edge"], size.get("longest_edge") or 2**31), fit="shorter", decode=decode, decoding=decoding
    )


def open_hub(name: str, state: State | None, headless: bool = False) -> Network:
    """With `headless`, a classifier's trunk, or a backbone that never had a head."""
    transformers = import_extra("transformers", "hub")
    with fetching(f"hf:{name}"), ExitStack() as undo:
        if headless:  # It would warn about the new head that a backbone gets.
            undo.callback(transformers.logging.set_verbosity, transformers.logging.get_verbosity())
            transformers.logging.set_verbosity_error()
        kinds = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).architectures or ()
        detects = not headless and any(kind.endswith("ForObjectDetection") for kind in kinds)
        loader = transformers.AutoModelForObjectDetection if detects else transformers.AutoModelForImageClassification
        module, report = loader.from_pretrained(
            name, output_loading_info=True, trust_remote_code=False, dtype="float32"
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    config = processor.to_dict()
    if state is not None:
        load_state(module, state)
    elif missing := sorted(key for key in report["missing_keys"] if not (headless and key.startswith("classifier"))):
        kind = "backbone" if headless else "classifier or detector"
        raise InputError(f"hf:{name} is not a trained {kind}: it has no weights for {listing(missing, 4)}.")
    size, resize = (None, None) if detects else _geometry(config, name)
    # The processor computes (levels * factor - mean) / std; on [0, 1] pixels the factor folds into both.
    gain = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    mean, std = (config["image_mean"], config["image_std"]) if config.get("do_normalize") else ([0.0], [1.0])
    preprocessing = Preprocessing(
        size=size,
        resize=resize,
        interpolation=_RESAMPLING.get(config.get("resample", 2), "unsupported"),
        channels=getattr(module.config, "num_channels", 3),
        mean=tuple(value / gain for value in mean),
        std=tuple(value / gain for value in std),
    )
    if headless:
        trunk = getattr(module, "vision_model", module.base_model)
        return Network(name=f"hf:{name}", function=trunk, preprocessing=preprocessing)
    classes = _classes(module.config.id2label) if detects or module.config.num_labels > 1 else None
    task, detector = ("detection", _detector(processor, config, name)) if detects else ("classification", None)
    return Network(
        name=f"hf:{name}", function=module, preprocessing=preprocessing, classes=classes, task=task, detector=detector
    )
