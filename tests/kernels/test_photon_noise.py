import numpy as np
import pytest
import torch
from scipy import stats

from assay_kernels.photon_noise import photon_noise


@pytest.mark.parametrize("electronic", [0, 3])
def test_bodies_give_poissons_quantile_plus_the_detectors_noise(body, electronic):
    generator = np.random.default_rng(0)
    depth, normals = generator.uniform(0, 4, (3, 5, 700)), generator.normal(size=(3, 2, 5, 700))
    expected = 1e4 * np.exp(-depth)
    counts = stats.poisson.ppf(stats.norm.cdf(normals[:, 0]), expected) + electronic * normals[:, 1]
    got = photon_noise(*(torch.tensor(each, device=body).float() for each in (depth, normals)), 1e4, electronic)
    off = np.abs(expected / np.exp(got.cpu().numpy()) - counts)
    assert off.max() < 1.01 and (off > 0.5).mean() < 0.01
