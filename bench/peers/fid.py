"""FID by torchmetrics and by pytorch-fid."""

import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from scipy import linalg

DIMENSIONS = 2048


class _Given(torch.nn.Identity):
    num_features = DIMENSIONS


def by_torchmetrics(a: torch.Tensor, b: torch.Tensor) -> float:
    from torchmetrics.image.fid import FrechetInceptionDistance

    metric = FrechetInceptionDistance(_Given()).to(a.device)
    metric.update(a, real=True)
    metric.update(b, real=False)
    return float(metric.compute())


def by_pytorch_fid(a: torch.Tensor, b: torch.Tensor) -> float:
    from pytorch_fid import fid_score

    arrays = (side.cpu().double().numpy() for side in (a, b))
    moments = [moment for rows in arrays for moment in (rows.mean(axis=0), np.cov(rows, rowvar=False))]
    # pytorch-fid asks SciPy for an estimate of the error too, in a way that SciPy has withdrawn.
    older = SimpleNamespace(sqrtm=lambda matrix, disp=True: linalg.sqrtm(matrix) if disp else (linalg.sqrtm(matrix), 0))
    with warnings.catch_warnings(action="ignore"), mock.patch.object(fid_score, "linalg", older):
        return float(fid_score.calculate_frechet_distance(*moments))


def of_arrays(a: str, b: str, device: str) -> float:
    return by_torchmetrics(*(torch.from_numpy(np.load(path)).to(device) for path in (a, b)))


def inception(weights: str | Path, device: str | torch.device) -> torch.nn.Module:
    """pytorch-fid's network, with a file in place of its download."""
    from pytorch_fid import inception

    with mock.patch.object(inception, "load_state_dict_from_url", return_value=torch.load(weights)):
        return inception.InceptionV3().eval().to(device)


def features(files: list[Path], network: torch.nn.Module) -> torch.Tensor:
    """With its best batch size and number of workers."""
    from pytorch_fid import fid_score

    device = next(network.parameters()).device
    size, workers = (8, 0) if device.type == "cpu" else (256, 8)
    with mock.patch.object(fid_score, "tqdm", iter):
        return torch.from_numpy(fid_score.get_activations(files, network, size, DIMENSIONS, device, workers))


def of_folders(a: str, b: str, weights: str, device: str) -> float:
    network = inception(weights, device)
    return by_pytorch_fid(*(features(sorted(Path(folder).rglob("*.jpg")), network) for folder in (a, b)))
