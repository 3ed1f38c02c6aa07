"""The face-swap scores' formulas, their test sets' criteria, and the scales that make them comparable."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch

from assay.core.errors import InputError, check_choice

SETS = {
    "naturalness": "natural",
    "high_res": "high_res",
    "occlusion": "occlusion",
    "pose": "pose",
    "identity": "natural",
    "expression": "natural",
}
"""Each score, and the set that it is taken on."""

EYE_WEIGHT = 0.2
NATURAL_SIDES, HIGH_RES_SIDE = (256, 512), 1024
YAW, PITCH, COVERED = 60, 30, 0.3
NO_FACE_IDENTITY = 2.0

POWERS = {"mse": 2, "l1": 1}
_NO_FACE_EXPRESSION = 0.01
_SCALES = {"naturalness": 25.0, "high_res": 25.0, "occlusion": 0.001, "pose": 0.002, "expression": 0.0002}
"""The value that maps to 1/2. Under L1, expression's scale and penalty are the roots of those for MSE."""


def is_extreme(yaw: Any, pitch: Any) -> Any:
    return (abs(yaw) > YAW) | (abs(pitch) > PITCH)


def identity(to_source: torch.Tensor, to_template: torch.Tensor, found: torch.Tensor) -> torch.Tensor:
    """From the cosines of the results' recognition features."""
    return torch.where(found, 1 - to_source + to_template, NO_FACE_IDENTITY)


def expression(shifts: torch.Tensor, found: torch.Tensor, norm: str) -> torch.Tensor:
    """From (n, points, 2) shifts of landmarks, in face-box diagonals."""
    power = POWERS[norm]
    return torch.where(found, shifts.abs().pow(power).mean(dim=(1, 2)), _NO_FACE_EXPRESSION ** (power / 2))


def masked_error(templates: torch.Tensor, results: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """The mean of (mask x (template - result))^2 over each whole image."""
    return (templates - results).mul_(masks).square_().mean(dim=(1, 2, 3))


def mapped(score: str, value: float, norm: str, likeness: float = 0.0) -> float:
    """Into [0, 1], higher being better. NaN stays NaN.

    `likeness` is the mean cosine between sources and templates. Copying a template then gets 0 for identity, and
    copying a source 1, however alike the recognition network finds strangers.
    """
    if score == "identity":
        if math.isnan(value) or likeness > 1 - 1e-6:
            return value * 0
        return min(max(round((2 - likeness - value) / (2 - 2 * likeness), 5), 0.0), 1.0)
    return 1 / (1 + value / _SCALES[score] ** (POWERS[norm] / 2 if score == "expression" else 1))


def checked_weights(given: Mapping[str, float] | None) -> dict[str, float]:
    """A weight for each score; 1 where none is given."""
    for score, weight in (given or {}).items():
        check_choice("score", score, SETS)
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise InputError(f"The weight of {score} must be a number from 0 up, not {weight!r}.")
    weights = {score: float((given or {}).get(score, 1)) for score in SETS}
    if not any(weights.values()):
        raise InputError("At least one score needs a weight above 0.")
    return weights


def totals(scores: Mapping[str, float], weights: Mapping[str, float]) -> tuple[float, float]:
    """The weighted arithmetic and geometric means of those mapped scores that are not NaN."""
    counted = {score: weights[score] for score, value in scores.items() if weights[score] and not math.isnan(value)}
    if not counted:
        return math.nan, math.nan
    terms = [(scores[score], weight / sum(counted.values())) for score, weight in counted.items()]
    return sum(value * share for value, share in terms), math.prod(value**share for value, share in terms)
