"""The scores of one curve: a headline metric, clean and at each strength of one perturbation."""

from collections.abc import Sequence

import numpy as np


def _defined(clean: float, values: Sequence[float]) -> bool:
    return clean > 0 and not np.isnan(values).any()


def flatness(clean: float, values: Sequence[float]) -> float:
    """max(0, 1 - sum|Ai - A0| / (n A0))."""
    if not _defined(clean, values):
        return np.nan
    return max(0.0, 1 - float(np.abs(np.subtract(values, clean)).mean()) / clean)


def is_safe(clean: float, values: Sequence[float], safe_fraction: float) -> np.ndarray:
    return np.asarray(values) >= safe_fraction * clean - 1e-12


def extreme(clean: float, values: Sequence[float], safe_fraction: float) -> float:
    """The share of strengths that keep `safe_fraction` of the clean value."""
    return float(is_safe(clean, values, safe_fraction).mean()) if _defined(clean, values) else np.nan
