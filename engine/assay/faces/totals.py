"""What a share of the pairs comes to. Shares pickle, and merge in any order."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.core.errors import InputError, listing
from assay.core.pixels import send
from assay.faces.formulas import SETS
from assay.faces.measuring import Measured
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


def as_arrays(
    set_name: str, ids: np.ndarray, batches: Sequence[Measured], tables: Sequence[pa.Table]
) -> dict[str, np.ndarray]:
    """Some batches, and the loop's tables of their values (the pairs', then each model's), as a part holds them."""
    frames = dict(zip([None, *batches[0].models], (table.to_pandas() for table in tables), strict=True))
    names, arrays = ids[frames[None]["sample"]], dict[tuple[Any, ...], np.ndarray]()
    for model, frame in frames.items():
        numbers = frame.select_dtypes("floating")
        broken = np.isinf(numbers) | (numbers.isna() & (numbers.columns == "feature_distance"))
        if broken.any(axis=None):
            raise InputError(
                f"A network gave NaN or infinite outputs for the {broken.any().idxmax()} of "
                f"{listing(names[broken.any(axis=1)])}."
            )
        arrays |= {("values", model, column): frame[column].to_numpy() for column in frame}
    for model, regions in batches[0].features.items():
        for region in regions:
            rows = torch.cat([batch.features[model][region] for batch in batches]).cpu().numpy()
            usable = rows[frames[None]["template_faces"] > 0] if region == "eyes" else rows
            if not np.isfinite(usable).all():
                raise InputError(f"FID's network gave NaN or infinite features among {listing(names)}.")
            arrays["features", set_name, model, region] = usable
    for model in batches[0].strips:
        strips, frame = torch.cat([batch.strips[model] for batch in batches]), frames[model].assign(id=names)
        for score, column in RANKED_BY.items():
            if SETS[score] == set_name and column in frame:
                worst = frame.dropna(subset=column).sort_values([column, "id"], ascending=[False, True])[:SHOWN]
                for value, pair, strip in zip(
                    worst[column], worst["id"], strips[worst.index.tolist()].cpu(), strict=True
                ):
                    arrays["worst", score, model, float(value), pair] = strip.numpy()
    return {"samples": frames[None]["sample"].to_numpy(), **{json.dumps(key): array for key, array in arrays.items()}}


@dataclass
class Totals:
    """Values by pair, where None stands for the pair itself, or its template, and a name for that model's result.

    Attributes:
        values: By model, tables that name their pairs in ``sample``.
        moments: By set, model and region (``"whole"`` or ``"eyes"``).
        worst: By score and model.
    """

    values: dict[str | None, list[pd.DataFrame]] = field(default_factory=lambda: defaultdict(list))
    moments: dict[tuple[str, str | None, str], Moments] = field(default_factory=lambda: defaultdict(Moments))
    worst: dict[tuple[str, str], list[Example]] = field(default_factory=lambda: defaultdict(list))

    def add(self, arrays: Mapping[str, np.ndarray], device: torch.device) -> None:
        """Take what `as_arrays` made."""
        columns: dict[str | None, dict[str, np.ndarray]] = defaultdict(dict)
        for name, array in arrays.items():
            match json.loads(name) if name != "samples" else None:
                case ["values", model, column]:
                    columns[model][column] = array
                case ["features", set_name, model, region]:
                    self.moments[set_name, model, region].add(send(torch.from_numpy(array), device))
                case ["worst", score, model, value, pair]:
                    self.worst[score, model] = _worst([*self.worst[score, model], Example(value, pair, array)])
        for model, own in columns.items():
            self.values[model].append(pd.DataFrame(own))

    def to(self, device: torch.device) -> "Totals":
        moved = defaultdict(Moments, {key: moments.to(device) for key, moments in self.moments.items()})
        return Totals(self.values, moved, self.worst)

    @classmethod
    def merged(cls, shares: Sequence["Totals"], device: torch.device) -> "Totals":
        whole = cls()
        for share in shares:
            for model, frames in share.values.items():
                whole.values[model] += frames
            for key, moments in share.moments.items():
                whole.moments[key].merge(moments.to(device))
            for place, examples in share.worst.items():
                whole.worst[place] = _worst([*whole.worst[place], *examples])
        return whole

    def table(self, model: str | None, columns: Sequence[str]) -> pd.DataFrame:
        """A row for each pair, in the pairs' order, with NaN for what was not measured."""
        return pd.concat(self.values[model]).set_index("sample").sort_index().reindex(columns=columns).astype(float)
