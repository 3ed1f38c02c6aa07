"""A classifier's raw outputs: their shape, their kind, and the decisions that they stand for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from assay.core.errors import InputError

_ENOUGH = 16
"""From this many single outputs that all lie in [0, 1], a sigmoid is likelier than not."""


def as_scores(outputs: Any, samples: int) -> torch.Tensor:
    """(samples, outputs) float32, from a tensor, an array, or the logits in a tuple or a mapping."""
    if isinstance(outputs, Mapping) and "logits" in outputs:
        outputs = outputs["logits"]
    elif isinstance(outputs, tuple | list) and outputs and hasattr(outputs[0], "shape"):
        outputs = outputs[0]
    if isinstance(outputs, np.ndarray):
        outputs = torch.tensor(outputs)
    if not isinstance(outputs, torch.Tensor):
        raise InputError(f"A classifier must return a tensor of class scores, not {type(outputs).__name__}.")
    shape = tuple(outputs.shape)
    squeezed = samples == 1 and outputs.ndim == 1  # squeeze() drops the axis of a last batch of one.
    if not squeezed and ((shape or (1,))[0] != samples or outputs.shape[2:].numel() != 1 or not outputs.numel()):
        raise InputError(f"For {samples} images the model returned the shape {shape}, not ({samples}, classes).")
    if not outputs.is_floating_point():
        raise InputError(f"The model returned {outputs.dtype}. Return scores for each class, not the chosen class.")
    return outputs.reshape(samples, -1).float()


def as_logits(scores: torch.Tensor, probabilities: bool) -> torch.Tensor:
    """One logit per class. A single output is the second of two classes."""
    if scores.shape[1] == 1:
        scores = torch.cat([1 - scores if probabilities else torch.zeros_like(scores), scores], dim=1)
    return scores.clamp_min(torch.finfo(scores.dtype).tiny).log() if probabilities else scores


def lead(logits: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
    """The log-odds of `classes`. Its gradient points the way that cross-entropy's does, but never saturates."""
    own = logits.gather(1, classes[:, None])[:, 0]
    return own - logits.scatter(1, classes[:, None], -torch.inf).logsumexp(dim=1)


def check_kind(scores: np.ndarray, stated: str | None, *, complete: bool) -> None:
    """Refuse clean scores that plainly are not of the `stated` kind. `complete` says that these are all of them."""
    bounded = scores.min() >= 0 and scores.max() <= 1 + 1e-4
    sums = scores.sum(axis=1)
    if stated == "probabilities":
        if not bounded or (scores.shape[1] > 1 and np.abs(sums - 1).max() > 0.02):
            raise InputError(
                f"The outputs are not probabilities: they span [{scores.min():.3g}, {scores.max():.3g}], "
                f"and the rows' sums [{sums.min():.3g}, {sums.max():.3g}]. Use --outputs logits."
            )
        return
    option = "--outputs probabilities (assay.Model(outputs='probabilities'))"
    if scores.shape[1] == 1:
        if complete and bounded and stated is None and len(scores) >= _ENOUGH:
            raise InputError(f"The model's output always lies in [0, 1]. Say what it is: {option}, or logits.")
    # One-hot rows give the same decisions either way.
    elif bounded and np.abs(sums - 1).max() < 1e-3 and scores.max(axis=1).min() < 1:
        raise InputError(f"The model returns probabilities (each row sums to 1), not logits. Use {option}.")
