"""Conventions that nobody stated are tested against their rivals: how labels count, and how boxes are laid out."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from assay import Data, Engine, InputError, Model
from tests import toys


def by_level(order):
    """Output i answers to the grey level of class `order[i]`."""
    return Model(lambda x: -(255 * x.mean((1, 2, 3))[:, None] - 15 * x.new_tensor(order)).abs(), mean=0, std=1)


def write_levels(folder, classes, each=3):
    for label in classes:
        (folder / str(label)).mkdir()
        for number in range(each):
            Image.new("L", (4, 4), 15 * label).save(folder / f"{label}/{number}.png")
    return folder


def accuracy(model, data):
    return Engine().evaluate(model, data).metrics["accuracy"]


@pytest.mark.parametrize(
    ("classes", "order", "numbering"),
    [
        (range(12), sorted(range(12), key=str), "text"),
        (range(1, 7), range(1, 9), 1),
        (range(1, 13), sorted(range(1, 13), key=str), "text"),
    ],
)
def test_labels_that_count_in_another_way(classes, order, numbering, tmp_path):
    folder, model = write_levels(tmp_path, classes), by_level(list(order))
    for job in (Engine().evaluate, Engine().sweep):
        with pytest.raises(InputError, match="--numbering"):
            job(model, folder)
    assert accuracy(model, Data(folder, numbering=numbering)) == 1


def test_a_sweep_stops_before_its_long_part_and_a_stated_numbering_is_not_tested(tmp_path):
    folder, seen = write_levels(tmp_path, range(12), 20), []
    model = by_level(sorted(range(12), key=str))
    with pytest.raises(InputError, match=r"100.0% with them in text order.*--numbering 0 to go on"):
        Engine().sweep(Model(lambda x: (seen.append(len(x)), model.module(x))[1], mean=0, std=1), folder)
    assert sum(seen) < 120
    assert accuracy(model, Data(folder, numbering=0)) == pytest.approx(2 / 12)


@pytest.mark.parametrize("seed", range(20))
def test_poor_models_raise_no_false_alarm(seed):
    generator = np.random.default_rng(seed)
    labels = generator.integers(1, 12, 200)
    answers = np.where(generator.random(200) < 0.3, labels, np.clip(labels + generator.integers(-2, 3, 200), 0, 12))
    model, pixels = toys.lookup(9 * np.eye(13)[answers])
    assert accuracy(Model(model, mean=0, std=1), (pixels, labels)) == np.mean(labels == answers)


def test_a_datasets_own_class_names_are_used(tmp_path):
    _, labels = toys.write_folder(tmp_path / "val")
    expected = accuracy(Model(toys.Brightest(), classes=toys.NAMES), tmp_path / "val")
    dataset = ImageFolder(tmp_path / "val")
    assert expected > 0.8 and dataset.classes == toys.NAMES[::-1]
    for data in (dataset, Subset(dataset, range(len(labels))), torch.utils.data.DataLoader(dataset)):
        assert accuracy(Model(toys.Brightest(), classes=toys.NAMES), data) == expected
    renumbered = ImageFolder(tmp_path / "val", target_transform=lambda label: 2 - label)
    assert accuracy(Model(toys.Brightest(), classes=toys.NAMES), renumbered) == expected
    result = Engine().evaluate(lambda x: toys.Brightest().eval()(x.cpu()).flip(1), dataset)
    assert result.metrics["accuracy"] == expected and result.table["name"].tolist() == dataset.classes
    with pytest.raises(InputError, match="label 1 is none of the model's"):
        accuracy(Model(toys.Brightest(), classes=["red", "lime", "blue"]), dataset)


def test_an_image_folder_of_numbers_for_a_model_that_counts_them(tmp_path):
    dataset = ImageFolder(write_levels(tmp_path, range(12)))
    assert accuracy(by_level(sorted(range(12), key=str)), dataset) == 1
    with pytest.raises(InputError, match="--numbering 0"):
        accuracy(by_level(list(range(12))), dataset)
    assert accuracy(by_level(list(range(12))), Data(dataset, numbering=0)) == 1


def laid_out(xywh, layout, size):
    corner, sides, size = np.array(xywh[:2]), np.array(xywh[2:]), np.array(size)
    centre = corner + sides / 2
    halves = {
        "xywh": (corner, sides),
        "xyxy": (corner, corner + sides),
        "cxcywh": (centre, sides),
        "yolo": (centre / size, sides / size),
        "xyxyn": (corner / size, (corner + sides) / size),
    }
    return np.concatenate(halves[layout]).tolist()


@pytest.mark.parametrize("layout", ["xyxy", "cxcywh", "yolo", "xyxyn"])
@pytest.mark.parametrize("side", ["truth", "prediction"])
def test_real_coco_files_in_another_layout(side, layout, shared, tmp_path):
    files = {"truth": shared / "coco_detr/gt.json", "prediction": shared / "coco_detr/dt.json"}
    expected = Engine().detections(*files.values(), metrics="ap50").metrics["ap50"]
    sizes = {
        image["id"]: (image["width"], image["height"]) for image in json.loads(files["truth"].read_text())["images"]
    }
    content = json.loads(files[side].read_text())
    for box in content["annotations"] if side == "truth" else content:
        box["bbox"] = laid_out(box["bbox"], layout, sizes[box["image_id"]])
    (other := tmp_path / "other.json").write_text(json.dumps(content))
    files[side] = other
    with pytest.raises(InputError, match=f"--{side}-format {layout}"):
        Engine().detections(*files.values())
    stated = Engine().detections(*files.values(), metrics="ap50", **{f"{side}_format": layout})
    assert stated.metrics["ap50"] == pytest.approx(expected, abs=1e-6)


def test_a_datasets_boxes_in_shares():
    pixels, masks = toys.blobs(24)
    places = [mask.nonzero().flip(1) for mask in masks]
    corners = [torch.cat([own.amin(0), own.amax(0) + 1]).float()[None] for own in places]

    def detector(images):
        found = (images[:, None] * 255 - pixels.to(images.device)).abs().sum((2, 3, 4)).argmin(1).tolist()
        return [{"boxes": corners[at], "labels": torch.ones(1).long(), "scores": torch.ones(1)} for at in found]

    labels = [{"boxes": own / torch.tensor([24, 20] * 2), "labels": torch.ones(1).long()} for own in corners]
    model, data = Model(detector, task="detection", mean=0, std=1), list(zip(pixels, labels, strict=True))
    with pytest.raises(InputError, match="--truth-format xyxyn"):
        Engine().evaluate(model, data)
    assert Engine().evaluate(model, Data(data, format="xyxyn")).metrics["ap"] == pytest.approx(1)


def write_lines(folder, rows):
    folder.mkdir()
    for number, row in enumerate(rows):
        (folder / f"{number}.txt").write_text("0 " + " ".join(f"{value:.6g}" for value in row))
    return folder


@pytest.mark.parametrize("points", [2, 4, 5, 17])
@pytest.mark.parametrize("kind", ["visibility", "plain", "polygon"])
def test_poses_are_not_polygons(kind, points, tmp_path):
    generator = np.random.default_rng(points)
    boxes = np.hstack([generator.uniform(0.2, 0.8, (30, 2)), generator.uniform(0.05, 0.35, (30, 2))])
    offsets = generator.uniform(-0.5, 0.5, (30, points, 2))
    if kind == "polygon":
        angles = np.linspace(0, 2 * np.pi, 4 * points, endpoint=False)
        offsets = np.column_stack([np.cos(angles), np.sin(angles)]) / 2
    spots = boxes[:, None, :2] + offsets * boxes[:, None, 2:]

    def lines(third):
        if kind == "polygon":
            return spots.reshape(30, -1)
        return np.hstack([boxes, (np.dstack([spots, third]) if kind == "visibility" else spots).reshape(30, -1)])

    truth = write_lines(tmp_path / "truth", lines(generator.integers(1, 3, (30, points))))
    confidences = generator.uniform(0.5, 1, (30, 1))
    for name, rows in {"boxes": boxes, "same": lines(generator.random((30, points)))}.items():
        found = write_lines(tmp_path / name, np.hstack([rows, confidences]))
        assert Engine().detections(truth, found, confidence="last").metrics["iou"] == pytest.approx(1, abs=1e-4)


def test_spellings_of_one_class_match_unless_a_list_has_both():
    def table(truth_names, predicted_names):
        boxes = {"boxes": [[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]], "scores": [1, 1, 1]}
        result = Engine().detections([boxes | {"labels": truth_names}], [boxes | {"labels": predicted_names}])
        return pd.Series(result.table["ap"].to_numpy(), result.table["name"]).round(6).dropna().to_dict()

    coco = ["couch", "dining table", "tv"]
    assert table(coco, ["Sofa", "diningtable", "tv/monitor"]) == dict.fromkeys(coco, 1)
    assert table(["couch", "sofa", "tv"], ["sofa", "sofa", "tv"])["couch"] == 0
