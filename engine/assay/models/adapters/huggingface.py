"""Hugging Face transformers models."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from assay.core.errors import InputError, import_extra, listing
from assay.core.preprocessing import Preprocessing, Size
from assay.models.adapters import image_text
from assay.models.adapters.detr import decoder_of
from assay.models.adapters.transforms import not_followed, probe_picture, reproduces
from assay.models.adapters.zoo import IMAGENET_CLASSES, fetching, imagenet_classes
from assay.models.checkpoints import State, load_state
from assay.models.detectors import Detector
from assay.models.network import Network
from assay.models.segmenters import Segmenter

_RESAMPLING = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_INSTANCES = ("MaskFormerForInstanceSegmentation", "Mask2FormerForUniversalSegmentation")
_IMAGE_TEXT = ("CLIPModel", "SiglipModel")
_BACKGROUND = re.compile(r"back_?ground|^bg$|unlabell?ed|^void$", re.IGNORECASE)


def _processed(processor: Any, picture: np.ndarray) -> torch.Tensor:
    return processor(Image.fromarray(picture), return_tensors="pt")["pixel_values"][0].float()


def processor_normalisation(processor: Any, config: dict[str, Any]) -> Preprocessing:
    """As the processor states it, unless a black and a white picture show that it does more."""
    # The processor computes (levels * factor - mean) / std; on [0, 1] pixels the factor folds into both.
    gain = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    stated = (config["image_mean"], config["image_std"]) if config.get("do_normalize") else ([0.0], [1.0])
    mean, std = (np.atleast_1d(values) / gain for values in stated)
    flat = (_processed(processor, np.full((32, 32, 3), level, np.uint8)) for level in (0, 255))
    black, white = (each.flatten(1).median(dim=1).values.double().numpy() for each in flat)
    if not np.allclose([black, white], np.broadcast_arrays(-mean / std, (1 - mean) / std, black)[:2], atol=1e-4):
        mean, std = (-black / (white - black)).round(6), (1 / (white - black)).round(6)
    return Preprocessing(mean=tuple(mean.tolist()), std=tuple(std.tolist()))


def _resizes(config: dict[str, Any], size: Size) -> Iterator[int | Size | None]:
    """What processors with these settings resize to before they crop to `size`. Each class has its own reading."""
    stated = config.get("size") or {}
    for share in (1, config.get("crop_pct") or 1, 224 / 256):
        if stated.get("height"):
            sides = int(stated["height"] / share), int(stated["width"] / share)
            yield None if sides == size else sides
            yield sides[0]
        elif stated.get("shortest_edge"):
            yield int(stated["shortest_edge"] / share)
    yield None


def _preprocessing(processor: Any, config: dict[str, Any], detector: Detector | None, name: str) -> Preprocessing:
    """The reading of the processor's settings that makes of a picture what the processor itself does."""
    expected, normalising = _processed(processor, probe_picture()), processor_normalisation(processor, config)
    size = None if detector else tuple(expected.shape[1:])
    interpolation = _RESAMPLING.get(config.get("resample", 2), "bilinear")
    as_torch = getattr(processor, "backend", None) == "torchvision" and interpolation in ("bilinear", "bicubic")
    for resize in _resizes(config, size) if size else [None]:
        with suppress(InputError):  # A resize that is smaller than the crop.
            candidate = replace(normalising, size=size, resize=resize, interpolation=interpolation, as_torch=as_torch)
            if reproduces(expected, candidate, detector):
                return candidate
    raise not_followed(f"hf:{name}")


def _classes(labels: dict[int, str]) -> list[tuple[str, ...]]:
    names = [labels[index] for index in range(len(labels))]
    if len(names) == IMAGENET_CLASSES and names[0].startswith("tench"):
        return imagenet_classes()
    return [(name,) for name in names]


def _detector(processor: Any, config: dict[str, Any], name: str) -> Detector:
    decode = decoder_of(processor)
    size, decoding = config.get("size") or {}, f"{type(processor).__name__}'s post-processing, with no threshold"
    if size.get("height"):
        return Detector(size=(size["height"], size["width"]), decode=decode, decoding=decoding)
    if not size.get("shortest_edge") or config.get("pad_size") or "Yolos" in decoding:
        raise not_followed(f"hf:{name}")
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
        kinds = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).architectures or [""]
        has_instances = not headless and any(kind in _INSTANCES for kind in kinds)
        detects = has_instances or (not headless and any(kind.endswith("ForObjectDetection") for kind in kinds))
        segments = not headless and any(kind.endswith("ForSemanticSegmentation") for kind in kinds)
        head = "ObjectDetection" if detects else "SemanticSegmentation" if segments else "ImageClassification"
        reads_text = not headless and any(kind in _IMAGE_TEXT for kind in kinds)
        loader = getattr(transformers, kinds[0] if reads_text or has_instances else f"AutoModelFor{head}")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False) if reads_text else None
        module, report = loader.from_pretrained(
            name, output_loading_info=True, trust_remote_code=False, dtype="float32"
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    config = processor.to_dict()
    if state is not None:
        load_state(module, state)
    elif missing := sorted(key for key in report["missing_keys"] if not (headless and key.startswith("classifier"))):
        kind = "backbone" if headless else "classifier, detector or segmenter"
        raise InputError(f"hf:{name} is not a trained {kind}: it has no weights for {listing(missing, 4)}.")
    detector = _detector(processor, config, name) if detects else None
    preprocessing = _preprocessing(processor, config, detector, name)
    network = Network(
        name=f"hf:{name}",
        function=module,
        preprocessing=replace(preprocessing, channels=getattr(module.config, "num_channels", 3)),
        knows_normalisation=state is None,
    )
    if headless:
        return replace(network, function=getattr(module, "vision_model", module.base_model))
    if reads_text:
        return replace(network, task="classification", from_text=partial(image_text.classifier, module, tokenizer))
    classes = _classes(module.config.id2label) if detects or module.config.num_labels > 1 else None
    if segments:
        from_one, first = bool(config.get("do_reduce_labels") or config.get("reduce_labels")), module.config.id2label[0]
        names_background = module.config.num_labels <= 2 or bool(_BACKGROUND.search(first))
        # Fine-tuning often keeps the processor of an ADE20K checkpoint, with a shift that the new classes lack.
        segmenter = Segmenter(
            from_one=from_one and not names_background, has_background=names_background or first == "LABEL_0"
        )
        return replace(network, classes=classes, task="segmentation", segmenter=segmenter)
    return replace(network, classes=classes, task="detection" if detects else "classification", detector=detector)
