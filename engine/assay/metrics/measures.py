"""Named values, each undefined one with its reason."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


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

    def public(self) -> dict[str, float | None]:
        """The values, with None for the undefined."""
        return {name: None if name in self.reasons else value for name, value in self.values.items()}
