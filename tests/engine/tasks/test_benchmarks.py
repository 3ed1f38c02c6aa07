"""Segmentation as its benchmarks score it: void pixels, mIoU, surfaces, layouts, slices, and saved masks."""

import json
import subprocess
import sys
import warnings

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from monai.metrics import compute_dice, compute_hausdorff_distance, compute_surface_dice
from PIL import Image
from scipy import ndimage
from sklearn import metrics as sk
from torch import nn

from assay import Data, Engine, InputError, Model
from tests import toys
from tests.scans import write_nifti


def reference(truths, predictions, classes, spacing=None, tolerance=1.0, first=1):
    """MONAI's figures, with absent classes left out as nnU-Net does, and scikit-learn's."""
    rows = []
    for case, (truth, predicted) in enumerate(zip(truths, predictions, strict=True)):
        for label in np.intersect1d(np.union1d(truth, predicted[truth < classes]), range(first, classes)):
            pair = [torch.tensor((mask == label) & (truth < classes))[None, None] for mask in (predicted, truth)]
            values = 0, np.linalg.norm(np.multiply(truth.shape, spacing or 1)), 0
            if pair[0].any() and pair[1].any():
                with warnings.catch_warnings(action="ignore"):
                    values = (
                        compute_dice(*pair),
                        compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing),
                        compute_surface_dice(*pair, [tolerance], True, spacing=spacing),
                    )
            rows.append((case, label, *map(float, values)))
    means = pd.DataFrame(rows, columns=["case", "label", "dice", "hd95", "surface_dice"]).groupby("label").mean().mean()
    truth, predicted = (np.concatenate([mask.ravel() for mask in side]) for side in (truths, predictions))
    pixels = truth[truth < classes], predicted[truth < classes]
    overall = {"miou": sk.jaccard_score(*pixels, average="macro"), "pixel_accuracy": sk.accuracy_score(*pixels)}
    return pytest.approx(means.drop("case").to_dict() | overall, rel=1e-5)


def five(result):
    return {name: result.metrics[name] for name in ("dice", "hd95", "surface_dice", "miou", "pixel_accuracy")}


def by_level(classes):
    """Reads each pixel's class from its level, so that an image is its own prediction."""

    def model(x):
        levels = torch.arange(classes, device=x.device).view(-1, *[1] * (x.ndim - 2))
        return -(x[:, :1] * (255 if classes < 256 else 1000) - levels).abs()

    return Model(model, task="segmentation", mean=0, std=1, channels=1)


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(path)
    return path


def test_real_coco_masks_with_void_borders(shared, tmp_path, device):
    from pycocotools.coco import COCO

    coco, truths, predictions = COCO(shared / "coco_detr/gt.json"), [], []
    for number, image in enumerate(list(coco.imgs.values())[:12]):
        mask = np.zeros((image["height"], image["width"]), np.uint8)
        for thing in coco.imgToAnns[image["id"]]:
            mask[coco.annToMask(thing) > 0] = thing["category_id"]
        mask = mask[::3, ::3]
        predictions.append(np.roll(np.where(mask == 62, 63, mask), (3, -2), (0, 1)).astype(np.uint8))
        truths.append(np.where(ndimage.morphological_gradient(mask, 2) > 0, 255, mask).astype(np.uint8))
        save(tmp_path / f"images/{number}.png", predictions[-1])
        save(tmp_path / f"masks/{number}_mask.png", truths[-1])
    expected = reference(truths, predictions, 91, tolerance=2)
    assert five(Engine(device).evaluate(by_level(91), tmp_path, surface_tolerance=2)) == expected
    assert five(Engine().masks(tmp_path / "masks", tmp_path / "images", surface_tolerance=2)) == expected
    assert five(Engine().masks(truths, predictions, surface_tolerance=2)) == expected


def test_an_nnunet_folder_of_real_volumes(shared, tmp_path, cli):
    truths, predictions, affine = [], [], np.diag([0.8, 1.1, 2.5, 1]) + 5 * np.eye(4, k=3)
    for number, name in enumerate(pd.read_csv(shared / "hippocampus/cases.csv")["mask"][:10]):
        truths.append(nibabel.load(shared / "hippocampus" / name).get_fdata().astype(np.uint8))
        predictions.append(np.roll(ndimage.grey_dilation(truths[-1], 2), 2, 1) * np.uint8(number != 3))
        write_nifti(tmp_path / f"labelsTr/Secret_{number}.nii.gz", truths[-1], affine)
        write_nifti(tmp_path / f"validation/Secret_{number}.nii.gz", predictions[-1], affine)
    (tmp_path / "dataset.json").write_text('{"labels": {"background": 0, "anterior": 1, "posterior": 2}}')
    (tmp_path / "validation/summary.json").write_text("{}")
    folders = tmp_path / "labelsTr", tmp_path / "validation"
    result = Engine().masks(*folders, surface_tolerance=1.5, out=tmp_path / "run")
    assert five(result) == reference(truths, predictions, 3, (0.8, 1.1, 2.5), 1.5)
    assert result.metrics["dice/anterior_low"] < result.metrics["dice/anterior"] and len(result.pictures) == 6
    assert "Secret" not in result.html() + str(result.samples["id"].tolist())
    (tmp_path / "validation/Secret_0.nii.gz").unlink()
    code, _, error = cli("masks", *folders)
    assert code == 2 and "1 of the 10 cases: sample-000001" in error
    code, out, _ = cli(
        "masks", *folders, "--only-predicted", "--json", "-m", "dice", "--require", "dice/posterior.low>0.1"
    )
    assert code == 0 and "hd95" not in json.loads(out)
    script = (
        f"import assay, sys; assay.Engine().masks(*{[str(folders[0])] * 2}).html(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def both_ways(truths, predictions, classes, **options):
    """The metrics from a model and from saved masks, which must agree."""
    images = torch.tensor(np.array(predictions)[:, None] / (255 if classes < 256 else 1000)).float()
    run = Engine().evaluate(by_level(classes), Data((images, np.array(truths)), **options))
    saved = Engine().masks(truths, predictions, **options)
    assert saved.metrics["miou"] == pytest.approx(run.metrics["miou"]) and saved.metrics["dice"] == pytest.approx(
        run.metrics["dice"]
    )
    return run


def test_what_255_means_is_settled_for_the_whole_data_set():
    square, border = np.zeros((2, 8, 8), np.uint8)
    square[2:6, 2:6], border[0] = 1, 255
    assert both_ways([255 * square, 0 * square], [square, 0 * square], 2).metrics["dice"] == 1
    for order in (1, -1):
        assert both_ways([border, square + border][::order], [0 * square, square][::order], 2).metrics["dice"] == 1
    assert both_ways([255 * square], [0 * square], 2).metrics["miou"] < 1
    assert Engine().masks([255 * square], [square], ignore=255).metrics["miou"] == 1
    assert Engine().masks([square], [255 * square]).metrics["dice"] == 1
    with pytest.raises(InputError, match="--ignore 255"):
        images = torch.zeros(200, 1, 8, 8)
        Engine().evaluate(toys.bright_pixels, (images, np.array([border] * 144 + [square] + [border] * 55)))


@pytest.mark.parametrize(("void", "options"), [(-100, {}), (65535, {}), (999, {"ignore": 999})])
def test_more_than_256_classes(void, options):
    truth, predicted = np.random.default_rng(0).choice([0, 7, 255, 256, 299], (2, 3, 6, 6))
    truth[:, 0] = void
    expected = reference(np.where(truth == void, 300, truth), predicted, 300)
    assert five(both_ways(list(truth), list(predicted), 300, **options)) == expected


def scenes(count=4):
    return list(np.random.default_rng(0).integers(5, size=(count, 4, 6)).astype(np.uint8).repeat(4, 1).repeat(4, 2))


def test_the_layouts_of_the_benchmarks(tmp_path):
    for number, scene in enumerate(scenes()):
        for split in ("train", "val"):
            shown = scene if split == "val" else 0 * scene
            save(tmp_path / f"voc/JPEGImages/{split}{number}.png", shown)
            save(tmp_path / f"voc/SegmentationClass/{split}{number}.png", scene)
            save(tmp_path / f"ade/images/{split}/{number}.png", shown)
            save(tmp_path / f"ade/annotations/{split}/{number}.png", (scene + 1) * (np.arange(24) > 2).astype(np.uint8))
            save(tmp_path / f"city/leftImg8bit/{split}/ulm/ulm_{number}_leftImg8bit.png", shown)
            ids = np.array([7, 8, 11, 12, 13], np.uint8)[scene] * (np.arange(24) > 2).astype(np.uint8)
            for kind in ("labelIds", "instanceIds", "color"):
                save(tmp_path / f"city/gtFine/{split}/ulm/ulm_{number}_gtFine_{kind}.png", ids)
    (tmp_path / "voc/ImageSets/Segmentation").mkdir(parents=True)
    (tmp_path / "voc/ImageSets/Segmentation/val.txt").write_text("val0\nval1\nval2\n")
    voc = Engine().evaluate(by_level(5), Data(tmp_path / "voc", split="val"))
    assert voc.metrics["miou"] == 1 and voc.settings["samples"] == 3
    city = Engine().evaluate(by_level(19), Data(tmp_path / "city", split="val"))
    assert city.settings["metric"] == "miou" and city.metrics["miou"] == city.metrics["dice/road"] == 1
    assert Engine().masks(tmp_path / "city/gtFine/val", tmp_path / "city/leftImg8bit/val").metrics["miou"] == 1
    assert Engine().evaluate(by_level(5), Data(tmp_path / "ade", split="val", numbering=1)).metrics["miou"] == 1
    for classes in (5, 150):
        with pytest.raises(InputError, match="--numbering 1"):
            Engine().evaluate(by_level(classes), Data(tmp_path / "ade", split="val"))
    with pytest.raises(InputError, match="--numbering 1"):
        Engine().masks(tmp_path / "ade/annotations/val", tmp_path / "ade/images/val")


def test_segformer_with_its_label_shift(tmp_path):
    import transformers

    torch.manual_seed(0)
    names = dict(enumerate(["wall", "sky", "floor", "tree"]))
    config = transformers.SegformerConfig(
        depths=[1] * 4, hidden_sizes=[8, 10, 10, 16], decoder_hidden_size=16, id2label=names, initializer_range=0.5
    )
    module = transformers.SegformerForSemanticSegmentation(config).eval()
    processor = transformers.SegformerImageProcessor(size={"height": 64, "width": 64}, do_reduce_labels=True)
    for own in (module, processor):
        own.save_pretrained(tmp_path / "checkpoint")
    truths, predictions = [], []
    for number, scene in enumerate(scenes()):
        image = Image.open(save(tmp_path / f"images/{number}.png", np.dstack([60 * scene, 255 - 50 * scene, scene])))
        outputs = module(**processor(image, return_tensors="pt"))
        predictions.append(processor.post_process_semantic_segmentation(outputs, [scene.shape])[0].numpy())
        truths.append(np.asarray(Image.open(save(tmp_path / f"annotations/{number}.png", scene))) - np.uint8(1))
    result = Engine().evaluate(f"hf:{tmp_path / 'checkpoint'}", tmp_path, metrics="all")
    assert five(result) == reference(truths, predictions, 4, first=0) and len(np.unique(predictions)) > 1


def test_torchvisions_segmenters(tmp_path):
    from torchvision.models import get_model

    module, (scene,) = get_model("lraspp_mobilenet_v3_large", weights_backbone=None).eval(), scenes(1)
    module.classifier.low_classifier.bias.data[3] = 9
    torch.save(module.state_dict(), tmp_path / "net.pt")
    save(tmp_path / "images/a.png", scene)
    save(tmp_path / "masks/a.png", scene)
    result = Engine().evaluate(Model("torchvision:lraspp_mobilenet_v3_large", weights=tmp_path / "net.pt"), tmp_path)
    assert result.metrics["pixel_accuracy"] == np.mean(scene == 3) and result.metrics["dice/bird"] > 0
    assert result.settings["preprocessing"]["resize"] == "shorter side to 520"


def test_sigmoid_heads(device):
    truth, regions = np.array(scenes()) % 4, [[1, 2, 3], [1, 3], [3]]
    layers = np.stack([np.isin(truth, region) for region in regions], axis=1)
    called = np.roll(layers, 1, 3)
    images, model = torch.tensor(called).float(), lambda x: 9 * (x - 0.5)
    expected = compute_dice(torch.tensor(called), torch.tensor(layers)).nanmean(0).tolist()
    for sigmoid, masks in [(regions, truth), (True, layers)]:
        result = Engine(device).sweep(
            Model(model, sigmoid=sigmoid, classes=[*"abc"]), (images, masks), {"pgd": [0.1, 0.5]}
        )
        assert [result.metrics[f"dice/{name}"] for name in "abc"] == pytest.approx(expected)
        assert result.table["value"][0] == result.table["value"][1] > result.table["value"][2]
    for masks in (truth, layers):
        with pytest.raises(InputError, match="--sigmoid"):
            Engine().evaluate(model, (images, masks))


def test_a_model_for_images_runs_over_a_volumes_slices_as_they_are_stored(tmp_path, device):
    net = nn.Conv2d(1, 1, (1, 3), padding=(0, 1))
    net.weight.data, net.bias.data = torch.tensor([[[[20.0, 0, 0]]]]), torch.tensor([-10.0])
    volume = np.zeros((10, 12, 7), np.float32)
    volume[2:6, 3:8, 1:5] = 1
    truth, affine = np.roll(volume, 1, 1), np.array([[0, 0, -3.0, 0], [-0.5, 0, 0, 9], [0, 1.25, 0, 0], [0, 0, 0, 1]])
    write_nifti(tmp_path / "images/a.nii", volume, affine)
    write_nifti(tmp_path / "masks/a.nii", truth, affine)
    assert five(Engine(device).evaluate(net, tmp_path)) == reference([truth], [truth], 2)
    assert Engine(device).evaluate(net, Data(tmp_path, orientation="LAS")).metrics["dice"] == 1
    assert Engine(device).evaluate(net, Data(tmp_path, orientation="RAI")).metrics["dice"] < 1
    in_memory = torch.tensor(volume)[None, None], truth[None]
    table = Engine(device).sweep(Model(net, slices=2), in_memory, {"fgsm": [0.5]}).table
    assert table["value"][0] == 1 > table["value"][1]


def test_void_pixels_play_no_part_in_an_attack():
    images, masks = toys.blobs(3)
    masks[:, :, :12], seen = 255, []

    def model(x):
        seen.append(x.detach().cpu())
        return toys.bright_pixels(x)

    Engine().sweep(Model(model, mean=0, std=1), (images, masks), {"fgsm": [0.2]}, pictures=False)
    moved = (seen[-1] - images / 255).abs()
    assert moved[..., :12].max() < 1e-6 < moved[..., 12:].min()


def test_a_segmenter_that_finds_nothing_scores_nothing():
    masks = np.zeros((20, 8, 8), np.uint8)
    masks[:, 2:6, 2:6] = np.arange(1, 21)[:, None, None]
    result = both_ways(list(masks), list(0 * masks), 21)
    assert result.metrics["dice"] == result.metrics["surface_dice"] == 0 and "never predicts" in result.html()
