"""What some of the pairs come to. Totals pickle, and merge in any order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.core.pixels import send
from assay.faces.formulas import SETS
from assay.faces.measuring import REGIONS, STRIP, THUMBNAIL
from assay.tasks.records import matrix
from assay_kernels.frechet import Moments

SHOWN = 3
RANKED_BY = {
    "naturalness": "feature_distance",
    "high_res": "feature_distance",
    "occlusion": "mse",
    "pose": "mse",
    "identity": "identity",
    "expression": "expression",
}
"""The value by which a score's triples are ranked. FID has none per triple, so the features' distance stands in."""


@dataclass(frozen=True)
class Example:
    """A bad triple: its source, template and result side by side, as (3, h, w) uint8."""

    value: float
    id: str
    strip: np.ndarray


def _worst(examples: Iterable[Example]) -> list[Example]:
    return sorted(examples, key=lambda example: (-example.value, example.id))[:SHOWN]


def values_of(table: pa.Table) -> pd.DataFrame:
    """A table's single numbers."""
    return table.select([name for name in table.column_names if name not in (*REGIONS, STRIP)]).to_pandas()


def worst_rows(set_name: str, frame: pd.DataFrame, ids: np.ndarray) -> dict[str, list[int]]:
    """For each score of this set, the rows of one model's values that the report could come to show."""
    named = frame.assign(id=ids[frame["sample"]])
    return {
        score: named.dropna(subset=column).sort_values([column, "id"], ascending=[False, True]).index[:SHOWN].tolist()
        for score, column in RANKED_BY.items()
        if SETS[score] == set_name and column in frame
    }


@dataclass
class Totals:
    """Values by pair, where None stands for the pair itself, or its template, and a name for that model's result.

    Attributes:
        values: By model, tables that name their pairs in ``sample``.
        moments: By set, model and region (``"whole"`` or ``"eyes"``).
        worst: By score and model.
    """

    device: torch.device
    values: dict[str | None, list[pd.DataFrame]] = field(default_factory=lambda: defaultdict(list))
    moments: dict[tuple[str, str | None, str], Moments] = field(default_factory=lambda: defaultdict(Moments))
    worst: dict[tuple[str, str], list[Example]] = field(default_factory=lambda: defaultdict(list))

    def add(self, set_name: str, model: str | None, table: pa.Table, with_face: np.ndarray, ids: np.ndarray) -> None:
        """Take one table of a piece. `with_face` says whose templates show a face, and so have an eye region."""
        self.values[model].append(frame := values_of(table))
        for region in (name for name in REGIONS if name in table.column_names):
            features = matrix(table, region)[with_face if region == "eyes" else slice(None)].copy()
            self.moments[set_name, model, region].add(send(torch.from_numpy(features), self.device))
        if model is None or STRIP not in table.column_names:
            return
        for score, rows in worst_rows(set_name, frame, ids).items():
            strips = (np.frombuffer(table[STRIP][row].as_py(), np.uint8).reshape(3, THUMBNAIL[0], -1) for row in rows)
            new = map(Example, frame[RANKED_BY[score]][rows], ids[frame["sample"][rows]], strips)
            self.worst[score, model] = _worst([*self.worst[score, model], *new])

    def merge(self, other: "Totals") -> None:
        for model, frames in other.values.items():
            self.values[model] += frames
        for key, moments in other.moments.items():
            self.moments[key].merge(moments.to(self.device))
        for place, examples in other.worst.items():
            self.worst[place] = _worst([*self.worst[place], *examples])

    def to(self, device: torch.device) -> "Totals":
        moved = defaultdict(Moments, {key: moments.to(device) for key, moments in self.moments.items()})
        return Totals(device, self.values, moved, self.worst)

    def table(self, model: str | None, columns: Sequence[str]) -> pd.DataFrame:
        """A row for each pair, in the pairs' order, with NaN for what was not measured."""
        return pd.concat(self.values[model]).set_index("sample").sort_index().reindex(columns=columns).astype(float)
