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
    levels = round(255 * value, 3)
    if value >= 1000:
        return abbreviated(value)
    return (
        f"{levels:g}/255"
        if 0 < levels < 51 and (4 * levels).is_integer() and round(value, 4) != value
        else f"{value:.4g}"
    )


def abbreviated(value: float) -> str:
    """1, 10, 100, 1k, 10k... for an axis."""
    power = min(3, int(np.log10(max(value, 1))) // 3)
    return f"{value / 1000**power:g}{('', 'k', 'M', 'B')[power]}"


def count(number: int, singular: str, plural: str | None = None) -> str:
    """A number with its noun: "1 class", "1,200 classes". Give `plural` where adding "s" or "es" is wrong."""
    if number == 1:
        return f"1 {singular}"
    ending = "es" if singular.endswith(("s", "x", "tch", "rch", "sh")) else "s"
    return f"{number:,} {plural or singular + ending}"
