"""What a task tells an attack: the loss to climb, and when it has won."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch

Record = dict[str, torch.Tensor]


class Verdict(NamedTuple):
    """A task's judgement of outputs. Of a sample's attempts, the highest `rank` is kept, then the highest `loss`."""

    loss: torch.Tensor
    rank: torch.Tensor
    done: torch.Tensor
    record: Record


class Objective(Protocol):
    def __call__(self, outputs: Any, rows: torch.Tensor) -> Verdict:
        """Judge the outputs for the batch's `rows`. The loss is differentiable, and higher is better for the attack."""

    def alternatives(self) -> Sequence["Objective"]:
        """The same objective with other losses, each of which leads to another way of winning."""
