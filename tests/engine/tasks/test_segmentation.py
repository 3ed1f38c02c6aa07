import io
import itertools
import threading
from types import SimpleNamespace

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from monai.inferers import sliding_window_inference
from monai.metrics import compute_dice, compute_hausdorff_distance, compute_iou
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import assay
from assay import Data, Engine, InputError, Model
from assay.models.segmenters import segment
from tests import toys
from tests.scans import write_nifti


def small_net():
    layers = []
    for inputs, outputs, dilation in ((1, 6, 1), (6, 6, 2), (6, 6, 4), (6, 6, 8)):
        layers += [
            nn.Conv3d(inputs, outputs, 3, padding=dilation, dilation=dilation),
            nn.BatchNorm3d(outputs),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers, nn.Conv3d(6, 3, 1))


def case(folder, row):
    image, mask = (torch.tensor(nibabel.load(folder / name).get_fdata()) for name in (row.image, row.mask))
    return ((image - image.min()) / (image.max() - image.min())).float()[None, None], mask.long()[None]


@pytest.fixture(scope="module")
def hippocampus(shared):
    folder = shared / "hippocampus"
    cases = pd.read_csv(folder / "cases.csv")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = small_net()
    optimiser, train = (
        torch.optim.Adam(net.parameters(), 0.02),
        [case(folder, row) for row in cases.query("split == 'train'").itertuples()],
    )
    for image, mask in itertools.islice(itertools.cycle(train), 84):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(image), mask, torch.tensor([1.0, 3, 3])).backward()
        optimiser.step()
    return net.eval(), folder, cases.query("split == 'test'")


def by_monai(predicted, truth, spacing=None):
    pair = [nn.functional.one_hot(mask, 3).movedim(-1, 1) for mask in (predicted, truth)]
    hd95 = compute_hausdorff_distance(*pair, percentile=95, spacing=spacing)
    return torch.cat(
        [compute_dice(*pair, include_background=False), compute_iou(*pair, include_background=False), hd95]
    ).numpy()


@pytest.mark.slow
def test_a_trained_network_on_real_volumes(hippocampus, cli, tmp_path):
    net, folder, cases = hippocampus
    save_file(net.state_dict(), tmp_path / "net.safetensors")
    pairs = [(net(image).argmax(1), mask) for image, mask in (case(folder, row) for row in cases.itertuples())]
    model = [
        f"{__file__}:small_net",
        "--weights",
        tmp_path / "net.safetensors",
        folder / "cases.csv",
        "--split",
        "test",
    ]
    for name, spacing in (("even", None), ("uneven", (0.4, 1.1, 3.0))):
        options = ["--spacing", "0.4,1.1,3"] if spacing else []
        assert cli("evaluate", *model, *options, "--out", tmp_path / name)[0] == 0
        samples = assay.load(tmp_path / name).samples
        got = np.stack([np.stack(samples[metric]) for metric in ("dice", "iou", "hd95")], axis=1)
        np.testing.assert_allclose(got, [by_monai(*pair, spacing) for pair in pairs], rtol=1e-5)
    assert got[:, 0].mean() > 0.35
    assert cli("sweep", *model, "-p", "mri", "--samples", 3, "--out", tmp_path / "sweep")[0] == 0
    result = assay.load(tmp_path / "sweep")
    assert len(result.table) == 46 and result.metrics["rpc"] < 0.97
    colours = np.asarray(Image.open(io.BytesIO(result.pictures["jpeg"][0]))).astype(int)
    assert np.ptp(colours, axis=2).max() > 60 and "white line" in result.html()


def test_spacing_comes_from_the_header_and_turns_with_the_volume(tmp_path):
    truth, image = np.zeros((2, 12, 14, 16), np.float32)
    truth[2:6, 3:9, 4:8], truth[8:, 10:, 12:], image[3:9, 3:8, 6:12] = 1, 2, 1
    affine = np.array([[0, 0, -3.0, 0], [0.5, 0, 0, 0], [0, 1.25, 0, 0], [0, 0, 0, 1]])
    write_nifti(tmp_path / "image.nii", image, affine)
    write_nifti(tmp_path / "mask.nii", truth, affine)
    data = Data(pd.DataFrame({"path": ["image.nii"], "mask": ["mask.nii"]}), root=tmp_path)
    result = Engine().evaluate(lambda x: torch.cat([0.5 + 0 * x, 2 * x, x - 9], 1), data)
    expected = by_monai(torch.tensor(image).long()[None], torch.tensor(truth).long()[None], (0.5, 1.25, 3.0))
    assert result.table["hd95"].tolist() == pytest.approx([expected[2, 0], np.linalg.norm([6, 17.5, 48])])
    assert result.table["dice"].tolist() == pytest.approx([expected[0, 0], 0]) and result.metrics["one_empty"] == 1
    write_nifti(tmp_path / "mask.nii", truth, affine @ np.diag([-1, 1, 1, 1]))
    with pytest.raises(InputError, match="places it elsewhere"):
        Engine().evaluate(toys.bright_pixels, data)


@pytest.mark.parametrize("form", ["0/1", "0/255", "palette", "rgb", "bits", "floats"])
def test_masks_as_they_are_saved(tmp_path, form):
    images, masks = toys.blobs(3)
    for at, (image, mask) in enumerate(zip(images.numpy(), masks.numpy(), strict=True)):
        Image.fromarray(image[0]).save(tmp_path / f"{at}.png")
        saved = Image.fromarray(
            {"0/1": mask, "palette": mask, "bits": mask > 0, "floats": mask.astype("f")}.get(form, 255 * mask)
        )
        if form == "palette":
            saved.putpalette([9, 9, 9, 200, 0, 0])
        (saved.convert("RGB") if form == "rgb" else saved).save(tmp_path / f"{at}.tif")
    table = pd.DataFrame({"image": [f"{at}.png" for at in range(3)], "mask": [f"{at}.tif" for at in range(3)]})
    from_files = Engine().evaluate(toys.bright_pixels, Data(table, root=tmp_path))
    expected = Engine().evaluate(toys.bright_pixels, (images, masks)).metrics["dice"]
    assert 0.7 < from_files.metrics["dice"] == pytest.approx(expected, abs=1e-12)
    assert any("in pixels" in note for note in from_files.notes)
    Engine().perturb_data(Data(table, root=tmp_path), tmp_path / "copy", {"gaussian_noise": 0})
    copy = Engine().evaluate(toys.bright_pixels, tmp_path / "copy/gaussian_noise/1/labels.csv")
    assert copy.metrics["dice"] == pytest.approx(expected, abs=1e-12)


def test_predictions_are_scored_on_the_masks_own_grid():
    images, masks = toys.blobs(4)
    small = nn.functional.interpolate(images / 255, (10, 12), mode="bilinear", antialias=True)
    predicted = nn.functional.interpolate(toys.bright_pixels(small), (20, 24), mode="bilinear") > 0
    model, loader = (
        Model(toys.bright_pixels, size=(10, 12), task="segmentation"),
        DataLoader(TensorDataset(images / 255, masks)),
    )
    assert Engine().evaluate(model, loader).metrics["dice"] == pytest.approx(
        compute_dice(predicted, masks[:, None]).mean().item()
    )


def test_empty_masks_and_failures():
    images, masks = torch.zeros(2, 1, 6, 8), torch.zeros(2, 6, 8, dtype=torch.int64)
    masks[1, 0, 0] = 1
    result = Engine().sweep(
        lambda x: torch.where(x.amax((2, 3), keepdim=True) > 0, torch.nan, x - 1), (images, masks), {"brightness": 0.1}
    )
    np.testing.assert_equal(np.concatenate(result.samples["dice"]), [np.nan, 0, 0, 0])
    np.testing.assert_equal(np.concatenate(result.samples["hd95"]), [np.nan, 10, 10, 10])
    assert result.table["non_finite"][1] == 2


@pytest.mark.parametrize(("shape", "patch"), [((20, 23, 9), (8, 8, 12)), ((31, 17), (16, 16))])
def test_sliding_windows_are_monais(shape, patch):
    net = nn.Conv3d(1, 2, 5, padding=2) if len(shape) == 3 else nn.Conv2d(1, 2, 5, padding=2)
    pixels = torch.rand(2, 1, *shape)
    torch.testing.assert_close(segment(net, patch, pixels), sliding_window_inference(pixels, patch, 1, net))


@pytest.mark.parametrize("volumes", [False, True])
def test_attacks_reach_a_thresholds_worst_case(device, volumes):
    images, masks = toys.blobs(3)
    images, masks = (images.unflatten(3, (4, 6)), masks.unflatten(2, (4, 6))) if volumes else (images, masks)
    model, budgets = Model(toys.bright_pixels, patch=5 if volumes else None), [0.101, 0.401]
    table = Engine(device).sweep(model, (images, masks), {"pgd": budgets, "fgsm_targeted": budgets}).table
    truth = masks[:, None]
    worst = [images / 255 - budget * signs > 0.5 for signs in (2.0 * truth - 1, 1) for budget in budgets]
    assert table["value"][1:5].tolist() == pytest.approx([compute_dice(each, truth).mean().item() for each in worst])
    assert table["target_rate"][4] == 1 and table["no_gradient"].max() == 0


def test_without_masks_it_is_compared_with_itself():
    result = Engine().sweep(Model(toys.bright_pixels, task="segmentation"), toys.blobs(4)[0], {"gaussian_noise": 0.3})
    assert result.metrics["clean"] is None and result.metrics["mpc"] < 1 and "no masks" in str(result)


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (toys.bright_pixels, lambda masks: masks * 3, "holds the values 0, 3"),
        (toys.bright_pixels, lambda masks: masks / 2, "whole class numbers"),
        (toys.bright_pixels, lambda masks: masks[:, 1:], "has the shape"),
        (lambda x: toys.bright_pixels(x).sigmoid(), lambda masks: masks, "--outputs probabilities"),
        (lambda x: x.mean((2, 3)), lambda masks: masks, "A segmenter returns"),
        (Model(toys.bright_pixels, size=8, resize=10), lambda masks: masks, "cannot be cropped"),
    ],
)
def test_bad_set_ups_are_refused(model, change, message):
    images, masks = toys.blobs(2)
    with pytest.raises(InputError, match=message):
        Engine().evaluate(model, (images, change(masks)))


def test_masks_are_scored_while_the_device_goes_on(device, monkeypatch):
    def sweep(device):
        model = Model(toys.bright_pixels, task="segmentation")
        return Engine(device, batch_size=3).sweep(model, toys.blobs(8), ["occlusion", "fgsm_targeted"]).table

    expected, waiting = sweep("cpu"), set()
    if device == "cpu":
        event = SimpleNamespace(synchronize=lambda: waiting.add(threading.current_thread()))
        monkeypatch.setattr("assay.tasks.segmentation.host_scoring.marker", lambda _: event)
    pd.testing.assert_frame_equal(sweep(device), expected)
    assert device == "cuda" or (waiting and threading.current_thread() not in waiting)
