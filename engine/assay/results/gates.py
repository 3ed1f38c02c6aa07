"""Conditions that a result must meet, such as ``robustness>=1.2``. Parsing one loads nothing heavy."""

import operator
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from assay.core.errors import InputError, unknown

if TYPE_CHECKING:
    from assay.results.result import Result

_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*(.+?)\s*(>=|<=|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*", re.IGNORECASE)


def _values(result: "Result") -> dict[str, float | None]:
    """The metrics; a sweep's conditions as ``NAME@SEVERITY``; and each bound also as ``NAME.low`` or ``NAME.high``."""
    values = dict(result.metrics)
    for name, value in result.metrics.items():
        if bound := re.fullmatch(r"([^/]+)_(low|high)(/.*)?", name):
            values[f"{bound[1]}{bound[3] or ''}.{bound[2]}"] = value
    for row in result.table.iloc[1:].itertuples() if result.job == "sweep" else ():
        name = f"{row.perturbation}@{row.severity}"
        values |= {name: row.value, f"{name}.low": row.low, f"{name}.high": row.high}
    return values


@dataclass(frozen=True)
class Gate:
    name: str
    relation: str
    limit: float

    @classmethod
    def of(cls, text: str) -> "Gate":
        if not (parts := _FORM.fullmatch(text)):
            raise InputError(f"A requirement reads like 'mpc>=0.6' or 'accuracy.low>0.9', in quotes; not {text!r}.")
        return cls(parts[1], parts[2], float(parts[3]))

    def failure(self, result: "Result") -> str | None:
        """Why the result does not pass, if it does not. An undefined value never passes."""
        values = _values(result)
        if self.name not in values:
            if self.name.rpartition(".")[0] in values:
                raise InputError(f"{self.name.rpartition('.')[0]} has no interval here. The headline --metric has one.")
            raise unknown("metric to require", self.name, values)
        if (value := values[self.name]) is not None and _OPERATORS[self.relation](value, self.limit):
            return None
        found = "undefined" if value is None or value != value else f"{value:.6g}"
        return f"{self.name} is {found}, and must be {self.relation} {self.limit:g}."
