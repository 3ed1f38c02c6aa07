"""The state of a search."""

from collections.abc import Sequence
from types import SimpleNamespace

import torch

from assay.attacks.threat import per_row


def where(condition: torch.Tensor, chosen: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Choose between two batches, row by row."""
    return torch.where(per_row(condition, chosen), chosen, other)


class Trials(SimpleNamespace):
    """Tensors with a row for each point under search. A sample may have several such points.

    A search adds whatever columns it needs. Once a sample has been fooled, the arena drops its rows from every column.

    Attributes:
        rows: Which sample each belongs to.
        clean: That sample's pixels.
        images: What is to be tried next. The arena projects them, and sets their `loss`.
        best: The images with the `highest` loss so far.
    """

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: torch.Tensor | slice) -> "Trials":
        """`rows` may be a mask, which makes a GPU wait."""
        rows = rows.nonzero()[:, 0] if isinstance(rows, torch.Tensor) and rows.dtype == torch.bool else rows
        return Trials(**{name: column[rows] for name, column in vars(self).items()})

    @staticmethod
    def joined(parts: Sequence["Trials"]) -> "Trials":
        return Trials(**{name: torch.cat([vars(part)[name] for part in parts]) for name in vars(parts[0])})
