"""The names of a model's metrics. One class's figure is the name, a slash and the class, as in ``recall/malignant``."""

import re

from assay.core.errors import InputError

CLASS_RATES = ("recall", "specificity", "precision", "npv", "f1")
ALIASES = {"sensitivity": "recall", "ppv": "precision"}
CLASS_FIGURES = (*CLASS_RATES, *ALIASES, "auc")
USUAL_SPECIFICITIES = ("sensitivity_at_90", "sensitivity_at_95")
OVERLAPS, SURFACES = ("dice", "iou", "miou", "pixel_accuracy"), ("hd95", "surface_dice")
CASE_FIGURES = ("dice", "iou", *SURFACES)
"""Those of a segmenter's that are taken for each case and class."""

_LOWER_IS_BETTER = re.compile(
    r"hd95|ece|brier|(relative_)?m?ce|.*(miss|alarm)_rate|misses|false_alarms|pair_hamming|r?mse|map?e|.*_(errors|gain)"
    r"|(.*_)?fid|kid|naturalness|high_res|(occlusion|pose)(_in_mask)?|identity|expression"
)
_AT_SPECIFICITY = re.compile(r"sensitivity_at_(\d+(?:\.\d+)?)")


def split_metric(metric: str) -> tuple[str, str | None]:
    """Its name, and its class if it has one."""
    name, slash, of_class = metric.partition("/")
    return name, of_class if slash else None


def lower_is_better(metric: str) -> bool:
    """Of any job's metrics."""
    return bool(_LOWER_IS_BETTER.fullmatch(split_metric(metric)[0]))


def specificity_in(name: str) -> float | None:
    """0.95 for ``sensitivity_at_95``, and None for any other kind of metric."""
    if not (found := _AT_SPECIFICITY.fullmatch(name)):
        return None
    if not 1 <= float(found[1]) <= 100:
        raise InputError(f"{name} needs a specificity in per cent, as in sensitivity_at_95.")
    return float(found[1]) / 100
