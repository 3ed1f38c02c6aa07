"""COCO's AP by a drop-in replacement for pycocotools."""

import contextlib
import importlib
import io
from typing import Any


def average_precision(package: str, truth: Any, detections: Any, kind: str = "bbox") -> float:
    """From paths; or from a truth that is loaded and indexed already, and an array of detections."""
    module = importlib.import_module(package)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = module.COCO(truth) if isinstance(truth, str) else truth
        evaluation = module.COCOeval(truth, truth.loadRes(detections), kind)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return float(evaluation.stats[0])
