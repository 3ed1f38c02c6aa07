"""From a segmenter's scores to its classes, and from two masks to their overlaps. NumPy's arrays need no torch."""

import importlib
import math
from types import ModuleType
from typing import Any

import numpy as np


def _bodies(array: Any) -> ModuleType:
    if isinstance(array, np.ndarray):
        return importlib.import_module("assay_kernels.cpu.overlaps")
    return importlib.import_module("assay_kernels.backend").bodies("overlaps", array)


def pixel_classes(scores: Any) -> tuple[Any, Any]:
    """Each pixel's best class from a (n, classes, ...) float32 tensor, and whether each sample's scores decide.

    They do not if one is NaN, or if a pixel's best is infinite. The classes are uint8, or int16 if there are over 255.
    """
    return _bodies(scores).pixel_classes(scores)


def class_overlaps(truth: Any, predicted: Any, classes: int) -> Any:
    """(n, classes, 4) counts from two (n, ...) masks of one dtype, which are the margins of their confusion matrix.

    For each class: its pixels in both, in the truth, in the prediction, and in the truth where the prediction has
    the class before it. A value from `classes` up is void in the truth, and no class in the prediction.
    """
    shape = len(truth), math.prod(truth.shape[1:])
    return _bodies(truth).class_overlaps(truth.reshape(shape), predicted.reshape(shape), classes)
