"""Finding a model's scores among whatever it returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from assay.core.errors import InputError, listing

MASKED = -1e30
"""Stands in for a logit of -inf, by which a model rules a class out, wherever arithmetic would make NaN of it."""

_NAMES = ("logits", "out", "output")
"""What transformers, torchvision and others call their main output."""


def _is_scores(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "f" and value.ndim > 0
    return torch.is_tensor(value) and value.is_floating_point() and value.ndim > 0


def main_output(outputs: Any) -> torch.Tensor:
    """The scores: the output itself, its entry under one of `_NAMES`, a dict's only array, or a tuple's first item."""
    if torch.is_tensor(outputs):
        return outputs
    if isinstance(outputs, np.ndarray) and outputs.dtype.kind in "biuf":
        return torch.from_numpy(outputs.copy())
    named = outputs if isinstance(outputs, Mapping) else {name: getattr(outputs, name, None) for name in _NAMES}
    if (name := next((name for name in _NAMES if named.get(name) is not None), None)) is not None:
        return main_output(named[name])
    if isinstance(outputs, Mapping):
        if len(scores := [value for value in outputs.values() if _is_scores(value)]) == 1:
            return main_output(scores[0])
        raise InputError(
            f"The model returns a dict of {listing(outputs) or 'nothing'}, and none is plainly its scores. "
            "Call that one 'logits', or wrap the model in a function that returns it."
        )
    if isinstance(outputs, tuple | list) and outputs and hasattr(outputs[0], "shape"):
        return main_output(outputs[0])
    hint = " If it is a detector, use --task detection (assay.Model(task='detection'))." * isinstance(outputs, list)
    raise InputError(f"The model must return a tensor of scores, not a {type(outputs).__name__}.{hint}")
