"""The scores of a sweep. A curve is its headline metric, clean and at each strength of one perturbation."""

from typing import Any

import numpy as np
import pandas as pd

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


def totals(
    series: pd.DataFrame, names: pd.Series, values: np.ndarray, safe_fraction: float, is_constant: bool = False
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each curve's scores and the totals, from the conditions' values, or from their draws.

    `series` has each curve's ``perturbation``, ``weight`` and ``in_mpc``, and `names` each condition's perturbation.
    """
    curves = [values[(names == name).to_numpy()] for name in series["perturbation"]]
    mean, base = np.array([curve.mean(axis=0) for curve in curves]), values[0] * (np.nan if is_constant else 1)
    flat = np.array([flatness(base, curve) for curve in curves])
    safe = np.array([extreme(base, curve, safe_fraction) for curve in curves])
    score, weights, mpc = flat + safe, series["weight"].to_numpy(), mean[series["in_mpc"]].mean(axis=0)
    steadiness = np.average(score[weights > 0], axis=0, weights=weights[weights > 0])
    overall = {"clean": values[0], "mpc": mpc, "rpc": ratio(mpc, base), "robustness": steadiness}
    return {"mean": mean, "flatness": flat, "extreme": safe, "score": score}, overall
