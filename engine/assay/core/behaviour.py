"""What a model did on a few probe images, in a form that can be saved and compared on other hardware."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_FARTHEST = 1e9
TOLERANCE = 1e-4
"""How far float32 rounding may move a model's outputs, as a share of their size."""


def _mismatch(first: np.ndarray, second: np.ndarray) -> float:
    """The distance within which three quarters of the rows of `first` have a row of `second`.

    With one row each that is simply their distance. A detector's nearly equal boxes may swap or drop out by rounding.
    """
    if not len(first) or not len(second):
        return np.inf if len(first) else 0.0
    nearest = np.linalg.norm(first[:, None] - second, axis=2).min(axis=1)
    return float(np.quantile(nearest, 0.75, method="higher"))


def distances(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> np.ndarray:
    """For each image, the distance between its two (rows, columns) outputs, relative to the largest output's norm."""
    if [each.shape[1] for each in first] != [each.shape[1] for each in second]:
        return np.array([_FARTHEST])
    apart = np.array([max(_mismatch(a, b), _mismatch(b, a)) for a, b in zip(first, second, strict=True)])
    size = max((np.linalg.norm(each, axis=1).max(initial=0) for each in (*first, *second)), default=0)
    return np.minimum(apart / (size or 1), _FARTHEST)


@dataclass(frozen=True)
class Behaviour:
    """A summary of each probe image's outputs, and for each the distance within which others count as the same."""

    outputs: Sequence[np.ndarray]
    tolerances: Sequence[float]

    def matches(self, other: "Behaviour") -> bool:
        if len(self.outputs) != len(other.outputs):
            return False
        return bool((distances(self.outputs, other.outputs) <= np.maximum(self.tolerances, other.tolerances)).all())

    def __getitem__(self, images: slice) -> "Behaviour":
        return Behaviour(self.outputs[images], self.tolerances[images])

    def __add__(self, other: "Behaviour") -> "Behaviour":
        return Behaviour([*self.outputs, *other.outputs], [*self.tolerances, *other.tolerances])

    def widened(self, least: float | np.ndarray) -> "Behaviour":
        return Behaviour(self.outputs, np.maximum(self.tolerances, least).tolist())

    def as_json(self) -> dict[str, Any]:
        encoded = [[each.shape[1], base64.b64encode(each.astype("<f4").tobytes()).decode()] for each in self.outputs]
        return {"probe_outputs": encoded, "tolerances": list(self.tolerances)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Behaviour":
        decoded = ((columns, np.frombuffer(base64.b64decode(text), "<f4")) for columns, text in saved["probe_outputs"])
        return cls([values.reshape(-1, columns).astype(float) for columns, values in decoded], saved["tolerances"])


def alike(first: Any, second: Any) -> bool:
    """Whether two parts of runs' identities are equal, with any saved `Behaviour` compared within its tolerance."""
    if not (isinstance(first, Mapping) and isinstance(second, Mapping) and first.keys() == second.keys()):
        return bool(first == second)
    if "probe_outputs" in first:
        return Behaviour.from_json(first).matches(Behaviour.from_json(second))
    return all(alike(first[name], second[name]) for name in first)


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The entries in which two runs' identities differ.

    Other weights or data also change the behaviour, so that is named only if nothing else differs.
    """
    names = [name for name in {**first, **second} if not alike(first.get(name), second.get(name))]
    if set(names) - {"run_id"} == {"behaviour"}:
        return ["what the model or a registered perturbation computes"]
    return [name for name in names if name not in ("behaviour", "run_id")] or names
