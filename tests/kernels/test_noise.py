import numpy as np
import pytest
import torch
from scipy import stats

from assay_kernels import noise
from tests.kernels import reference
from tests.kernels.reference import KEYS, SHAPES, STREAM, random_pixels


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("shape", [*SHAPES, (3, 2, 3, 5, 7)])
@pytest.mark.parametrize("name", ["gaussian_noise", "salt_and_pepper"])
def test_bodies_match_the_reference(body, name, shape, dtype):
    pixels = random_pixels(shape, dtype)
    got = getattr(noise, name)(torch.tensor(pixels, device=body), 0.3, torch.tensor(KEYS, device=body), STREAM)
    error = np.abs(got.cpu().numpy().astype(float) - getattr(reference, name)(pixels, 0.3, KEYS, STREAM))
    assert str(got.dtype) == f"torch.{dtype}"
    if name == "salt_and_pepper":
        assert error.max() == 0
    elif dtype == "uint8":
        assert error.max() <= 1 and error.mean() < 0.002
    else:
        assert error.max() < 2e-5


def test_gaussian_noise_has_its_sigma_and_independent_channels(device):
    pixels = torch.full((2, 3, 300, 300), 128, dtype=torch.uint8, device=device)
    added = noise.gaussian_noise(pixels, 0.08, torch.arange(2, device=device), 1).cpu().numpy().reshape(6, -1) - 128.0
    assert abs(added.mean()) < 0.1
    assert added.std() == pytest.approx(0.08 * 255, rel=0.005)
    assert np.abs(np.corrcoef(added) - np.eye(6)).max() < 4 / 300


def test_salt_and_pepper_hits_whole_pixels_at_its_share_and_nests(device):
    pixels, keys = torch.full((4, 3, 250, 250), 0.5, device=device), torch.arange(4, device=device)
    mild, strong, full = (noise.salt_and_pepper(pixels, share, keys, 1).cpu() for share in (0.05, 0.2, 1.0))
    assert (strong == strong[:, :1]).all()
    counts = [(strong[:, 0] == value).sum() for value in (0, 1, 0.5)]
    assert stats.chisquare(counts, np.array([0.1, 0.1, 0.8]) * 250_000).pvalue > 0.001
    assert torch.equal(strong[mild != 0.5], mild[mild != 0.5])
    assert (full != 0.5).all()


def test_layout_and_threads_change_nothing(threads):
    pixels, keys = torch.tensor(random_pixels((3, 3, 300, 301), "uint8")), torch.tensor(KEYS)
    for kernel in (noise.gaussian_noise, noise.salt_and_pepper):
        threads(1)
        alone = kernel(pixels, 0.2, keys, 5)
        threads(4)
        assert torch.equal(kernel(pixels.contiguous(memory_format=torch.channels_last), 0.2, keys, 5), alone)
        assert torch.get_num_threads() == 4


@pytest.mark.gpu
def test_offsets_beyond_32_bits():
    pixels = torch.full((2100, 1, 1024, 1024), 128, dtype=torch.uint8, device="cuda")
    keys = torch.arange(2100, device="cuda")
    assert torch.equal(
        noise.gaussian_noise(pixels, 0.1, keys, 1)[-1:], noise.gaussian_noise(pixels[-1:], 0.1, keys[-1:], 1)
    )


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("counts", [3, 12.5, 80])
def test_shot_noise_is_scipys_poisson_quantile(body, dtype, counts):
    pixels, top = random_pixels(SHAPES[1], dtype), 255 if dtype == "uint8" else 1
    pixels[:, :, 0], pixels[:, :, 1] = 0, top
    chances = (reference.words(KEYS, STREAM, pixels[0].size).reshape(pixels.shape) >> 8) / 2**24
    expected = np.minimum(stats.poisson.ppf(chances, counts * (pixels / top)) / counts, 1) * top
    got = noise.shot_noise(torch.tensor(pixels, device=body), counts, torch.tensor(KEYS, device=body), STREAM)
    assert np.mean(np.abs(got.cpu().numpy() - expected) > 0.501 * top / 255) < 5e-4


def test_speckle_and_impulse_noise_match_the_reference(body):
    pixels = random_pixels(SHAPES[1], "float32")
    arguments = torch.tensor(pixels, device=body), 0.3, torch.tensor(KEYS, device=body), STREAM
    speckled = pixels * (1 + 0.3 * reference.normals(KEYS, STREAM, pixels[0].size).reshape(pixels.shape))
    np.testing.assert_allclose(noise.speckle_noise(*arguments).cpu(), speckled.clip(0, 1), atol=2e-5)
    hit = reference.salt_and_pepper(pixels.reshape(3, 1, -1), 0.3, KEYS, STREAM).reshape(pixels.shape)
    np.testing.assert_array_equal(noise.impulse_noise(*arguments).cpu(), hit)
