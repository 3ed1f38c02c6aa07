"""A face-swap run's samples table, as figures that can be resampled. Its FIDs have no value for each pair."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from assay.metrics.intervals import Rates
from assay.metrics.paired import Figure
from assay.store.outcomes import HeldOutcomes
from assay.tasks.scorecard import Scorecard

_MEANS = {
    "identity": ("natural", "identity"),
    "expression": ("natural", "expression"),
    **{f"{own}{part}": (own, f"mse{part}") for own in ("occlusion", "pose") for part in ("", "_in_mask")},
}
"""The scores that are a column's mean over one set."""
_JUDGED_BY = {"natural": "identity", "high_res": "feature_distance", "occlusion": "mse", "pose": "mse"}


def face_outcomes(triples: pd.DataFrame) -> HeldOutcomes:
    columns = SwappedFaces.COLUMNS
    rows = pa.table({"id": triples["id"].tolist(), "unit": np.arange(len(triples))})
    records = pa.table({name: triples[name].to_numpy() for name in columns})
    return HeldOutcomes({"conditions": ["clean"]}, rows, [records], columns)


class SwappedFaces(Scorecard):
    sample_score = "a pair's identity error, its feature distance or its masked error, as its set calls for"
    lower_is_better = True
    metrics = tuple(_MEANS)
    COLUMNS = ("set", "identity", "expression", "feature_distance", "mse", "mse_in_mask")

    def _figure(self, name: str, condition: int, of_class: str | None) -> Figure | None:
        if name not in _MEANS:
            return None
        values = np.where(self._array(0, "set") == _MEANS[name][0], self._array(0, _MEANS[name][1]), np.nan)[:, None]
        rates = Rates(np.nan_to_num(values), 1.0 - np.isnan(values))
        return Figure(by_class=rates.by_class, classes=[""], sizes=rates.bottom, counted=np.arange(1), span=None)

    def scores(self, condition: int) -> np.ndarray:
        sets = [self._array(0, "set") == name for name in _JUDGED_BY]
        return np.nan_to_num(np.select(sets, [self._array(0, column) for column in _JUDGED_BY.values()]))

    def answers(self, condition: int, rows: np.ndarray) -> Sequence[str]:
        pairs = zip(self._array(0, "set")[rows], self.scores(0)[rows], strict=True)
        return [f"{_JUDGED_BY[name].replace('_', ' ')} {value:.3g}" for name, value in pairs]
