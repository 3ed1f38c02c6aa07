"""`assay.Model`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Model:
    """A model, with what it needs done to its input. Each option overrides what a spec or a timm module brings.

    Attributes:
        module: A torch module, a callable, or a spec such as ``"timm:resnet18.a1_in1k"``.
        mean: With `std`, the normalisation of [0, 1] pixels that the model expects.
        std: See `mean`.
        size: The input's side, (height, width), or a volume's three sides. Without it, images keep their own size.
        resize: Resize the shorter side to this and crop the centre to `size`, instead of resizing to `size`.
        interpolation: ``"bilinear"`` (the default), ``"bicubic"``, ``"nearest"`` or ``"lanczos"``.
        channels: The number of input channels.
        task: ``"classification"``, ``"multilabel"``, ``"detection"`` or ``"segmentation"``, where neither the model
            nor the data shows it.
        patch: For a segmenter, the side or sides of a window to slide over each image or volume.
        slices: For a segmenter of images, True or an axis runs it over each volume's slices. That is the default where
            its size or its layers show that it has two axes.
        sigmoid: For a segmenter with an output for each structure: True, or for each output the mask's values that it
            covers, as ``[[1, 2, 3], [1, 3], [3]]``.
        outputs: ``"logits"`` (the default) or ``"probabilities"``.
        classes: The class names, in the order of the outputs. With one output: negative, then positive.
        subset: Choose only among the classes that the data has, as is done for ImageNet-R and -A.
        prompts: For CLIP or SigLIP, the template or templates for a class's text, with ``{}`` for its name.
        nms_iou: For a YOLO export, the IoU above which a box suppresses another; 0.7 by default, and 0.6 for v5.
        weights: A state dict or a training checkpoint to load, as safetensors or as a torch file.
    """

    module: Any
    _: KW_ONLY
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    size: int | Sequence[int] | None = None
    resize: int | Sequence[int] | None = None
    interpolation: str | None = None
    channels: int | None = None
    task: str | None = None
    outputs: str | None = None
    classes: Sequence[str] | None = None
    subset: bool | None = None
    prompts: str | Sequence[str] | None = None
    nms_iou: float | None = None
    patch: int | Sequence[int] | None = None
    slices: bool | int | None = None
    sigmoid: bool | Sequence[int | Sequence[int]] | None = None
    weights: str | Path | None = None
