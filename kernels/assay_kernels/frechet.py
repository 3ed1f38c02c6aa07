"""The Fréchet distance between two sets of features, from streaming float64 moments.

    |mu1 - mu2|^2 + tr S1 + tr S2 - 2 tr sqrt(S1 S2)

No matrix square root is formed. If S1 = A^T A and S2 = B^T B, the last trace is the sum of the singular values of
A B^T, which are also the roots of the eigenvalues of A S2 A^T. A small set is its own factor; a large one is factored
by Cholesky. Of a symmetric matrix, only the upper triangle is written or read.
"""

import math
from dataclasses import dataclass, field

import torch

from assay_kernels.backend import bodies

_LEAST_ROWS = 1024
"""Fewer rows than this do not repay a pass over the scatter matrix."""

_RESOLVED = 1e-14
"""An eigenvalue below this share of the largest is mostly rounding error, which its root would magnify."""

_ZERO = 1e-12
"""A difference of traces below this share of them is rounding error."""


@dataclass
class Moments:
    """The count, mean and scatter of the rows that were added. They merge in any order, and pickle.

    Rows wait in `waiting` until there are enough for one `syrk`. A set with no more rows than dimensions thus
    still has them all when the distance is taken, however it was split.
    """

    folded: int = 0
    mean: torch.Tensor | None = None
    scatter: torch.Tensor | None = None
    waiting: list[torch.Tensor] = field(default_factory=list)

    @classmethod
    def of_statistics(cls, mean: torch.Tensor, covariance: torch.Tensor) -> "Moments":
        """For taking distances only: with a count of two, the scatter is the covariance."""
        return cls(2, mean.double(), covariance.double().contiguous())

    def __len__(self) -> int:
        return self.folded + sum(map(len, self.waiting))

    @property
    def dimensions(self) -> int:
        return self.waiting[0].shape[1] if self.mean is None else len(self.mean)

    def add(self, rows: torch.Tensor) -> None:
        """Take (n, d) features, which must not change afterwards. Running out of memory leaves them untaken."""
        if len(self) - self.folded > max(rows.shape[1], _LEAST_ROWS):
            self._fold()
        if len(rows):
            self.waiting.append(rows)

    def merge(self, other: "Moments") -> None:
        """Take everything that `other` holds, which is on the same device and is left as it is."""
        if other.mean is not None and other.scatter is not None:
            self._absorb(other.folded, other.mean, other.mean.new_empty((1, len(other.mean))))
            assert self.scatter is not None
            self.scatter += other.scatter
        for rows in other.waiting:
            self.add(rows)

    def to(self, device: torch.device) -> "Moments":
        """These moments on `device`: themselves if they are there already."""
        if all(part.device == device for part in (self.mean, *self.waiting) if part is not None):
            return self
        mean, scatter = (None if part is None else part.to(device) for part in (self.mean, self.scatter))
        return Moments(self.folded, mean, scatter, [rows.to(device) for rows in self.waiting])

    def statistics(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean and the whole unbiased covariance."""
        mean, scatter = self._folded()
        return mean, (scatter.triu() + scatter.triu(1).T) / (len(self) - 1)

    def _absorb(self, count: int, mean: torch.Tensor, centred: torch.Tensor) -> None:
        """Chan's update. The shift between the two means goes into the spare last row, so one `syrk` does it all."""
        scatter = bodies("frechet", mean).empty_scatter(mean) if self.scatter is None else self.scatter
        before, total = mean if self.mean is None else self.mean, self.folded + count
        centred[-1] = (mean - before) * math.sqrt(self.folded * count / total)
        after = before + (mean - before) * (count / total)
        bodies("frechet", scatter).syrk(centred, scatter)
        self.folded, self.mean, self.scatter = total, after, scatter

    def _fold(self) -> None:
        if self.waiting:
            mean, centred = bodies("frechet", self.waiting[0]).centre(self.waiting)
            self._absorb(len(centred) - 1, mean, centred)
            self.waiting = []

    def _folded(self) -> tuple[torch.Tensor, torch.Tensor]:
        self._fold()
        assert self.mean is not None and self.scatter is not None
        return self.mean, self.scatter

    def _summary(self) -> "_Summary":
        if len(self) < 2:
            raise ValueError(f"a covariance needs two rows or more, not {len(self)}")
        if self.folded or len(self) > self.dimensions:
            return _Summary(*self._folded(), is_factor=False)
        mean, centred = bodies("frechet", self.waiting[0]).centre(self.waiting)
        return _Summary(mean, centred[:-1], is_factor=True)


@dataclass(frozen=True)
class _Summary:
    """A mean, and a scatter matrix or a factor F of it, F^T F."""

    mean: torch.Tensor
    matrix: torch.Tensor
    is_factor: bool

    def trace(self) -> float:
        return float((self.matrix.square() if self.is_factor else self.matrix.diagonal()).sum())

    def factor(self) -> torch.Tensor:
        return self.matrix if self.is_factor else bodies("frechet", self.matrix).factor(self.matrix)


def _trace_of_root(first: _Summary, second: _Summary) -> float:
    if not first.is_factor and not second.is_factor:
        values = bodies("frechet", first.matrix).product_eigenvalues(first.matrix, second.matrix)
        if values is not None and values[0] > _RESOLVED * values[-1]:
            return float(values.sqrt().sum())
    return float(torch.linalg.svdvals(first.factor() @ second.factor().T).sum())


def frechet(first: Moments, second: Moments) -> tuple[float, float]:
    """The distance's two terms, of the means and of the covariances; neither is negative. The features are finite."""
    one, other, degrees = first._summary(), second._summary(), (len(first) - 1, len(second) - 1)
    traces = one.trace() / degrees[0] + other.trace() / degrees[1]
    means = float((one.mean - other.mean).square().sum())
    covariances = traces - 2 * _trace_of_root(one, other) / math.sqrt(degrees[0] * degrees[1])
    return means if means > _ZERO**2 * traces else 0.0, covariances if covariances > _ZERO * traces else 0.0
