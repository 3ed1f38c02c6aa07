"""GPU body of `assay_kernels.frechet`: CuPy for `syrk`, which torch lacks, and torch for the factorisations."""

import importlib.util
from collections.abc import Sequence

import torch


def centre(pieces: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    rows = torch.cat([*pieces, pieces[0][:1]]).double().contiguous()
    mean = rows[:-1].mean(dim=0)
    return mean, rows.sub_(mean)


def empty_scatter(mean: torch.Tensor) -> torch.Tensor:
    return mean.new_zeros((len(mean), len(mean)))


def syrk(rows: torch.Tensor, scatter: torch.Tensor) -> None:
    """In torch's own memory and on its stream, so nothing is copied and nothing waits.

    Without CuPy the whole product is formed, which is twice the arithmetic.
    """
    if not importlib.util.find_spec("cupy"):
        scatter.addmm_(rows.T, rows).triu_()
        return
    import cupy
    from cupy import cublas

    stream = torch.cuda.current_stream(rows.device)
    with cupy.cuda.Device(rows.device.index), cupy.cuda.Stream.from_external(stream):
        cublas.syrk("T", cupy.from_dlpack(rows), out=cupy.from_dlpack(scatter), alpha=1.0, beta=1.0, lower=False)


def _whole(upper: torch.Tensor) -> torch.Tensor:
    return upper.triu() + upper.triu(1).T


def product_eigenvalues(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor | None:
    lower, failed = torch.linalg.cholesky_ex(_whole(first))
    return None if failed else torch.linalg.eigvalsh(lower.T @ _whole(second) @ lower)


def factor(scatter: torch.Tensor) -> torch.Tensor:
    """cuSOLVER has no Cholesky with pivoting, so the eigenvalues reveal the rank."""
    values, vectors = torch.linalg.eigh(scatter, UPLO="U")
    kept = values > len(values) * torch.finfo(values.dtype).eps * scatter.diagonal().max()
    return (vectors[:, kept] * values[kept].sqrt()).T
