import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from assay import Engine
from assay.perturb import filters
from assay.perturb.catalogue import PERTURBATIONS
from tests import toys

DETERMINISTIC = [
    "defocus_blur",
    "zoom_blur",
    "brightness",
    "contrast",
    "pixelate",
    "jpeg_compression",
    "gaussian_blur",
    "saturate",
]
RANDOM = {
    "gaussian_noise": 1,
    "shot_noise": 1,
    "impulse_noise": 1,
    "speckle_noise": 1,
    "glass_blur": 1,
    "elastic_transform": 2,
}
RANDOM |= {"motion_blur": 8, "snow": 2, "spatter": 8, "fog": 10, "frost": 16}
"""Each with the repeats that bring its mean damage's own noise well under the tolerance."""


@pytest.fixture(scope="module")
def corrupt():
    return pytest.importorskip("imagecorruptions").corrupt


def photographs(shared, count, size):
    paths = sorted((shared / "photos/images").iterdir())[:count]
    return np.stack([Image.open(path).resize(size) for path in paths])


def ours(images, name, severity, device="cpu"):
    pixels = torch.tensor(images, device=device).permute(0, 3, 1, 2)
    return Engine().perturb(pixels, name, severity).permute(0, 2, 3, 1).cpu().numpy().astype(float)


@pytest.mark.parametrize("name", DETERMINISTIC)
@pytest.mark.parametrize(("size", "channels"), [((224, 224), 3), ((75, 50), 3), ((32, 61), 1)])
def test_deterministic_corruptions_are_within_a_level(shared, corrupt, device, name, size, channels):
    images = photographs(shared, 2, size)[..., :channels]
    # The package makes grey images RGB, and saturate's offset then tints them red; Assay keeps them grey.
    for severity in range(1, 4 if (name, channels) == ("saturate", 1) else 6):
        expected = np.stack([corrupt(image, severity, name) for image in images])
        assert np.abs(ours(images, name, severity, device) - expected).mean() < 1


@pytest.mark.parametrize("name", RANDOM)
def test_random_corruptions_do_the_same_damage(shared, corrupt, device, name):
    images = photographs(shared, 4, (160, 128)).repeat(RANDOM[name], axis=0)
    np.random.seed(0)
    for severity in range(1, 6):
        expected = np.abs(np.stack([corrupt(image, severity, name) for image in images]) - images.astype(float)).mean()
        got = np.abs(ours(images, name, severity, device) - images).mean()
        assert got == pytest.approx(expected, rel=0.3 if name in ("fog", "frost") else 0.1), severity


@pytest.mark.parametrize("size", [(1, 1), (30, 41)])
@pytest.mark.parametrize(("border", "mode"), [("edge", "nearest"), ("symmetric", "reflect")])
def test_both_gaussian_routes_are_scipys(size, border, mode):
    images = toys.images(2, size)[0] / 255
    expected = ndimage.gaussian_filter(images.numpy(), (0, 0, 1.5, 0.1), mode=mode)
    np.testing.assert_allclose(filters.gaussian(images, (1.5, 0.1), border=border), expected, atol=1e-6)
    np.testing.assert_allclose(filters._with_kornia(images, (1.5, 0.1), (6, 0), border), expected, atol=1e-6)


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_the_gpu_bodies_give_the_same_images(body, name, monkeypatch):
    pixels = toys.suited(toys.images(2, (33, 40))[0], name)
    got = Engine().perturb(pixels.to(body), name, 2).cpu()
    monkeypatch.undo()
    error = (got.float() - Engine().perturb(pixels, name, 2)).abs() * (1 if got.dtype == torch.uint8 else 255)
    assert error.max() <= 1 and error.mean() < 0.1


@pytest.mark.gpu
@pytest.mark.parametrize("name", PERTURBATIONS)
def test_no_perturbation_waits_for_the_gpu(name):
    pixels = toys.suited(toys.images(4, (64, 64))[0], name).cuda()
    Engine().perturb(pixels, name, 3)  # Tables are copied to the device once.
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert Engine().perturb(pixels, name, 3).is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_the_gpu_path_reads_no_value_and_has_no_loop_over_images(name, monkeypatch):
    """Meta tensors hold no data, so anything that would bring a value to the host fails on them."""
    launches = []
    monkeypatch.setattr("assay_kernels.backend.family", lambda tensor: "gpu" if tensor.is_meta else "cpu")
    monkeypatch.setattr("assay_kernels.gpu.launch.start", lambda *arguments: launches.append(1))
    counts = []
    for count in (2, 64):
        launches.clear()
        pixels = toys.suited(torch.empty((count, 3, 224, 224), dtype=torch.uint8, device="meta"), name)
        assert Engine().perturb(pixels, name, 3).shape == pixels.shape
        counts.append(len(launches))
    assert counts[0] == counts[1]


def test_frost_takes_the_users_textures(tmp_path):
    Image.new("RGB", (10, 7), (100, 0, 50)).save(tmp_path / "ice.png")
    frosted = Engine(frost_textures=tmp_path).perturb(torch.zeros((2, 3, 40, 30), dtype=torch.uint8), "frost", 1)
    assert frosted.permute(0, 2, 3, 1).flatten(0, 2).unique(dim=0).tolist() == [[40, 0, 20]]


@pytest.mark.parametrize("name", ["fog", "frost"])
def test_textures_repeat_along_a_very_thin_image(name):
    covered = Engine().perturb(torch.full((1, 3, 2, 60_000), 0.3), name, 1)
    assert covered.std() > 0.005 and len(covered[0, 0, 0].unique()) <= 2048
