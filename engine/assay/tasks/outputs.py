"""A classifier's raw outputs: their shape, their kind, and the decisions that they stand for."""

import numpy as np
import torch

from assay.core.errors import InputError
from assay.models.outputs import MASKED

_ENOUGH = 16
"""From this many single outputs that all lie in [0, 1], a sigmoid is likelier than not."""


def as_scores(outputs: torch.Tensor, samples: int) -> torch.Tensor:
    """(samples, outputs) float32."""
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
    return scores.clamp_min(torch.finfo(scores.dtype).tiny).log() if probabilities else scores.clamp_min(MASKED)


def as_probability(scores: np.ndarray, probabilities: bool) -> np.ndarray:
    """Of one class against the rest, from its log-odds or its probability."""
    return np.clip(scores, 0, 1) if probabilities else np.exp(-np.logaddexp(0, -scores))


def is_usable(scores: torch.Tensor) -> torch.Tensor:
    """Whether each sample's scores decide a class. NaN and +inf do not; -inf only rules its own class out."""
    highest = scores.detach().amax(dim=1)
    usable = highest < torch.inf if scores.shape[1] == 1 else highest.isfinite()
    return usable.reshape(len(scores), -1).all(dim=1)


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
