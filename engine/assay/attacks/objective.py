"""What a task tells an attack: how well an input did, and whether it has won."""

from typing import Any, NamedTuple, Protocol

import torch

Record = dict[str, torch.Tensor]


class Verdict(NamedTuple):
    """A task's judgement of outputs. Of a sample's attempts, the highest `rank` is kept, then the highest `loss`.

    Where any wrong class wins, `margins` has each class's logit less the label's, and -inf for the label itself.
    """

    loss: torch.Tensor
    rank: torch.Tensor
    done: torch.Tensor
    record: Record
    margins: torch.Tensor | None = None


class Objective(Protocol):
    def __call__(self, outputs: Any, rows: torch.Tensor) -> Verdict:
        """Judge the outputs for the batch's `rows`. The loss is differentiable, and higher is better for the attack."""
