"""One model's part of a result, in the same form whichever job made it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from assay.results.contents import Contents
from assay.store.outcomes import Outcomes
from assay.tasks.scorecard import Scorecard

_KINDS = {
    "sweep": "model",
    "evaluate": "model",
    "compare": "model",
    **{job: job for job in ("detections", "masks", "fid", "face_swap", "profile")},
}
_HEADLINES = {"fid": "fid", "face_swap": "balanced", "profile": "images_per_second"}
_BOUND = re.compile(r"(.+)_(low|high)")
_OF_A_CONDITION = ["perturbation", "severity", "strength", "value", "low", "high", "change", "safe", "worst_class"]


@dataclass(eq=False)
class Run:
    """A comparison and a face-swap run hold several models, of which `model` names one."""

    result: Contents
    model: str | None = None

    @property
    def kind(self) -> str:
        """Runs of one kind measure the same things."""
        return _KINDS[self.result.job]

    def _own(self, shared: Mapping[str, Any]) -> dict[str, Any]:
        """A comparison gives what differs between its models by their names."""
        if self.result.job != "compare":
            return dict(shared)
        models = self.result.settings["model"].keys()
        return {
            name: own[self.model] if isinstance(own, Mapping) and own.keys() == models else own
            for name, own in shared.items()
        }

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self._own(self.result.settings)

    @cached_property
    def identity(self) -> dict[str, Any]:
        return self._own(self.result.identity)

    @property
    def name(self) -> str:
        """The model's, or else that of what was scored."""
        if self.kind == "fid":
            return self.result.table["name"].iloc[1]
        return self.model or self.settings.get("model") or self.settings["title"].partition(" against ")[0]

    @property
    def data_name(self) -> str:
        """Of the data, the truth or the real images."""
        return self.settings.get("data") or re.sub(r"^.*? against |^Face swap on ", "", self.settings["title"])

    @property
    def seed(self) -> int:
        return self.settings["seed"] if "seed" in self.settings else self.identity.get("seed", 0)

    @property
    def is_private(self) -> bool:
        return bool(self.identity.get("pseudonymise") or self.settings.get("pseudonymised"))

    @property
    def metric(self) -> str:
        """The headline metric."""
        return _HEADLINES.get(self.kind) or self.settings.get("metric", "ap")

    @property
    def is_swept(self) -> bool:
        return self.kind == "model" and bool(self.settings["perturbations"])

    @property
    def ranked_by(self) -> str:
        return "mpc" if self.is_swept else self.metric

    def _table(self, table: pd.DataFrame) -> pd.DataFrame:
        return table if self.model is None else table[table["model"] == self.model].drop(columns="model")

    @cached_property
    def conditions(self) -> pd.DataFrame:
        """Of a sweep: a row for each, clean first, with the ``metric`` by which a gate knows it."""
        table = self._table(self.result.tables.get("conditions", self.result.table)).reset_index(drop=True)
        names = table["perturbation"] + "@" + table["severity"].astype(str)
        return table.assign(metric=["clean", *names[1:]])

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Of a sweep: a row for each perturbation."""
        return self._table(self.result.tables["scores"]).reset_index(drop=True)

    @cached_property
    def _metrics(self) -> dict[str, float | None]:
        if self.model is None:
            return self.result.metrics
        suffix, headline = f"/{self.model}", self.metric
        own = {name.removesuffix(suffix): value for name, value in self.result.metrics.items() if name.endswith(suffix)}
        return {name: value for name, value in own.items() if "/" not in name or name.startswith(headline)}

    @cached_property
    def estimates(self) -> dict[str, tuple[float, float, float]]:
        """Each metric's value and bounds as they were saved, with NaN where there are none."""
        saved = {name: np.nan if value is None else float(value) for name, value in self._metrics.items()}
        found = {
            name: (value, saved.get(f"{name}_low", np.nan), saved.get(f"{name}_high", np.nan))
            for name, value in saved.items()
            if not ((bound := _BOUND.fullmatch(name)) and bound[1] in saved)
        }
        if not self.is_swept:
            return found
        table, means = self.conditions, self.curves.set_index("perturbation")["mean"]
        clean = table.iloc[0].drop([*_OF_A_CONDITION, "metric"], errors="ignore").dropna()
        others = {name: value for name, value in clean.items() if not name.endswith("_change")}
        others |= {f"mpc/{name}": value for name, value in means.items()}
        # An attack that got no gradients has values in the table, but they are not to be trusted.
        values = table[["value", "low", "high"]].mask(table["perturbation"].isin(means.index[means.isna()]))
        conditions = dict(zip(table["metric"], map(tuple, values.to_numpy(float).tolist()), strict=True))
        return {"clean": conditions["clean"]} | found | conditions | {
            name: (float(value), np.nan, np.nan) for name, value in others.items() if name not in found
        }  # fmt: skip

    def why_undefined(self, metric: str) -> str | None:
        return self.result.undefined.get(metric if self.model is None else f"{metric}/{self.model}")

    @cached_property
    def has_clean_scores(self) -> bool:
        """Unlabelled data has none, nor has a corrupted data set that came without its originals."""
        if self.settings.get("unlabelled"):
            return False
        return not (self.is_swept and all(pd.isna(self.conditions.at[0, own]) for own in ("value", "non_finite")))

    @cached_property
    def outcomes(self) -> Outcomes | None:
        """None for a job that has no outcome for each sample, and for a folder that was saved without them."""
        if self.kind == "face_swap":
            from assay.pairing.faces import face_outcomes

            return face_outcomes(self._table(self.result.samples))
        kept = self.result.sample_store.outcomes()
        return next((own for own in kept if own.about.get("model") == self.model), None)

    def scorecard(self, units: np.ndarray) -> Scorecard:
        """Each task's is imported when it is needed, since a detector's brings Numba."""
        assert self.outcomes is not None
        task = self.settings.get("task")
        if task == "detection":
            from assay.tasks.detection.scorecard import DetectedBoxes

            return DetectedBoxes(self.outcomes, units)
        if task == "segmentation":
            from assay.tasks.segmentation.scorecard import Masks

            return Masks(self.outcomes, units)
        if task is None:
            from assay.pairing.faces import SwappedFaces

            return SwappedFaces(self.outcomes, units)
        from assay.tasks.classification.scorecard import ManyLabels, SingleLabel

        return (ManyLabels if task == "multilabel" else SingleLabel)(self.outcomes, units)


def runs_of(result: Contents) -> list[Run]:
    """One for each model. A diff or a leaderboard has none."""
    if result.job == "compare":
        return [Run(result, name) for name in result.settings["model"]]
    if result.job == "face_swap":
        return [Run(result, name) for name in result.table["model"][~result.table["baseline"]]]
    return [Run(result)] * (result.job in _KINDS)
