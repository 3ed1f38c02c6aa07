"""Models that give no gradients, and signs of gradient masking: defeating gradient attacks without being robust."""

import pandas as pd
import torch

from assay.attacks.objective import Objective
from assay.core import formatting
from assay.core.errors import InputError, out_of_memory
from assay.models.network import Forward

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


def check_gradients(
    forward: Forward, objective: Objective, images: torch.Tensor, rows: torch.Tensor, attack: str
) -> None:
    """Refuse a model that cannot be differentiated with respect to its input."""
    try:
        with torch.enable_grad():
            inputs = images[rows].requires_grad_()
            torch.autograd.grad(objective(forward(inputs), rows).loss.sum(), inputs)
    except RuntimeError as error:
        if out_of_memory(error):
            raise
        raise InputError(
            f"{attack} needs gradients, and this model gives none for its input, as with ONNX files, NumPy code or "
            "torch.no_grad(). Use the gradient-free attack, square."
        ) from error
