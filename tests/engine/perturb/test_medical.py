import numpy as np
import pytest
import torch
from scipy import ndimage, stats
from skimage import data, transform

from assay import Data, Engine, InputError, Model
from assay.perturb import ct
from assay.runner.catalogue import SUITES
from tests import toys
from tests.scans import phantom, write_dicom, write_nifti

WIDE = (0, 8000)


def ct_noise(photons, count=24, side=96, radius=40, spacing=2.0, device="cpu"):
    """In Hounsfield units, over the middle of a water phantom."""
    water = torch.from_numpy(phantom(side, radius)).expand(count, 1, -1, -1).to(device)
    pixels = Engine().perturb(water, "low_dose", strength=photons, window=WIDE, spacing=spacing)
    middle = slice(side // 2 - 16, side // 2 + 16)
    return (8000 * pixels[:, 0, middle, middle].cpu().double().numpy()) - 4000


def test_ct_noise_has_a_variance_of_one_over_the_dose(device):
    doses = np.array([1e6, 1e5, 1e4])
    noises = [ct_noise(dose, device=device) for dose in doses]
    np.testing.assert_allclose([noise.var() for noise in noises] * doses, noises[0].var() * doses[0], rtol=0.04)
    assert abs(noises[1].mean()) < 0.05 * noises[1].std()
    assert ct_noise(1e5, radius=46).var() / noises[1].var() == pytest.approx(np.exp(0.02 * 24), rel=0.05)


def test_ct_noise_is_that_of_scikit_images_filtered_back_projection():
    angles, generator = np.arange(360) / 2, np.random.default_rng(0)
    depth = transform.radon((phantom(96, 40) / 1000 + 1) * 0.02 * 2.0, angles)
    counts = (generator.poisson(1e5 * np.exp(-depth)) + generator.normal(0, 10**0.5, depth.shape) for _ in range(24))
    theirs = np.array([transform.iradon(-np.log(each / 1e5) - depth, angles)[32:64, 32:64] for each in counts]) * 25_000
    ours = ct_noise(1e5)

    def correlations(noise):
        return [np.mean(noise[..., lag:] * noise[..., :-lag]) / noise.var() for lag in (1, 2, 3)]

    assert ours.std() == pytest.approx(theirs.std(), rel=0.04)
    assert correlations(ours) == pytest.approx(correlations(theirs), abs=0.03)
    assert correlations(ours)[0] > 0.1 and correlations(ours)[1] < -0.05


def test_coarse_projection_of_large_slices_keeps_the_noise(monkeypatch):
    coarse = ct_noise(1e5, 2, 301, 120, 0.7)
    monkeypatch.setattr(ct, "_COARSE", 512)
    np.testing.assert_allclose(coarse, ct_noise(1e5, 2, 301, 120, 0.7), atol=0.1 * coarse.std())


def test_back_projection_undoes_projection():
    image = torch.from_numpy(ndimage.gaussian_filter(data.shepp_logan_phantom()[::4, 30:370:4], 1.5)).float()[None]
    assert (ct.reconstruct(ct.project(image, 136), 100, 85) - image).abs().mean() < 0.004


def test_dose_comes_before_the_window_and_the_resize(tmp_path):
    hounsfield = phantom(64, 28)
    write_dicom(tmp_path / "a.dcm", (hounsfield + 1024).astype(np.uint16), PixelSpacing=[3, 3])
    result = Engine().sweep(
        Model(spy := toys.Spy(), size=32), Data(tmp_path, window="brain"), {"low_dose": 1e4}, pictures=False
    )
    options = {"strength": 1e4, "keys": ["a.dcm"], "window": "brain", "spacing": 3}
    full = Engine().perturb(torch.from_numpy(hounsfield)[None, None], "low_dose", **options)
    torch.testing.assert_close(
        spy.inputs()[1:], torch.nn.functional.interpolate(full, 32, mode="bilinear", antialias=True)
    )
    assert full[0, 0, 0, 0] == 0 < full.mean() and not any("approximation" in note for note in result.notes)
    assert any("approximation" in note for note in Engine().sweep(toys.Brightest(), toys.images(3), "low_dose").notes)


def test_rician_noise(device):
    noisy = Engine().perturb(torch.zeros(4, 1, 32, 32, 32, device=device), "rician_noise", strength=0.1)
    assert noisy.mean().item() == pytest.approx(0.1 * np.sqrt(np.pi / 2), rel=0.005)
    noisy = Engine().perturb(torch.full((1, 1, 100, 100), 0.15), "rician_noise", strength=0.1)
    assert stats.kstest(noisy.flatten(), stats.rice(1.5, scale=0.1).cdf).pvalue > 0.01


def test_ghosts_are_copies_a_third_of_the_field_apart():
    image = torch.zeros(1, 1, 30, 8)
    image[..., 2, :] = 1
    ghosts = Engine().perturb(image, "ghosting", strength=0.6)[0, 0, :, 0].numpy()
    np.testing.assert_allclose(ghosts[[2, 12, 22, 5]], [0.82, 0.18, 0.18, 0.02], atol=1e-6)


def test_the_bias_field_is_the_exponential_of_a_cubic():
    field = (Engine().perturb(torch.full((1, 1, 9, 11, 13), 0.01), "bias_field", 3)[0, 0].double() / 0.01).log().numpy()
    assert abs(field[4, 5, 6]) < 1e-6 and field.std() > 0.03
    assert all(
        np.abs(np.diff(field, 4, axis)).max() < 1e-5 < np.abs(np.diff(field, 2, axis)).max() for axis in range(3)
    )


def test_motion_keeps_the_centre_of_k_space_and_grows():
    image = torch.from_numpy(data.shepp_logan_phantom()[::4, ::4]).float()[None, None] / 3 + 0.33
    moved = [Engine().perturb(image, "patient_motion", severity) for severity in (1, 3, 5)]
    assert np.all(np.diff([0, *((each - image).abs().mean() for each in moved)]) > 0)
    np.testing.assert_allclose(*(np.fft.rfft(each[0, 0], axis=0)[:3] for each in (moved[1], image)), atol=1e-3)


def test_blur_and_lost_resolution_equal_scipys():
    volume = torch.rand(1, 1, 12, 18, 24, generator=torch.Generator().manual_seed(0))
    blurred = ndimage.gaussian_filter(volume[0, 0].numpy(), 1.5, mode="nearest")
    np.testing.assert_allclose(Engine().perturb(volume, "gaussian_blur", strength=1.5)[0, 0], blurred, atol=1e-5)
    for name, factors in (("thick_slices", (3, 1, 1)), ("low_resolution", (1, 3, 3))):
        coarse = transform.downscale_local_mean(volume[0, 0].numpy(), factors)
        expected = ndimage.zoom(coarse, factors, order=1, mode="nearest", grid_mode=True)
        np.testing.assert_allclose(Engine().perturb(volume, name, strength=3)[0, 0], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["thick_slices", "ghosting", "patient_motion", "low_dose"])
def test_a_files_slices_are_found_in_any_orientation(tmp_path, name):
    path = write_nifti(tmp_path / "a.nii", np.random.default_rng(0).uniform(-1000, 300, (10, 12, 14)))
    got = []
    for orientation in ("RAS", "SRA"):
        Engine().sweep(spy := toys.Spy(), Data(path, window="lung", orientation=orientation), name, pictures=False)
        got.append(spy.inputs())
    torch.testing.assert_close(got[0].movedim(4, 2), got[1])
    assert not torch.equal(got[0][0], got[0][5])


def test_window_changes_uncover_what_the_window_had_cut_off():
    hounsfield = torch.tensor([-70.0, 0, 70]).expand(40, 1, 5, 3)
    shifted = Engine().perturb(hounsfield, "window_shift", strength=0.3, window=(0, 100))[:, 0, 0].unique(dim=0)
    torch.testing.assert_close(shifted, torch.tensor([[0, 0.2, 0.9], [0.1, 0.8, 1]]))
    scaled = Engine().perturb(hounsfield, "window_width", strength=2, window=(0, 100))[:, 0, 0].unique(dim=0)
    torch.testing.assert_close(scaled, torch.tensor([[0, 0.5, 1], [0.15, 0.5, 0.85]]))


@pytest.mark.parametrize(
    ("suite", "shape"), [("ct", (9, 10)), ("xray", (9, 10)), ("mri", (9, 10)), ("ct", (6, 7, 8)), ("mri", (6, 7, 8))]
)
def test_suites_fit_the_data(device, suite, shape):
    table = Engine(device).sweep(toys.Spy(), torch.rand(2, 1, *shape), suite).table
    assert set(table["perturbation"][1:]) == set(SUITES[suite]) - ({"thick_slices"} if len(shape) == 2 else set())


def test_a_suites_strengths_give_way_to_the_users():
    def strengths(chosen):
        table = Engine().sweep(toys.Spy(), torch.rand(1, 1, 8, 8), chosen).table
        return table.query("perturbation == 'gaussian_noise'")["strength"].tolist()

    assert strengths("ct")[0] == 0.04 and strengths(["ct", {"gaussian_noise": 0.3}]) == [0.3]
    with pytest.raises(InputError, match="works on volumes"):
        strengths("thick_slices")
