import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from assay import Data, Engine, InputError, Model
from tests import toys


def test_keys_seed_and_name_decide_the_draw():
    pixels = torch.full((3, 3, 100, 100), 0.5)
    first = Engine().perturb(pixels, "gaussian_noise", 1, keys=[5, "a/b.png", 5])
    assert torch.equal(first[0], first[2]) and not torch.equal(first[0], first[1])
    assert torch.equal(Engine().perturb(pixels[0].numpy(), "gaussian_noise", strength=0.08, keys=["a/b.png"]), first[1])
    noise, reseeded, salt = (
        Engine(seed=seed).perturb(pixels, name, 5)[:, 0].flatten() - 0.5
        for seed, name in ((0, "gaussian_noise"), (1, "gaussian_noise"), (0, "salt_and_pepper"))
    )
    rows = np.stack([noise, reseeded, salt])
    for values in (rows, np.abs(rows)):
        assert np.abs(np.corrcoef(values) - np.eye(3)).max() < 0.025


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (torch.rand(2, 3, 8, 8), {}, "either a severity"),
        (torch.rand(2, 3, 8, 8), {"severity": 6}, "1 to 5"),
        (torch.rand(2, 3, 8, 8), {"severity": 1, "keys": [1]}, "2 whole-number keys"),
        (torch.rand(2, 32, 32, 3), {"severity": 1}, "channel-last"),
        (torch.rand(2, 3, 8, 8) * 255, {"severity": 1}, "divide by 255"),
        (torch.full((2, 3, 8, 8), torch.nan), {"severity": 1}, "NaN"),
        (torch.ones(2, 3, 8, 8).long(), {"severity": 1}, "uint8"),
    ],
)
def test_bad_input_is_refused(images, options, message):
    with pytest.raises(InputError, match=message):
        Engine().perturb(images, "gaussian_noise", **options)


def test_a_written_copy_is_what_a_sweep_sees(tmp_path):
    paths, _ = toys.write_folder(tmp_path / "in", names=["red", "=green", "blue"], count=30)
    model = Model(toys.Brightest(), classes=["red", "=green", "blue"])
    conditions = Engine().perturb_data(tmp_path / "in", tmp_path / "out", "gaussian_noise")
    swept = Engine().sweep(model, tmp_path / "in", "gaussian_noise").table["value"][1:].tolist()
    for ending in ("", "/labels.csv"):
        copies = [Engine().evaluate(model, tmp_path / "out" / (folder + ending)) for folder in conditions["folder"]]
        assert [copy.metrics["accuracy"] for copy in copies] == swept
    original, written = (
        np.array(Image.open(tmp_path / top / paths[0])).transpose(2, 0, 1) for top in ("in", "out/gaussian_noise/2")
    )
    np.testing.assert_array_equal(written, Engine().perturb(original, "gaussian_noise", 2, keys=paths[:1]))
    assert "\n=" not in (tmp_path / "out/gaussian_noise/2/labels.csv").read_text()


def test_copies_keep_depth_and_every_file_inside_the_folder(tmp_path):
    (tmp_path / "table").mkdir()
    levels = np.arange(64, dtype=np.uint16).reshape(8, 8) * 999
    for name in ("a.png", "a.tif"):
        Image.fromarray(levels).save(tmp_path / name)
    (tmp_path / "table/list.csv").write_text("path,group\n../a.png,007\n../a.tif,008\n")
    Engine().perturb_data(Data(tmp_path / "table/list.csv", pseudonymise=False), tmp_path / "out", {"occlusion": [0]})
    listed = pd.read_csv(tmp_path / "out/occlusion/1/labels.csv", dtype=str)
    assert listed["group"].tolist() == ["007", "008"] and listed["path"].nunique() == 2
    for path in listed["path"]:
        assert ".." not in path
        np.testing.assert_array_equal(Image.open(tmp_path / "out/occlusion/1" / path), levels)


def test_a_failed_copy_leaves_nothing_and_an_occupied_folder_is_refused(tmp_path):
    toys.write_folder(tmp_path / "in")
    with pytest.raises(InputError, match="already holds"):
        Engine().perturb_data(tmp_path / "in", tmp_path / "in")
    (tmp_path / "in/red/zzz.png").write_text("no")
    with pytest.raises(InputError, match="zzz"):
        Engine(batch_size=2).perturb_data(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()
