import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from assay import Data, Engine, InputError, Model
from assay.metrics.corruption_error import ALEXNET
from tests import toys

WNIDS = ["n01440764", "n01443537", "n01484850"]
MODEL = Model(toys.Brightest(), classes=WNIDS, size=8, resize=16)


def solid(path, label):
    """Of its label's colour when whole; a centre crop would show only grey."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB", (8, 8), tuple(255 * np.eye(3, dtype=int)[label]))
    image.paste((128, 128, 128), (1, 1, 7, 7))
    image.save(path, "PNG")


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Six images. Corruption number c spoils (c + severity) % 4 of them; one clean image is wrong."""
    monkeypatch.setattr("assay.data.sources.imagenet_c.OFFICIAL", (3, (8, 8)))
    for image in range(6):
        (tmp_path / "val").mkdir(exist_ok=True)
        Image.new("RGB", (30, 20), tuple(255 * np.eye(3, dtype=int)[(image + (image == 0)) % 3])).save(
            tmp_path / f"val/val_{image}.JPEG"
        )
        for number, name in enumerate(ALEXNET):
            for severity in range(1, 6):
                folder = tmp_path / "c" / ("noise" if "noise" in name else "") / name / str(severity)
                solid(folder / WNIDS[image % 3] / f"val_{image}.JPEG", (image + (image < (number + severity) % 4)) % 3)
    return tmp_path / "c"


ERRORS = np.array([[(number + severity) % 4 / 6 for severity in range(1, 6)] for number in range(15)])
THEIRS = np.array(list(ALEXNET.values()))


@pytest.mark.parametrize("loader", ["pillow", "dali"])
def test_mce_and_relative_mce(tree, loader):
    result = Engine(batch_size=4, loader=loader).sweep(
        MODEL, Data(tree, clean=tree.parent / "val"), out=tree.parent / "run"
    )
    np.testing.assert_allclose(1 - result.table["value"], [1 / 6, *ERRORS.ravel()], atol=1e-12)
    assert result.metrics["mce"] == pytest.approx(np.mean(ERRORS.mean(1) / THEIRS))
    assert result.metrics["relative_mce"] == pytest.approx(np.mean((ERRORS.mean(1) - 1 / 6) / (THEIRS - 0.4348)))
    assert "mCE is" in result.html() and any("50,000" in note for note in result.notes)


def test_without_clean_images_only_what_needs_them_is_null(tree):
    result = Engine().sweep(MODEL, tree)
    assert result.metrics["mce"] == pytest.approx(np.mean(ERRORS.mean(1) / THEIRS))
    assert result.metrics["mpc"] == pytest.approx(1 - ERRORS.mean())
    assert result.metrics["clean"] is result.metrics["relative_mce"] is result.metrics["robustness"] is None
    assert (
        "--clean" in result.html() and "--clean" in str(result) and "clean" not in set(result.samples["perturbation"])
    )


def test_part_of_a_tree_has_no_mce_and_neither_have_generated_corruptions(tree):
    result = Engine().sweep(MODEL, tree, ["fog", {"snow": [2, 5]}])
    assert result.metrics["mce"] is None and "ce/fog" in result.metrics and "ce/snow" not in result.metrics
    assert result.table["severity"].tolist()[-2:] == [2, 5]
    assert "mce" not in Engine().sweep(MODEL, (torch.rand(2, 3, 8, 8), [0, 1]), "imagenet-c").metrics


@pytest.mark.parametrize("official", [(1000, (8, 8)), (3, (224, 224))])
def test_other_classes_or_another_size_have_no_mce(tree, monkeypatch, official):
    monkeypatch.setattr("assay.data.sources.imagenet_c.OFFICIAL", official)
    result = Engine().sweep(MODEL, tree, "fog")
    assert not {"mce", "ce/fog"} & set(result.metrics) and any("no mCE" in note for note in result.notes)


def test_a_damaged_tree_is_refused(tree):
    shutil.rmtree(tree / "snow")
    (tree / "fog/4" / WNIDS[1] / "val_4.JPEG").unlink()
    (tree / "frost/2" / WNIDS[1] / "val_4.JPEG").write_text("no")
    for chosen, message in (
        ("imagenet-c", "no images for snow"),
        ("fog", "lacks 1 image"),
        ("frost", "cannot be read"),
    ):
        with pytest.raises(InputError, match=message):
            Engine().sweep(MODEL, tree, chosen)
