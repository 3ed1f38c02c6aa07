"""Models that give no gradients, and signs of gradient masking: defeating gradient attacks without being robust."""

import pandas as pd
import torch

from assay.attacks.catalogue import ATTACKS
from assay.attacks.objective import Objective
from assay.core import formatting
from assay.core.errors import out_of_memory
from assay.models.network import Forward

_TOLERATED = 0.01
"""The share of samples that may survive for want of a gradient before a score is void."""


def review(table: pd.DataFrame, samples: int) -> tuple[list[str], dict[str, str]]:
    """Notes on a sweep's table, and the attacks whose results must not be scored, each with the reason."""
    notes: list[str] = []
    void: dict[str, str] = {}
    if "no_gradient" not in table:
        return notes, void
    for name, stalled in table.groupby("perturbation", sort=False)["no_gradient"].max().dropna().items():
        search, suffix = ATTACKS[str(name)].search, ATTACKS[str(name)].threat.suffix
        if stalled > 0:
            meaning = (
                "so only random search could attack them. A better attack may well break more."
                if search.has_square
                else f"which shows no robustness. Check with auto{suffix}, which also searches without them."
            )
            notes.append(
                f"Gradient masking: {stalled:,.0f} of {samples:,} samples survived {name} with zero or non-finite "
                f"gradients, {meaning}"
            )
        if stalled > _TOLERATED * samples and not search.has_square:
            void[str(name)] = f"{name} got no usable gradients"
    values = table.pivot(index="strength", columns="perturbation", values="value")
    for name, blind in (("pgd", "square"), ("apgd", "square"), ("pgd_l2", "square_l2"), ("apgd_l2", "square_l2")):
        if name in values and blind in values and (lead := values[name] - values[blind]).max() > 0:
            notes.append(
                f"Gradient masking: {blind}, which uses no gradients, beat {name} by {formatting.percent(lead.max())} "
                f"at a budget of {formatting.strength(lead.idxmax())}. Trust the figures of {blind}."
            )
    return notes, void


def gives_gradients(forward: Forward, objective: Objective, images: torch.Tensor, rows: torch.Tensor) -> bool:
    """Whether a model can be differentiated with respect to its input."""
    try:
        with torch.enable_grad():
            inputs = images[rows].requires_grad_()
            torch.autograd.grad(objective(forward(inputs), rows).loss.sum(), inputs)
    except RuntimeError as error:
        if out_of_memory(error):
            raise
        return False
    return True
