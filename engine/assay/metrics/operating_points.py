"""What a detector comes to at each confidence threshold, from COCO's matches at IoU 0.5."""

from dataclasses import dataclass

import numpy as np

from assay.metrics.proportions import ratio

FROC_RATES = 2.0 ** np.arange(-3, 4)
"""False alarms per image, as in LUNA16."""
_CURVE_POINTS = 200


@dataclass(frozen=True)
class OperatingPoints:
    """The confidences of the detections that are `right`, and of the false `alarms`, each in rising order."""

    right: np.ndarray
    alarms: np.ndarray
    truths: int
    images: int

    def at(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        """Keeping the detections from each threshold up."""
        right, alarms = (len(own) - own.searchsorted(thresholds) for own in (self.right, self.alarms))
        return {
            "confidence": thresholds,
            "precision": ratio(right, right + alarms),
            "recall": ratio(right, self.truths),
            "f1": ratio(2 * right, right + alarms + self.truths),
            "false_alarms_per_image": alarms / self.images,
        }

    def best(self) -> tuple[float, float]:
        """The highest F1, and the highest threshold that gives it."""
        if not len(self.right):
            return 0.0 if self.truths else np.nan, np.nan
        f1 = self.at(thresholds := self.right[::-1])["f1"]
        return f1.max(), thresholds[f1.argmax()]

    def curve(self) -> dict[str, np.ndarray]:
        """At a few hundred thresholds, from the highest down."""
        count = len(self.alarms)
        picks = count - np.geomspace(1, count, _CURVE_POINTS).astype(int) if count else np.empty(0, int)
        some = self.right[:: 1 + len(self.right) // _CURVE_POINTS]
        best = self.best()[1:] if len(self.right) else ()
        return self.at(np.unique(np.concatenate([self.alarms[picks], some, best]))[::-1])

    def sensitivity(self, rates: np.ndarray) -> np.ndarray:
        """With so many false alarms per image allowed, the threshold lies just above the next one's confidence."""
        allowed = np.minimum(np.floor(rates * self.images + 1e-9).astype(int), len(self.alarms))
        limits = np.append(self.alarms[::-1], -np.inf)[allowed]
        return ratio(len(self.right) - self.right.searchsorted(limits, "right"), self.truths)

    def log_average_miss_rate(self) -> float:
        return float(np.exp(np.log(np.maximum(1 - self.sensitivity(np.logspace(-2, 0, 9)), 1e-10)).mean()))
