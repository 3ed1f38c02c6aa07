"""Named values, each undefined one with its reason."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


def distinct_names(names: Any, numbers: Any) -> pd.Series:
    """Classes that share a name get their number too."""
    shown = pd.Series(list(names), dtype=str)
    return shown.where(~shown.duplicated(keep=False), shown + " (" + np.asarray(numbers).astype(str) + ")")


@dataclass
class Measures:
    """Metrics by name. One that is NaN has its reason in `reasons`. Counts stay integers."""

    values: dict[str, float] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, value: Any, why_undefined: str = "") -> None:
        self.values[name] = int(value) if isinstance(value, int | np.integer) else float(value)
        if np.isnan(value):
            self.reasons[name] = why_undefined

    def add_interval(self, name: str, bounds: Any) -> None:
        """``NAME_low`` and ``NAME_high``, if they and the metric are defined."""
        if not np.isnan([self.values.get(name, np.nan), *bounds]).any():
            self.values |= {f"{name}_low": float(bounds[0]), f"{name}_high": float(bounds[1])}

    def add_by_class(self, name: str, classes: pd.DataFrame, column: str, why_undefined: str) -> None:
        """``NAME/CLASS`` for each row of a table of classes, with any bounds that the table has."""
        keys = (f"{name}/" + distinct_names(classes["name"], classes["class"])).tolist()
        values = classes.reindex(columns=[column, f"{column}_low", f"{column}_high"]).to_numpy(float).tolist()
        for key, (value, low, high) in zip(keys, values, strict=True):
            self.values[key] = value
            if math.isnan(value):
                self.reasons[key] = why_undefined
            elif not math.isnan(low + high):
                self.values.setdefault(f"{key}_low", low)
                self.values.setdefault(f"{key}_high", high)

    def include(self, other: "Measures") -> None:
        """Add those of its metrics that are not here yet."""
        self.reasons |= {name: reason for name, reason in other.reasons.items() if name not in self.values}
        self.values |= {name: value for name, value in other.values.items() if name not in self.values}

    def public(self) -> dict[str, float | None]:
        """The values, with None for the undefined."""
        return {name: None if name in self.reasons else value for name, value in self.values.items()}
