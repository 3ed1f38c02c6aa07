import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchmetrics.image.kid import poly_mmd

import assay
from assay.jobs import fid as jobs
from assay.metrics.kid import kid
from tests import ranks, toys
from tests.conftest import ROOT
from tests.kernels.test_frechet import by_sqrtm, features

ENGINE = assay.Engine("cpu")
COLOURS = assay.Model(torch.nn.AdaptiveAvgPool2d(1), size=8)
"""Three features: an image's mean colour."""


def write_images(folder, count, seed):
    """Flat images of mixed sizes; returns their colours."""
    folder.mkdir()
    colours = np.random.default_rng(seed).integers(0, 256, (count, 3))
    for number, colour in enumerate(colours.tolist()):
        Image.new("RGB", (10 + number % 7, 12), tuple(colour)).save(folder / f"{number:03}.png")
    return colours / 255


@pytest.fixture
def folders(tmp_path):
    return tmp_path / "a", tmp_path / "b", write_images(tmp_path / "a", 30, 0), write_images(tmp_path / "b", 25, 1)


@pytest.mark.parametrize("resize", ["model", "pytorch-fid", "clean-fid"])
def test_every_form_of_a_set_gives_the_same(folders, tmp_path, device, resize):
    a, b, first, second = folders
    engine, options = assay.Engine(device, batch_size=4), {"network": COLOURS, "resize": resize}
    np.save(tmp_path / "a.npy", first)
    np.savez(tmp_path / "theirs.npz", mu=first.mean(0), sigma=np.cov(first.T))
    engine.fid_statistics(a, tmp_path / "a.npz", **options)
    tensors = torch.tensor(first).float()[..., None, None].expand(-1, -1, 9, 9)
    images = [Image.open(file).copy() for file in a.iterdir()]
    for form in (a, tensors, images, first, *(tmp_path / name for name in ("a.npy", "a.npz", "theirs.npz"))):
        result = engine.fid(form, b, **options)
        assert result.metrics["fid"] == pytest.approx(by_sqrtm(first, second), rel=1e-4)
    assert result.metrics["kid"] is None and "statistics" in result.undefined["kid"]
    assert "records no network" in result.notes[-1] and "Small sample: a set has 25" in result.notes[0]
    assert engine.fid(a, a, **options).metrics["fid"] == 0


@pytest.mark.slow
def test_fid_rises_with_noise_on_real_photos(shared, tmp_path):
    files = sorted(shared.glob("photos/**/*.[jJ][pP]*[gG]"))[:12]
    clean = torch.from_numpy(np.stack([Image.open(file).convert("RGB").resize((299, 299)) for file in files]))
    clean, network = clean.permute(0, 3, 1, 2), "timm:inception_v3.tv_in1k"
    ENGINE.fid_statistics(clean, tmp_path / "clean.npz", network=network)
    noisy = (ENGINE.perturb(clean, "gaussian_noise", strength=strength) for strength in (0.02, 0.1, 0.4))
    values = [ENGINE.fid(tmp_path / "clean.npz", images, network=network).metrics["fid"] for images in noisy]
    assert 0 < 1.3 * values[0] < values[1] < values[2] / 1.3


@given(st.integers(2, 40), st.integers(0, 99))
def test_kid_equals_torchmetrics(count, seed):
    a, b = features(count, 12, seed), features(count, 12, seed + 1)
    assert ENGINE.fid(a, b).metrics["kid"] == pytest.approx(poly_mmd(torch.tensor(a), torch.tensor(b)).item())


def test_kid_in_blocks_is_unbiased_also_for_paired_sets():
    a = features(1500, 16, 0)
    for b in (a + 0.01 * features(1500, 16, 1), features(2000, 16, 2)):
        metrics = ENGINE.fid(a, b, kid_pairs=20_000).metrics
        assert abs(metrics["kid"] - kid(list(a), list(b), 10**7).value) < 3 * metrics["kid_error"]
    assert "kid" not in ENGINE.fid(a, a, kid_pairs=0).metrics


def shared_fid(a, out):
    jobs.KID_SAMPLES, engine = 12, assay.Engine("cpu", distributed=True)
    images = assay.Data(a, skip_unreadable=True)
    assert engine.fid_statistics(images, out, network=COLOURS) == ["broken.png"]
    return engine.fid(images, features(3000, 3, 0), network=COLOURS), engine.fid(features(2, 3, 1), out)


@pytest.mark.parametrize("count", [2, 3])
def test_any_number_of_ranks_gives_the_same_result(folders, monkeypatch, tmp_path, count):
    monkeypatch.setattr(jobs, "KID_SAMPLES", 12)
    (folders[0] / "broken.png").write_text("no image")
    images = assay.Data(folders[0], skip_unreadable=True)
    whole = ENGINE.fid(images, features(3000, 3, 0), network=COLOURS)
    for merged, few in ranks.results(count, shared_fid, folders[0], tmp_path / "a.npz"):
        assert merged.metrics == pytest.approx(whole.metrics, rel=1e-9) and merged.identity == whole.identity
        assert merged.notes == whole.notes and "broken.png" in whole.notes[0] and merged.samples.equals(whole.samples)
        assert few.metrics["fid"] == pytest.approx(
            ENGINE.fid(features(2, 3, 1), images, network=COLOURS).metrics["fid"]
        )


def test_a_stopped_run_carries_on(folders, tmp_path):
    seen = []

    def network(x):
        seen.append(len(x) * (not toys.is_probe()))
        if seen[-1] and sum(seen) == 44:
            raise KeyboardInterrupt
        return x.mean((2, 3))

    engine, options = assay.Engine("cpu", batch_size=2), {"network": assay.Model(network, size=8), "run_id": "1"}
    with pytest.raises(KeyboardInterrupt):
        engine.fid(*folders[:2], out=tmp_path / "run", **options)
    resumed, calls = engine.fid(*folders[:2], out=tmp_path / "run", **options), sum(seen)
    whole = engine.fid(*folders[:2], **options)
    assert resumed.metrics == pytest.approx(whole.metrics, rel=1e-9) and calls == len(whole.samples) + 2


def test_the_run_folder_answers_only_for_its_own_run(folders, tmp_path):
    a, b, _, _ = folders
    b = b.rename(tmp_path / "<b>&")
    first = ENGINE.fid(a, b, network=COLOURS, out=tmp_path / "run")
    again = ENGINE.fid(a, b, network=COLOURS, out=tmp_path / "run")
    assert (again.metrics, again.settings, str(again)) == (first.metrics, first.settings, str(first))
    assert len(again.samples) == 55 and "&lt;b&gt;&amp;" in again.html() and "<b>&" not in again.html()
    with pytest.raises(assay.InputError, match="differs in preprocessing"):
        ENGINE.fid(a, b, network=COLOURS, resize="clean-fid", out=tmp_path / "run")
    Image.new("RGB", (9, 9)).save(a / "000.png")
    with pytest.raises(assay.InputError, match="differs in data"):
        ENGINE.fid(a, b, network=COLOURS, out=tmp_path / "run")


def test_unlike_statistics_are_refused(folders, tmp_path):
    a, b, _, _ = folders
    ENGINE.fid_statistics(a, saved := tmp_path / "a.npz", network=COLOURS)
    with pytest.raises(assay.InputError, match="differ in their resize"):
        ENGINE.fid(saved, b, network=COLOURS, resize="clean-fid")
    with pytest.raises(assay.InputError, match="differ in their network"):
        ENGINE.fid(saved, b, network=assay.Model(torch.nn.AdaptiveMaxPool2d(1), size=8))
    with pytest.raises(assay.InputError, match="exists already"):
        ENGINE.fid_statistics(b, saved, network=COLOURS)


def test_format_1_opens():
    """The fixture holds four flat images' colours: black, red, green and blue."""
    result = ENGINE.fid(ROOT / "tests/fixtures/statistics-1.npz", np.eye(4)[:, 1:] + 1)
    assert result.metrics["fid"] == pytest.approx(3) and result.table["samples"].tolist() == [4, 4]
    assert result.settings["network"] == "AdaptiveAvgPool2d" and result.settings["resize"].startswith("model: resize")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones((1, 3)), "has 1 usable sample"),
        (torch.rand(1, 3, 8, 8), "has 1 usable sample"),
        (np.ones((5, 4)), "4 dimensions and .* of 3"),
        (np.ones(5), r"shape \(samples, dimensions\)"),
        (np.array([[0, 1, 2], [3, np.nan, 5]]), "NaN or infinite values, in row 1"),
        (np.array([["a"] * 3] * 2), "real numbers"),
        ({"arr_0": np.ones(3)}, "must hold the arrays mu and sigma; it holds arr_0"),
        ({"mu": np.ones(3), "sigma": np.eye(2)}, "need the shapes"),
        ({"mu": np.ones(3), "sigma": -np.eye(3)}, "not a covariance"),
        ({"mu": np.ones(3), "sigma": np.eye(3) * np.nan}, "NaN"),
        ({"mu": np.ones(3), "sigma": np.eye(3), "format": 2}, "has format 2"),
        ({"mu": np.array([{}]), "sigma": np.eye(1)}, "Cannot read the statistics"),
        ("absent.npz", "Cannot read the statistics"),
        ("absent.npy", "Cannot read the array"),
    ],
)
def test_bad_input(tmp_path, given, message):
    if isinstance(given, dict):
        np.savez(tmp_path / "given.npz", **given)
        given = tmp_path / "given.npz"
    with pytest.raises(assay.InputError, match=message):
        ENGINE.fid(given, features(9, 3, 0), network=COLOURS)


def test_a_network_must_give_finite_vectors():
    images = torch.rand(4, 3, 8, 8)
    with pytest.raises(assay.InputError, match="NaN or infinite features for 0, 1"):
        ENGINE.fid(images, images, network=lambda batch: batch.mean((2, 3)) / 0)
    with pytest.raises(assay.InputError, match="one vector of features"):
        ENGINE.fid(images, images, network=torch.nn.Identity())


def colours():
    return COLOURS


def test_the_command_mirrors_the_engine(cli, folders, tmp_path):
    a, b, first, second = folders
    network = "--network", f"{__file__}:colours"
    assert cli("fid", a, "--save-statistics", tmp_path / "a.npz", *network)[0] == 0
    code, out, _ = cli("fid", tmp_path / "a.npz", b, *network, "--json", "--out", tmp_path / "run")
    assert code == 0 and json.loads(out)["fid"] == pytest.approx(by_sqrtm(first, second), rel=1e-4)
    assert (tmp_path / "run/report.html").exists() and "KID" in cli("fid", a, b, *network)[1]
    assert cli("fid", a)[0] == cli("fid", a / "000.png", b)[0] == 2
