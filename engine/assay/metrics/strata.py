"""The parts of a data set that results are broken down by."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def each_stratum(
    strata: Mapping[str, np.ndarray], groups: np.ndarray | None
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """For each value of each column: the leading cells of its rows in a table, and the places of its samples."""
    for column, values in strata.items():
        for level in np.unique(values):
            rows = np.flatnonzero(values == level)
            sizes = {"samples": len(rows)} | ({} if groups is None else {"groups": len(np.unique(groups[rows]))})
            yield {"column": column, "level": str(level), **sizes}, rows
