"""One number for a classifier's quality, and the models that no other beats at their size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from assay.core.errors import InputError, check_choice

PARTS = ("accuracy", "precision", "recall", "auc")


@dataclass(frozen=True)
class Blend:
    """L = the weighted sum of `PARTS`, less `k` times their standard deviation."""

    weights: tuple[float, ...]
    k: float

    @classmethod
    def of(cls, weights: Mapping[str, float] | Sequence[float] | None, k: float | None) -> "Blend":
        if isinstance(weights, Mapping):
            for name in weights:
                check_choice("metric in metric_weights:", name, PARTS)
            weights = [weights.get(name, 0) for name in PARTS]
        shares = (0.25,) * 4 if weights is None else tuple(map(float, weights))
        if len(shares) != 4 or min(shares) < 0 or not math.isclose(sum(shares), 1, abs_tol=1e-6):
            raise InputError(f"metric_weights takes four shares that sum to 1, for {', '.join(PARTS)}; not {shares}.")
        if k is not None and not 0 <= k < math.inf:
            raise InputError(f"k must be a finite number from 0 up, not {k}.")
        return cls(shares, 2 * min(shares) if k is None else float(k))

    @property
    def greatest_safe_k(self) -> float:
        """Above it, raising one metric can lower L."""
        return 4 * min(self.weights) / math.sqrt(3)

    def __call__(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """`values` has `PARTS` along its first axis."""
        total, deviation = np.tensordot(self.weights, values, 1), np.std(values, axis=0)
        return {"sum": total, "std": deviation, "L": total - self.k * deviation}


def pareto(sizes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Whether no other model is as small and as good, and better in one. False where either is NaN."""
    no_worse = (sizes[:, None] <= sizes) & (scores[:, None] >= scores)
    return ~(no_worse & ~no_worse.T).any(axis=0) & no_worse.diagonal()
