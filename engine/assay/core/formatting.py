"""Numbers as people read them."""

from typing import Any

import numpy as np
import pandas as pd

MISSING = "n/a"


def percent(value: Any) -> str:
    return MISSING if pd.isna(value) else f"{value:.1%}"


def decimal(value: Any) -> str:
    return MISSING if pd.isna(value) else f"{value:.3f}" if abs(value) < 1000 else f"{value:,.0f}"


def strength(value: float) -> str:
    """Small whole or half numbers of 8-bit levels, as attack budgets are, read better as fractions."""
    levels = round(255 * value, 4)
    if value >= 1000:
        return count(value)
    return (
        f"{levels:g}/255"
        if 0 < levels < 51 and (4 * levels).is_integer() and round(value, 4) != value
        else f"{value:.4g}"
    )


def count(value: float) -> str:
    """1, 10, 100, 1k, 10k... for an axis."""
    power = min(3, int(np.log10(max(value, 1))) // 3)
    return f"{value / 1000**power:g}{('', 'k', 'M', 'B')[power]}"
