"""The losses that attacks maximise. None of them saturates, however large the logits are."""

from collections.abc import Callable

import torch

from assay.attacks.objective import Verdict
from assay.attacks.trials import Trials
from assay.models.outputs import MASKED

Loss = Callable[[Verdict, Trials], torch.Tensor]

_RIVALS = 9


def task_loss(verdict: Verdict, trials: Trials) -> torch.Tensor:
    """For a classifier, the margin of the nearest wrong class, or the log-odds of the target."""
    return verdict.loss


def log_odds(verdict: Verdict, trials: Trials) -> torch.Tensor:
    """The log-odds of a wrong class. They rise with cross-entropy, and their gradient points the same way."""
    return verdict.loss if verdict.margins is None else verdict.margins.logsumexp(dim=1)


def rival_margin(verdict: Verdict, trials: Trials) -> torch.Tensor:
    """The margin of each trial's own `rival` class."""
    assert verdict.margins is not None
    return verdict.margins.gather(1, trials.rival[:, None])[:, 0]


def nearest_rivals(margins: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The nearest wrong class of each sample, then the second nearest, and so on for up to nine.

    The nearest stands in for a class that the model has ruled out.
    """
    values, classes = margins.topk(min(_RIVALS, margins.shape[1] - 1))
    return torch.where(values > MASKED / 2, classes, classes[:, :1]).unbind(1)
