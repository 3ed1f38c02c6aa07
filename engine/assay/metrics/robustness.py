"""The scores of one curve: a headline metric, clean and at each strength of one perturbation."""

from typing import Any

import numpy as np

from assay.metrics.proportions import ratio


def _defined(score: Any, clean: Any, values: Any) -> Any:
    return np.where((clean > 0) & ~np.isnan(values).any(axis=0), score, np.nan)[()]


def flatness(clean: Any, values: Any) -> Any:
    """max(0, 1 - sum|Ai - A0| / (n A0)). Strengths run along the first axis; further axes are draws."""
    return _defined(np.maximum(0, 1 - ratio(np.abs(np.subtract(values, clean)).mean(axis=0), clean)), clean, values)


def is_safe(clean: Any, values: Any, safe_fraction: float) -> np.ndarray:
    return np.asarray(values) >= safe_fraction * clean - 1e-12


def extreme(clean: Any, values: Any, safe_fraction: float) -> Any:
    """The share of strengths that keep `safe_fraction` of the clean value."""
    return _defined(is_safe(clean, values, safe_fraction).mean(axis=0), clean, values)
