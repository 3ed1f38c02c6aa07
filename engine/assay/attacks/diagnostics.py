"""Signs of gradient masking: a model that defeats gradient attacks without being robust."""

import pandas as pd

from assay.core import formatting

_TOLERATED = 0.01
"""The share of samples that may survive for want of a gradient before a score is void."""


def review(table: pd.DataFrame, samples: int) -> tuple[list[str], dict[str, str]]:
    """Notes on a sweep's table, and the attacks whose results must not be scored, each with the reason."""
    notes: list[str] = []
    void: dict[str, str] = {}
    if "no_gradient" not in table:
        return notes, void
    for name, stalled in table.groupby("perturbation", sort=False)["no_gradient"].max().items():
        if stalled > 0:
            notes.append(
                f"Gradient masking: {stalled:,.0f} of {samples:,} samples survived {name} with zero or non-finite "
                "gradients, which shows no robustness. Check with the square attack."
            )
        if stalled > _TOLERATED * samples:
            void[name] = f"{name} got no usable gradients"
    values = table.pivot(index="strength", columns="perturbation", values="value")
    for name in ("pgd", "apgd"):
        if name in values and "square" in values and (lead := values[name] - values["square"]).max() > 0:
            notes.append(
                f"Gradient masking: square, which uses no gradients, beat {name} by {formatting.percent(lead.max())} "
                f"at a budget of {formatting.strength(lead.idxmax())}. Trust square's figures."
            )
    return notes, void
