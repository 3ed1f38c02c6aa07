import gc
import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from assay import Data, Engine, InputError, Model
from assay.core.preprocessing import Preprocessing
from assay.data import headers
from assay.data.decode import dali
from assay.data.loader import reading_threads
from assay.data.sources import files
from assay.data.sources.registry import open_source
from assay.runner.loading import open_loader
from tests import toys


@pytest.fixture(params=["pillow", "dali"])
def loader(request):
    if request.param == "dali":
        pytest.importorskip("nvidia.dali")
    return request.param


def levels(folder, loader, device="cpu", **options):
    Engine(device, batch_size=1, loader=loader).evaluate(Model(spy := toys.Spy(), **options), folder)
    return spy.inputs() * 255


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_real_photos_match_torchvision(shared, loader, device, interpolation, monkeypatch):
    folder = shared / "coco_images/images"
    mode = transforms.InterpolationMode(interpolation)
    transform = transforms.Compose([transforms.Resize(235, mode), transforms.CenterCrop(224), transforms.PILToTensor()])
    expected = torch.stack([transform(Image.open(path).convert("RGB")) for path in sorted(folder.iterdir())])
    by_pillow, decode = [], files.decode
    if loader == "dali":
        monkeypatch.setattr(files, "decode", lambda path, *rest: by_pillow.append(path) or decode(path, *rest))
    error = (levels(folder, loader, device, size=224, resize=235, interpolation=interpolation) - expected).abs()
    assert len(by_pillow) <= 2  # The two that the model is probed with.
    assert (
        error.max() < 0.001 if loader == "pillow" else error.mean((1, 2, 3)).max() < (0.5 if device == "cpu" else 1.5)
    )


def test_unusual_files_read_alike(tmp_path, loader):
    picture = Image.fromarray(toys.images(1, (16, 16))[0][0].permute(1, 2, 0).numpy())
    (exif := Image.Exif())[0x0112] = 6
    picture.convert("CMYK").save(tmp_path / "0.jpg")
    picture.convert("P").save(tmp_path / "1.gif")
    picture.convert("RGBA").save(tmp_path / "2.png")
    picture.save(tmp_path / "3.jpg", "PNG")
    picture.convert("L").save(tmp_path / "4.png")
    picture.rotate(90).save(tmp_path / "5.png", exif=exif)
    expected = [np.array(Image.open(path).convert("RGB")) for path in sorted(tmp_path.iterdir())[:5]] + [
        np.array(picture)
    ]
    np.testing.assert_allclose(levels(tmp_path, loader).permute(0, 2, 3, 1), expected, atol=0.001)
    grey = [np.array(Image.fromarray(image).convert("L")) for image in expected]
    np.testing.assert_allclose(levels(tmp_path, loader, channels=1)[:, 0], grey, atol=1.001)


def test_grey_images_get_grey_noise(tmp_path, loader):
    Image.new("L", (16, 16), 128).save(tmp_path / "scan.png")
    Engine(loader=loader).sweep(spy := toys.Spy(), tmp_path, {"gaussian_noise": [0.1]})
    noisy = spy.inputs()[1]
    assert len(noisy) == 3 and noisy.std() > 0.08 and (noisy == noisy[:1]).all()


def test_unreadable_files_are_all_named_or_skipped_and_listed(tmp_path, loader):
    paths, _ = toys.write_folder(tmp_path, suffix=".jpg", size=(64, 64))
    good = (tmp_path / paths[0]).read_bytes()
    Image.effect_noise((64, 64), 50).save(tmp_path / "whole.png")
    png = (tmp_path / "whole.png").read_bytes()
    (tmp_path / "whole.png").unlink()
    broken = {"blue/cut.jpg": good[:-300], "green/empty.jpg": b"", "red/hole.png": png[:200] + bytes(900) + png[1100:]}
    for name, content in broken.items():
        (tmp_path / name).write_bytes(content)
    model, engine = Model(toys.Brightest(), classes=toys.NAMES, size=32), Engine(batch_size=4, loader=loader)
    with pytest.raises(InputError, match=r"(?s)cut\.jpg.*empty\.jpg.*hole\.png"):
        engine.sweep(model, tmp_path)
    result = engine.sweep(model, Data(tmp_path, skip_unreadable=True))
    assert result.tables["skipped"]["id"].tolist() == list(broken) and "cut.jpg" in result.notes[0]
    assert sorted(set(result.samples["id"])) == sorted(paths)


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, loader, monkeypatch):
    monkeypatch.setattr(headers, "MAX_PIXELS", 1000)
    Image.new("RGB", (40, 40)).save(tmp_path / "large.png")
    with pytest.raises(InputError, match="over the limit"):
        levels(tmp_path, loader)


def test_tensors_are_resized_as_files_are(tmp_path):
    pixels = toys.images(1, (50, 70))[0]
    Image.fromarray(pixels[0].permute(1, 2, 0).numpy()).save(tmp_path / "a.png")
    options = {"size": 32, "resize": 36, "interpolation": "bicubic"}
    assert (levels(pixels, "pillow", **options) - levels(tmp_path, "pillow", **options)).abs().max() < 1.01
    prepared = pixels[..., :32, :32]
    assert (levels(prepared, "pillow", **options) - prepared).abs().max() < 0.001


def test_a_picture_that_pillow_would_refuse_is_given_the_stated_limit(tmp_path):
    Image.new("1", (14_000, 14_000)).save(tmp_path / "vast.png")
    with pytest.raises(InputError, match="over the limit of 80,000,000 pixels"):
        Engine("cpu").evaluate(toys.Spy(), tmp_path)


@pytest.fixture
def pipelines(monkeypatch):
    """The DALI pipelines that have been built."""
    pytest.importorskip("nvidia.dali")
    built, build = [], dali._build
    monkeypatch.setattr(dali, "_build", lambda design: built.append(build(design)) or built[-1])
    return built


def test_one_pipeline_serves_a_run(tmp_path, pipelines):
    for name, severity in itertools.product(("fog", "snow"), range(1, 6)):
        toys.write_folder(tmp_path / name / str(severity), seed=severity + len(name))
    model = Model(toys.Coarse(), classes=toys.NAMES, size=(20, 24))
    results = [
        Engine(batch_size=5, loader=loader, dtype="screened").sweep(model, tmp_path) for loader in ("dali", "pillow")
    ]
    assert len(pipelines) == 1 and results[0].samples["prediction"].equals(results[1].samples["prediction"])
    gc.collect()
    assert not dali._IN_USE  # The results do not keep it.


def test_grey_files_leave_the_others_in_one_piece(tmp_path, loader):
    paths, _ = toys.write_folder(tmp_path)
    for path in paths[::5]:
        Image.open(tmp_path / path).convert("L").save(tmp_path / path)
    opened = open_loader(
        open_source(Data(tmp_path)), Preprocessing(size=(8, 8)), Engine("cpu", loader=loader)._settings
    )
    assert sorted(piece.pixels.shape[:2] for piece in opened.source.read([np.arange(12)], opened.reading)) == [
        (3, 1),
        (9, 3),
    ]


@pytest.mark.parametrize("count", [2, 200])
def test_a_broken_dali_is_an_error(count, tmp_path, pipelines, monkeypatch):
    toys.write_folder(tmp_path, count=count)
    monkeypatch.setattr("nvidia.dali.Pipeline.share_outputs", mock.Mock(side_effect=RuntimeError("nvJPEG is absent")))
    with pytest.raises(InputError, match=r"(?s)DALI does not work here: nvJPEG is absent.*--loader pillow"):
        Engine(loader="dali").evaluate(Model(toys.Brightest(), classes=toys.NAMES, mean=0, std=1), tmp_path)
    assert len(pipelines) < 20


def test_an_interrupted_pipeline_mixes_up_no_files(tmp_path, pipelines):
    toys.write_folder(tmp_path)
    source, preprocessing = open_source(Data(tmp_path)), Preprocessing()
    decoder = dali.decoder_for(preprocessing, torch.device("cpu"), 1, 4)
    first, second = ([dali.as_file(at, source.encoded(at), preprocessing)] for at in (0, 1))
    decoder.submit(second)
    with (
        mock.patch.object(pipelines[0], "schedule_run", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        decoder.submit(second)
    ((_, pixels),) = decoder.collect(decoder.submit(first))
    assert np.array_equal(pixels[0].permute(1, 2, 0), Image.open(source.image_file(0)))


def test_a_rank_reads_with_its_share_of_the_cores(monkeypatch):
    monkeypatch.setattr("assay.data.loader.usable_cores", lambda: 96)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert reading_threads(torch.device("cuda")) == 12
