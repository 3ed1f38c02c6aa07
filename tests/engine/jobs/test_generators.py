"""Precision, recall, density and coverage; a function in place of a folder; and the pictures in FID's report."""

import io
import json
import random

import numpy as np
import pytest
import torch
from PIL import Image
from prdc import compute_prdc
from torch import nn

import assay
from assay.jobs import fid as jobs
from tests import browser, ranks
from tests.conftest import ROOT
from tests.engine.jobs.test_fid import COLOURS, write_images
from tests.kernels.test_frechet import features
from tests.scans import write_dicom

ENGINE = assay.Engine("cpu")
FOUR = ("precision", "recall", "density", "coverage")
REAL = torch.rand(40, 3, 1, 1, generator=torch.Generator().manual_seed(0)).expand(-1, -1, 8, 8)


def four(result):
    return {name: result.metrics[name] for name in FOUR}


def flat(count):
    """Flat images, of colours that come from all three global generators."""
    colours = (torch.rand(count, 3) + torch.tensor(np.random.rand(count, 3)).float() + random.random()) / 3
    return colours[..., None, None].expand(-1, -1, 8, 8)


def colour_of(jpeg):
    return np.array(Image.open(io.BytesIO(jpeg))).mean((0, 1)) / 255


@pytest.mark.parametrize(("dtype", "k"), [(np.float32, 5), (np.float64, 3)])
def test_the_four_equal_prdc(device, dtype, k):
    real, generated = features(1100, 20, 0).astype(dtype), (0.9 * features(700, 20, 1) + 0.1).astype(dtype)
    result = assay.Engine(device).fid(real, generated, metrics="all", nearest_k=k)
    assert four(result) == pytest.approx(compute_prdc(real, generated, k), abs=1e-12)
    assert len(set(four(result).values())) == 4 and "precision" not in ENGINE.fid(real, generated).metrics
    by_set = result.samples.groupby("set")[["precise", "recalled", "density", "covered"]].mean()
    assert by_set.max().tolist() == pytest.approx(list(four(result).values()))


def test_the_four_use_every_image_and_equal_prdc(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "KID_SAMPLES", 12)
    real, generated = write_images(tmp_path / "a", 40, 0), write_images(tmp_path / "b", 30, 1)
    (tmp_path / "a/000-broken.png").write_text("no image")
    images = assay.Data(tmp_path / "a", skip_unreadable=True)
    result = ENGINE.fid(images, tmp_path / "b", network=COLOURS, metrics="all", nearest_k=2)
    assert four(result) == pytest.approx(compute_prdc(real, generated, 2))
    nearest = np.linalg.norm(generated[:, None] - real, axis=2).argmin(1)
    assert result.samples["nearest"].dropna().tolist() == [f"{at:03}.png" for at in nearest]
    assert "With -m all" in ENGINE.fid(images, tmp_path / "b", network=COLOURS).html()
    assert "With -m all" not in result.html()


@pytest.mark.slow
def test_the_four_equal_prdc_on_a_real_network(shared):
    files = sorted(shared.glob("photos/**/*.[jJ][pP]*[gG]"))[:80]
    photos = torch.from_numpy(np.stack([Image.open(file).convert("RGB").resize((96, 96)) for file in files]))
    real = photos.permute(0, 3, 1, 2)[::2] / 255
    generated = ENGINE.perturb(photos.permute(0, 3, 1, 2)[1::2] / 255, "gaussian_noise", strength=0.1)
    module = pytest.importorskip("timm").create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    result = ENGINE.fid(real, generated, network=assay.Model(module, size=96, mean=0.5, std=0.25), metrics="all")
    with torch.no_grad():
        expected = compute_prdc(*(module((own - 0.5) / 0.25).numpy() for own in (real, generated)), 5)
    assert four(result) == pytest.approx(expected)


def test_the_four_are_undefined_with_a_reason(tmp_path):
    ENGINE.fid_statistics(features(50, 3, 0), tmp_path / "a.npz")
    for real, reason in ((tmp_path / "a.npz", "statistics do not hold"), (features(5, 3, 0), "more than 5 samples")):
        result = ENGINE.fid(real, features(50, 3, 1), metrics="all")
        assert set(four(result).values()) == {None} and reason in result.undefined["recall"] and result.html()


def test_a_function_gives_what_its_images_give(device):
    made = []

    def recorded(count):
        made.append(flat(count))
        return made[-1]

    engine, options = assay.Engine(device), {"network": COLOURS, "metrics": "all"}
    states = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    result = engine.fid(REAL, recorded, samples=70, **options)
    assert states[0].equal(torch.get_rng_state()) and states[2] == random.getstate()
    assert (states[1] == np.random.get_state()[1]).all() and [len(each) for each in made[-3:]] == [32, 32, 6]
    assert result.metrics == pytest.approx(engine.fid(REAL, torch.cat(made[-3:]), **options).metrics)
    assert result.metrics == pytest.approx(
        assay.Engine(device, batch_size=5).fid(REAL, flat, samples=70, **options).metrics
    )
    other = assay.Engine(device, seed=1).fid(REAL, flat, samples=70, **options)
    assert other.metrics["fid"] != pytest.approx(result.metrics["fid"])
    assert engine.fid(REAL, flat, **options).table["samples"].tolist() == [40, 40]
    worst = result.pictures.query("section == 'least_realistic'").iloc[0]
    assert colour_of(worst.jpeg) == pytest.approx(torch.cat(made[-3:])[int(worst.remark), :, 0, 0].numpy(), abs=0.02)


class Painter(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Sigmoid())

    def forward(self, noise):
        return self.layers(noise)[..., None, None].expand(-1, -1, 8, 8)


def test_a_stopped_function_carries_on_and_its_module_is_left_alone(tmp_path):
    painter, calls = Painter(), []

    def generate(count):
        calls.append(count)
        if calls.count(10) == 3 and stop:
            raise KeyboardInterrupt
        assert not painter.training
        return painter(torch.randn(count, 4))

    engine, stop = assay.Engine("cpu", batch_size=4), True
    options = {"network": COLOURS, "metrics": "all", "generator_batch": 10, "run_id": "1"}
    with pytest.raises(KeyboardInterrupt):
        engine.fid(REAL, generate, out=tmp_path / "run", **options)
    stop, calls[:] = False, []
    resumed = engine.fid(REAL, generate, out=tmp_path / "run", **options)
    assert calls.count(10) == 2 and painter.training and painter.layers[1].num_batches_tracked == 0
    whole = engine.fid(REAL, generate, **options)
    assert resumed.metrics == pytest.approx(whole.metrics) and resumed.pictures.equals(whole.pictures)
    painter.layers[0].bias.data += 1
    with pytest.raises(assay.InputError, match="differs in generator"):
        engine.fid(REAL, generate, out=tmp_path / "run", **options)


def shared_function():
    asked, private = [], torch.Generator().manual_seed(0)
    engine, options = assay.Engine("cpu", distributed=True), {"network": COLOURS, "generator_batch": 8}
    result = engine.fid(REAL, lambda count: asked.append(count) or flat(count), samples=45, metrics="all", **options)
    with pytest.raises(assay.InputError, match="same images in two calls"):
        engine.fid(REAL, lambda count: torch.rand(count, 3, 8, 8, generator=private), **options)
    return result, sum(count for count in asked if count > 2)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
def test_ranks_share_the_calls_and_change_no_image(count):
    whole = ENGINE.fid(REAL, flat, network=COLOURS, generator_batch=8, samples=45, metrics="all")
    results, made = zip(*ranks.results(count, shared_function), strict=True)
    assert sum(made) == 45 and max(made) <= 48 // count
    for result in results:
        assert result.metrics == pytest.approx(whole.metrics) and result.pictures.equals(whole.pictures)
        assert result.samples.equals(whole.samples)


@pytest.mark.parametrize(
    ("generated", "options", "message"),
    [
        (lambda count: 2 * flat(count) - 1.5, {}, r"span \[-.*clamp\(-1, 1\)"),
        (lambda count: flat(7), {}, r"asked for 2 images, and gave the shape \(7,"),
        (lambda: flat(2), {}, "It is given a number"),
        (Painter(), {}, "It is given a number"),
        (lambda count: torch.rand(count, 3, 8, 8, generator=torch.manual_seed(0)), {"samples": 64}, "same images"),
        (flat, {"samples": 1}, "samples must be a whole number from 2"),
        (flat, {"generator_batch": 0}, "generator_batch must be"),
        (REAL, {"samples": 9}, "neither set is one"),
        (REAL, {"metrics": "recal"}, "Did you mean 'recall'"),
        (REAL, {"metrics": "all", "nearest_k": 0}, "nearest_k must be"),
    ],
)
def test_bad_input(generated, options, message):
    with pytest.raises(assay.InputError, match=message):
        ENGINE.fid(REAL, generated, network=COLOURS, **options)


def test_the_report_shows_a_copy_beside_its_original_and_the_oddest_image(tmp_path):
    real = 0.3 + 0.2 * REAL
    generated = torch.cat(
        [real[:20] + 0.02, real[33:34], torch.tensor([1.0, 0, 1]).view(1, 3, 1, 1).expand(1, 3, 8, 8)]
    )
    result = ENGINE.fid(real, generated, network=COLOURS, out=tmp_path / "run")
    copy, original = result.pictures.query("section == 'closest'").iloc[:2].itertuples()
    assert (copy.remark, original.remark, original.caption) == ("20", "33", "Real, at 0") and copy.jpeg == original.jpeg
    oddest = result.pictures.query("section == 'least_realistic'").iloc[0]
    assert oddest.remark == "21" and colour_of(oddest.jpeg) == pytest.approx([1, 0, 1], abs=0.02)
    assert assay.load(tmp_path / "run").html().count("<img") == len(result.pictures) == 6 * 5 + 10
    assert "<img" not in ENGINE.fid(real, generated, network=COLOURS, pictures=False).html()
    from_features = ENGINE.fid(real[:, :, 0, 0], generated, network=COLOURS).pictures
    assert set(from_features["section"]) == {"least_realistic"} and from_features["remark"][0] == "21"


def test_a_medical_run_shows_no_name_and_no_picture_of_either_set(tmp_path):
    for number in range(8):
        levels = np.random.default_rng(number).integers(0, 200 * (number + 1), (12, 12), np.uint16)
        write_dicom(tmp_path / f"scans/Smith-{number}.dcm", levels)
    write_images(made := tmp_path / "Smith-made", 8, 0)
    (made / "000.png").rename(made / "Smith.png")
    (made / "Smith-broken.png").write_text("no image")

    def run(out, **options):
        sets = (
            assay.Data(tmp_path / "scans", window=(500, 1000), **options),
            assay.Data(made, skip_unreadable=True, **options),
        )
        return ENGINE.fid(*sets, network=COLOURS, metrics="all", out=tmp_path / out)

    hidden, shown = run("hidden"), run("shown", text_free=True)
    assert hidden.pictures.empty and "--text-free" in hidden.notes[-2] and len(shown.pictures) > 30
    for result in (hidden, shown):
        frames = result.samples, result.pictures.drop(columns="jpeg", errors="ignore"), *result.tables.values()
        texts = [own.read_text() for own in result.folder.rglob("*") if own.suffix in (".json", ".csv", ".html")]
        assert not any("Smith" in text for text in (*texts, str(result), *(own.to_csv() for own in frames)))
    assert "Smith.png" in run("named", pseudonymise=False, text_free=True).html()
    grouped = ENGINE.fid(assay.Data(REAL, groups=[0, 1] * 20), flat, network=COLOURS)
    assert grouped.pictures.empty and "kid_low" not in grouped.metrics and "not independent" in grouped.notes[-1]


def test_the_verdict_follows_the_interval():
    a, b = features(300, 8, 0), features(300, 8, 0)[::-1]
    alike = np.random.default_rng(0).normal(size=(2, 300, 200))
    assert "differ by more than chance" in ENGINE.fid(a, b + 1).html()
    assert "does not show that the two sets differ" in ENGINE.fid(*alike).html()
    assert "copies of the other" in ENGINE.fid(alike[0], alike[0]).html()
    assert "FID is 0.8927 between 6 generated samples" in assay.load(ROOT / "tests/fixtures/format-1/fid").html()


def test_compile_reaches_the_network(monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "compile", lambda function: lambda images: 2 * function(images))
    plain = ENGINE.fid(REAL, flat, network=COLOURS, out=tmp_path / "run", run_id="1")
    engine = assay.Engine("cpu", compile=True)
    assert engine.fid(REAL, flat, network=COLOURS).metrics["fid"] == pytest.approx(4 * plain.metrics["fid"])
    with pytest.raises(assay.InputError, match="differs in compile"):
        engine.fid(REAL, flat, network=COLOURS, out=tmp_path / "run", run_id="1")


def colours():
    return COLOURS


def test_the_command_takes_a_function_and_gates_on_the_four(cli, tmp_path):
    write_images(tmp_path / "real", 30, 0)
    line = (
        "fid",
        tmp_path / "real",
        f"{__file__}:flat",
        "--network",
        f"{__file__}:colours",
        "-m",
        "all",
        "--samples",
        "50",
    )
    code, out, _ = cli(*line, "--json", "--require", "precision>0.5", "--require", "kid.high<1")
    expected = ENGINE.fid(tmp_path / "real", flat, network=COLOURS, metrics="all", samples=50)
    assert (
        code == 0
        and json.loads(out) == pytest.approx(expected.metrics)
        and cli(*line, "--require", "recall>0.99")[0] == 1
    )


@pytest.mark.slow
def test_the_report_fits_the_page(tmp_path):
    write_images(real := tmp_path / ("a_very_long_name_" * 6), 30, 0)
    for file in real.iterdir():
        file.rename(real / ("long_" * 15 + file.name))
    with browser.open_page() as page:
        assert browser.faults(page, ENGINE.fid(real, flat, network=COLOURS, metrics="all").html()) == {}
