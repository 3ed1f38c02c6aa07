"""The quick ways to a picture's pixels give what Pillow gives."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo
from skimage import data
from torchvision import transforms

from assay import Engine, Model
from assay.data.decode.jpeg_png import parse_header
from tests import toys

PHOTO = Image.fromarray(data.chelsea()[100:137, 150:201])


def encoded(kind, mode="RGB", **options):
    PHOTO.convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def exif(orientation):
    (tags := Image.Exif())[0x0112] = orientation
    return tags


def text(key, value):
    (info := PngInfo()).add_text(key, value)
    return info


PLAIN = {
    "baseline": encoded("JPEG"),
    "progressive": encoded("JPEG", progressive=True),
    "4:4:4": encoded("JPEG", subsampling=0, quality=100),
    "4:2:2 with restarts": encoded("JPEG", subsampling=1, restart_marker_blocks=2),
    "grey JPEG": encoded("JPEG", "L"),
    "stored as RGB": encoded("JPEG", keep_rgb=True),
    "upright, with a profile": encoded("JPEG", exif=exif(1), icc_profile=b"x" * 200, comment=b"\xff\xda"),
    "PNG": encoded("PNG", dpi=(300, 300)),
    "grey PNG": encoded("PNG", "L", pnginfo=text("Software", "any")),
}
OTHERS = {
    "turned": encoded("JPEG", exif=exif(6)),
    "turned by XMP": encoded("JPEG", xmp=b'<x tiff:Orientation="8"/>'),
    "CMYK": encoded("JPEG", "CMYK"),
    "with a tail": encoded("JPEG") + b"tail",
    "turned PNG": encoded("PNG", exif=exif(3)),
    "turned by text": encoded("PNG", pnginfo=text("Raw profile type exif", f"\n\n\n{exif(6).tobytes().hex()}")),
    "transparent": encoded("PNG", transparency=(1, 2, 3)),
    "with a profile": encoded("PNG", icc_profile=b"x" * 200),
    "palette": encoded("PNG", "P"),
    "one bit": encoded("PNG", "1"),
}


def by_pillow(content):
    return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB"))


@pytest.mark.parametrize("name", PLAIN | OTHERS)
def test_a_file_gives_pillows_pixels(name, tmp_path, capfd):
    (tmp_path / "a.jpg").write_bytes(content := (PLAIN | OTHERS)[name])
    assert (parse_header(content) is not None) == (name in PLAIN)
    Engine().evaluate(spy := toys.Spy(), tmp_path)
    np.testing.assert_allclose(255 * spy.inputs()[0].permute(1, 2, 0), by_pillow(content), atol=1e-3)
    assert not capfd.readouterr().err


@settings(max_examples=300)
@given(st.sampled_from(list(PLAIN.values())), st.floats(0, 0.999), st.integers(0, 255), st.booleans())
def test_a_damaged_file_is_left_to_pillow_or_read_as_it_reads_it(content, place, value, cut):
    at = int(place * len(content))
    content = content[:at] + (b"" if cut else bytes([value]) + content[at + 1 :])
    if (plain := parse_header(content)) and (levels := plain.decode()) is not None:
        try:
            expected = by_pillow(content)
        except (OSError, SyntaxError):  # Pillow is stricter about segments that hold no pixels.
            assert not cut
            return
        np.testing.assert_array_equal(np.broadcast_to(levels, expected.shape), expected)


@pytest.mark.parametrize("channels", [1, 3])
def test_small_and_large_files_in_bursts_count_once_with_torchvisions_pixels(channels, tmp_path, threads, monkeypatch):
    threads(2)
    monkeypatch.setattr("assay.data.loader.usable_cores", lambda: 2)
    for number in range(45):
        size = (300, 200) if number % 7 == 3 else (20 + number % 2, 24)
        PHOTO.rotate(7 * number).resize(size).save(tmp_path / f"{number:02}.{'png' if number % 3 else 'jpg'}")
    model = Model(lambda x: x.flatten(1)[:, :256] - 2, size=16, resize=18, interpolation="bicubic", channels=channels)
    result = Engine(batch_size=4).evaluate(model, tmp_path)
    steps = transforms.Compose([transforms.Resize(18, Image.BICUBIC), transforms.CenterCrop(16), transforms.ToTensor()])
    images = [steps(Image.open(path).convert("L" if channels == 1 else "RGB")) for path in sorted(tmp_path.iterdir())]
    np.testing.assert_allclose(np.stack(result.samples["scores"]), model.module(torch.stack(images)), atol=1e-6)
