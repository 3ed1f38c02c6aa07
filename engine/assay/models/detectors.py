"""What sets a detector apart: it resizes after the perturbation, and its outputs become boxes on the original image."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from assay.core.errors import InputError, listing
from assay.core.formatting import count
from assay.core.pixels import send, to_dtype, to_float
from assay.core.preprocessing import Size, region

_PADDING = 114 / 255
"""The grey of YOLO's letterbox."""


MaskScores = Callable[[int, torch.Tensor], torch.Tensor]
"""Takes an image's row in the batch and the indices of k of its detections, and returns (k, h, w) mask scores.

A score is above 0 inside the mask. Masks are made on demand, since all of a batch's would not fit in memory.
"""


class Detections(NamedTuple):
    """(n, k, 4) float64 xyxy `boxes` in shares of the image; (n, k) `scores` and `labels`; and which are `real`."""

    boxes: torch.Tensor
    scores: torch.Tensor
    labels: torch.Tensor
    real: torch.Tensor
    masks: MaskScores | None = None


Decode = Callable[[Any, Size], Detections | Sequence[Mapping[str, Any]]]
"""From a model's outputs and its input's size to boxes in pixels of that input: padded, or as torchvision's dicts."""


def corners(centres: torch.Tensor) -> torch.Tensor:
    """From cxcywh to xyxy."""
    return torch.cat([centres[..., :2] - centres[..., 2:] / 2, centres[..., :2] + centres[..., 2:] / 2], dim=-1)


def as_given(outputs: Any, size: Size) -> Any:
    return outputs


@dataclass(frozen=True, kw_only=True)
class Detector:
    """How an image is fitted to the model, and how the outputs are read.

    Attributes:
        fit: ``stretch`` to `size`; ``letterbox`` into it; or ``shorter``, with `size` the shorter side and the longest.
        by_itself: Whether the model does that resize on its own.
        decoding: What `decode` does, for the result's settings.
        confidence_cut: The confidence up to which the model itself drops boxes, if that lowers its AP.
    """

    size: Size | None = None
    fit: str = "stretch"
    antialias: bool = True
    by_itself: bool = False
    decode: Decode = as_given
    decoding: str = "boxes, scores and labels as the model returns them"
    confidence_cut: float | None = None

    def resized_size(self, height: int, width: int) -> Size:
        if self.size is None or self.fit == "stretch":
            return self.size or (height, width)
        if self.fit == "letterbox":
            scale = min(Fraction(self.size[0], height), Fraction(self.size[1], width))
            return math.ceil(height * scale), math.ceil(width * scale)
        shorter, longer = sorted((height, width))
        wanted = min(self.size[0], self.size[1] * shorter / longer)
        sides = max(1, round(wanted)), int(wanted * longer / shorter)
        return (height, width) if sides[0] == shorter else sides if height <= width else sides[::-1]

    def resize(self, pixels: torch.Tensor) -> torch.Tensor:
        """Resize images for the model, bilinearly. They keep their dtype."""
        if pixels.ndim != 4:
            raise InputError(f"Detectors take images, not volumes of shape {tuple(pixels.shape[1:])}.")
        if (size := self.resized_size(*pixels.shape[2:])) == pixels.shape[2:]:
            return pixels
        resized = functional.interpolate(to_float(pixels), size, mode="bilinear", antialias=self.antialias)
        return to_dtype(resized, pixels.dtype) if pixels.dtype == torch.uint8 else resized

    def __call__(self, model: Callable[[torch.Tensor], Any], pixels: torch.Tensor) -> Detections:
        images = pixels if self.by_itself else self.resize(pixels)
        (height, width), top, left = images.shape[2:], 0, 0
        if self.size and self.fit == "letterbox":
            rows, columns = self.size[0] - height, self.size[1] - width
            top, left = rows // 2, columns // 2
            images = functional.pad(to_float(images), (left, columns - left, top, rows - top), value=_PADDING)
        found = self.decode(model(images), (images.shape[2], images.shape[3]))
        boxes, scores, labels, real, masks = found if isinstance(found, Detections) else _padded(found, images)
        boxes, scores, labels = (send(each, images.device) for each in (boxes.double(), scores.double(), labels.long()))
        shares = torch.stack([(boxes[..., 0::2] - left) / width, (boxes[..., 1::2] - top) / height], dim=3).flatten(2)
        if self.fit == "letterbox":
            shares, masks = shares.clamp(0, 1), masks and partial(_cropped, masks, region((top, left), (height, width)))
        return Detections(shares, scores, labels, send(real, images.device), masks)

    def describe(self) -> dict[str, str]:
        fits = {
            "stretch": "resize to {} x {}, bilinear",
            "letterbox": "letterbox into {} x {}, bilinear, centred on grey 114",
            "shorter": "shorter side to {}, longer at most {}, bilinear",
        }
        geometry = (
            fits[self.fit].format(*self.size) + " (by the model)" * self.by_itself
            if self.size
            else "each image at its own size"
        )
        return {"geometry": geometry, "decoding": self.decoding}


def _cropped(masks: MaskScores, inside: Any, row: int, places: torch.Tensor) -> torch.Tensor:
    return masks(row, places)[inside]


def _listed(each: Sequence[Any], row: int, places: torch.Tensor) -> torch.Tensor:
    """The `MaskScores` of torchvision's dicts, whose masks are (k, h, w) or (k, 1, h, w) probabilities or booleans."""
    masks = torch.as_tensor(each[row]["masks"])
    return masks[places.to(masks.device)].flatten(0, -3).to(places.device, torch.float32) - 0.5


def _kind_of(outputs: Any) -> str:
    if isinstance(outputs, Mapping):
        return f"a dict of {listing(list(map(repr, outputs)))}"
    if isinstance(outputs, list | tuple) and outputs:
        return f"a list of {len(outputs)}, whose first item is {_kind_of(outputs[0])}"
    return f"a {type(outputs).__name__}"


def _padded(outputs: Any, images: torch.Tensor) -> Detections:
    """Pad torchvision's list of dicts into `Detections`, in a number of kernel launches that is fixed for any batch."""
    keys = ("boxes", "scores", "labels")
    if (
        not isinstance(outputs, list | tuple)
        or len(outputs) != len(images)
        or not all(isinstance(each, Mapping) and set(keys) <= set(each) for each in outputs)
    ):
        raise InputError(
            "A detector must return a list of dicts of 'boxes' (pixel xyxy), 'scores' and 'labels', one per image. "
            f"For {count(len(images), 'image')}, this one gave {_kind_of(outputs)}."
        )
    found = [[torch.as_tensor(each[key]) for key in keys] for each in outputs]
    for boxes, scores, labels in found:
        if not scores.shape == labels.shape == (boxes.numel() // 4,) or (boxes.numel() and boxes.shape[1:] != (4,)):
            raise InputError(
                f"A detector returned boxes, scores and labels of the shapes {tuple(boxes.shape)}, "
                f"{tuple(scores.shape)} and {tuple(labels.shape)}; they must be (k, 4), (k,) and (k,)."
            )
    counts = np.array([len(scores) for _, scores, _ in found])
    real = np.arange(counts.max()) < counts[:, None]
    places = send(torch.from_numpy(np.flatnonzero(real)), images.device)

    def column(number: int, *shape: int) -> torch.Tensor:
        parts = [send(each[number], images.device) for each in found if len(each[1])]
        values = torch.cat(parts) if parts else torch.empty((0, *shape), device=images.device)
        return values.new_zeros((real.size, *shape)).index_copy(0, places, values).view(*real.shape, *shape)

    masks = partial(_listed, outputs) if all("masks" in each for each in outputs) else None
    return Detections(column(0, 4), column(1), column(2), torch.from_numpy(real), masks)
