"""BLAS and LAPACK body of `assay_kernels.frechet`.

Those libraries are column-major, so they get transposed views, in which torch's upper triangle is the lower.
The passes between their calls are NumPy's: torch's idle threads would spin on the cores that BLAS needs.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.linalg import blas, eigvalsh, lapack


def centre(pieces: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows' float64 mean, and the rows less that mean, with one spare row after them."""
    rows = np.empty((sum(map(len, pieces)) + 1, pieces[0].shape[1]))
    own = np.concatenate([piece.numpy() for piece in pieces], out=rows[:-1])
    mean = own.mean(axis=0)
    own -= mean
    return torch.from_numpy(mean), torch.from_numpy(rows)


def empty_scatter(mean: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.zeros((len(mean), len(mean))))


def syrk(rows: torch.Tensor, scatter: torch.Tensor) -> None:
    """``scatter += rows.T @ rows``, in the upper triangle. Both are contiguous float64."""
    blas.dsyrk(1.0, rows.numpy().T, beta=1.0, c=scatter.numpy().T, lower=True, overwrite_c=True)


def product_eigenvalues(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor | None:
    """The rising eigenvalues of ``first @ second``, or None if `first` is singular."""
    lower, failed = lapack.dpotrf(first.numpy().T, lower=True, clean=False)
    if failed:
        return None
    congruent, _ = lapack.dsygst(second.numpy().T, lower, itype=2, lower=True)
    return torch.from_numpy(eigvalsh(congruent, lower=True, overwrite_a=True, check_finite=False, driver="evd"))


def factor(scatter: torch.Tensor) -> torch.Tensor:
    """F with ``F.T @ F == scatter`` and as many rows as its rank, by Cholesky with pivoting."""
    lower, pivots, rank, _ = lapack.dpstrf(scatter.numpy().T, lower=True)
    return torch.from_numpy(np.triu(lower.T[:rank])[:, np.argsort(pivots)])
