import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

import assay
from assay import Data, Engine, InputError, Model
from assay.models.detectors import Detector
from tests import toys
from tests.box_cases import as_coco, pycocotools_twelve

NAMES = ["red", "green", "blue"]
SIZES = [(40, 60), (64, 48), (40, 60), (50, 50)]


class Blobs(nn.Module):
    """One box for each colour, from the moments of the pixels that have it: differentiable, and hurt by noise."""

    def forward(self, images):
        mask = torch.sigmoid(60 * (images - images.mean(1, keepdim=True) - 0.1)) ** 2
        total, sides = mask.sum((2, 3)), []
        for profile in (mask.sum(2), mask.sum(3)):
            places = torch.arange(profile.shape[2], device=images.device) + 0.5
            centre = (profile * places).sum(2) / total
            sides.append((centre, (3 * (profile * (places - centre[..., None]) ** 2).sum(2) / total).sqrt()))
        boxes = torch.stack([centre + sign * half for sign in (-1, 1) for centre, half in sides], dim=2)
        scores = 1 - torch.exp(-40 * total / images[0, 0].numel())
        return [
            {"boxes": own[score > 0.01], "scores": score[score > 0.01], "labels": (score > 0.01).nonzero()[:, 0]}
            for own, score in zip(boxes, scores, strict=True)
        ]


def build():
    return Model(Blobs(), classes=NAMES)


def scenes(count=8):
    images, targets = [], []
    for at in range(count):
        image = torch.full((3, *SIZES[at % 4]), 100, dtype=torch.uint8)
        boxes = torch.tensor([[2 + at, 4, 18 + at, 20], [24, 22, 44, 38]])[: (at + 1) % 3]
        labels = (at + torch.arange(len(boxes))) % 3
        for (x1, y1, x2, y2), label in zip(boxes, labels, strict=True):
            image[label, y1:y2, x1:x2] = 160
        images.append(image)
        targets.append({"boxes": boxes.float(), "labels": labels})
    return images, targets


def test_confidences_in_per_cent_are_not_cut_at_the_default_probability():
    def in_per_cent(images):
        return [own | {"scores": 100 * own["scores"]} for own in Blobs()(images)]

    (images, truth), model = scenes(), Model(in_per_cent, task="detection")
    with pytest.raises(InputError, match="--min-confidence 25"):
        Engine().evaluate(model, (images, truth))
    stated = Engine().evaluate(model, (images, truth), min_confidence=25, metrics="matching")
    assert stated.metrics == Engine().evaluate(Blobs(), (images, truth), metrics="matching").metrics
    saved = [in_per_cent(image[None] / 255)[0] for image in images]
    with pytest.raises(InputError, match="--min-confidence 25"):
        Engine().detections(truth, saved)
    assert Engine().detections(truth, saved, metrics="ap50").metrics["ap50"] > 0.9


@pytest.fixture
def sets(tmp_path):
    """The same scenes in YOLO's, VOC's and COCO's layouts; YOLO's lists its classes in another order."""
    images, targets = scenes()
    for folder in ("yolo/images/val", "yolo/labels/val", "voc/JPEGImages", "voc/Annotations"):
        (tmp_path / folder).mkdir(parents=True)
    for at, (image, target) in enumerate(zip(images, targets, strict=True)):
        for folder in ("yolo/images/val", "voc/JPEGImages"):
            Image.fromarray(image.permute(1, 2, 0).numpy()).save(tmp_path / folder / f"{at}.png")
        shares = torchvision.ops.box_convert(target["boxes"].double(), "xyxy", "cxcywh") / torch.tensor(
            image.shape[:0:-1]
        ).repeat(2)
        if len(shares):
            np.savetxt(tmp_path / f"yolo/labels/val/{at}.txt", torch.column_stack([2 - target["labels"], shares]))
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        corners = "<object><name>{}</name><bndbox>" + corners + "</bndbox></object>"
        objects = "".join(
            corners.format(NAMES[label], *box.tolist()) for box, label in zip(*target.values(), strict=True)
        )
        (tmp_path / f"voc/Annotations/{at}.xml").write_text(f"<annotation>{objects}</annotation>")
    (tmp_path / "yolo/data.yaml").write_text("val: images/val\nnames: [blue, green, red]")
    coco = as_coco(targets, [])[0] | {"categories": [{"id": 2 * at + 1, "name": name} for at, name in enumerate(NAMES)]}
    coco["images"] = [{"id": 3 * at + 1, "file_name": f"{at}.png"} for at in range(8)]
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    return tmp_path


def test_a_sweep_equals_a_plain_loop(device):
    (images, targets), engine = scenes(), Engine(device)
    result = engine.sweep(Blobs(), (images, targets), {"gaussian_noise": [0.02, 0.05, 0.2], "occlusion": [0.4]})
    for row in result.table.to_dict("records"):
        name = row["perturbation"].replace("clean", "occlusion")
        found = [
            Blobs()(engine.perturb(image[None], name, strength=row["strength"], keys=[at]) / 255)[0]
            for at, image in enumerate(images)
        ]
        expected = {
            name: value
            for name, value in engine.detections(targets, found).metrics.items()
            if value is not None and name in row
        }
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-3)
        assert row["value"] == pytest.approx(pycocotools_twelve(*as_coco(targets, found))["ap"], abs=1e-9)
        assert row["miss_rate_change"] == row["miss_rate"] - result.table["miss_rate"][0]
    assert result.metrics["clean"] > 0.95 and result.metrics["rpc"] < 0.8 and result.table["low"].notna().all()


def test_every_form_of_the_same_data_gives_the_same_metrics(sets):
    images, targets = scenes()
    pairs = list(zip(images, targets, strict=True))
    beside = shutil.copytree(
        sets / "voc/Annotations", shutil.copytree(sets / "voc/JPEGImages", sets / "beside"), dirs_exist_ok=True
    )
    Engine().perturb_data(sets / "yolo", sets / "copy", {"occlusion": [0]})
    forms = [
        beside,
        sets / "copy/occlusion/1/labels.json",
        sets / "yolo",
        sets / "yolo/data.yaml",
        sets / "voc",
        Data(sets / "coco.json", root=sets / "voc/JPEGImages"),
        Data(sets / "voc/JPEGImages", annotations=sets / "coco.json"),
        pairs,
        DataLoader(pairs, 3, collate_fn=lambda batch: tuple(zip(*batch, strict=True))),
    ]
    model, expected = Model(build(), task="detection"), Engine().evaluate(Blobs(), (images, targets)).metrics
    for form in forms:
        result = Engine(batch_size=3).evaluate(model, form)
        assert result.metrics == pytest.approx(expected, abs=1e-4) and result.settings["samples"] == 8


def test_the_command_writes_a_report_and_resumes_nothing_twice(cli, sets):
    arguments = "sweep", f"{__file__}:build", sets / "yolo", "-p", "occlusion", "-m", "coco,iou", "--out", sets / "run"
    first = cli(*arguments)
    assert first[0] == 0 and "AP is" in first[1] and cli(*arguments)[1] == first[1]
    result = assay.load(sets / "run")
    assert {"ap50_change", "iou", "matched", "miss_rate"} <= set(result.table) and "kappa" not in result.table
    assert result.html().count("<svg") == 3 and "Confusion matrix" in result.html() and len(result.pictures) == 12
    assert len(result.samples) == 48 and np.stack(result.samples["detections"][0]).shape == (1, 6)


def test_a_stopped_run_carries_on(tmp_path):
    calls = []

    def flaky(images):
        if toys.is_probe():
            return Blobs()(images)
        calls.append(1)
        if len(calls) == 9:
            raise KeyboardInterrupt
        return Blobs()(images)

    with pytest.raises(KeyboardInterrupt):
        Engine(batch_size=2).sweep(flaky, scenes(), "occlusion", tmp_path, run_id="a")
    resumed = Engine(batch_size=1).sweep(flaky, scenes(), "occlusion", tmp_path, run_id="a")
    assert len(calls) == 9 + 6 * 6
    pd.testing.assert_frame_equal(resumed.table, Engine().sweep(Blobs(), scenes(), "occlusion").table, atol=1e-4)


def test_the_perturbation_comes_before_the_resize_unless_asked():
    spy = toys.Spy()
    model = Model(lambda images: (spy(images), Blobs()(images))[1], size=20, task="detection")
    flat = torch.full((1, 3, 80, 80), 0.5)
    result = Engine().sweep(model, flat, {"gaussian_noise": [0.1]})
    Engine().sweep(model, flat, {"gaussian_noise": [0.1]}, perturb_at="model")
    seen = spy.inputs()
    assert seen.shape == (4, 3, 20, 20) and seen[1].std() < 0.03 and seen[3].std() > 0.09
    assert result.settings["scale_factor"].startswith("0.25")
    for where in ("image", "model"):
        assert (
            Engine()
            .sweep(Model(Blobs(), size=(90, 70)), scenes(), {"occlusion": [0]}, perturb_at=where)
            .table["iou"]
            .min()
            > 0.9
        )


def test_intervals_unlabelled_data_and_failures():
    chosen = {"gaussian_noise": [0.05]}
    assert Engine().sweep(Blobs(), scenes(), chosen, ap_intervals=False).table["low"].isna().all()
    for options in ({}, {"metric": "iou"}):
        row = Engine().sweep(Blobs(), scenes(), chosen, **options).table.iloc[1]
        assert 0 <= row["low"] < row["value"] < row["high"] <= 1
    unlabelled = Engine().sweep(Model(Blobs(), task="detection"), scenes()[0], chosen)
    assert (
        unlabelled.metrics["clean"] is None and unlabelled.metrics["mpc"] < 0.9 and "no labels" in unlabelled.notes[-1]
    )

    def fragile(images):
        return [found | {"boxes": found["boxes"] / (images.min() > 0)} for found in Blobs()(images)]

    failing = Engine(batch_size=1).sweep(fragile, scenes(), {"occlusion": [0.1]})
    assert failing.table["miss_rate"][1] == 1 and failing.table["non_finite"][1] > 0


@pytest.mark.parametrize("name", ["fgsm", "pgd", "apgd", "pgd_targeted"])
def test_attacks_do_more_harm_than_noise_of_their_size(device, name):
    table = (
        Engine(device).sweep(Blobs(), scenes(), {name: [0.01, 0.08], "gaussian_noise": [0.02]}, attack_steps=8).table
    )
    assert table["value"][2] < 0.3 < table["value"][3] and table["no_gradient"].sum() == 0
    if name == "pgd_targeted":
        assert table["predictions"][2] == 0


def test_torchvision_detectors_run_and_are_left_alone(tmp_path):
    torch.manual_seed(0)
    module = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4)
    for part in module.modules():
        part.momentum = 1
    images, targets = (side[:2] for side in scenes())
    module([image / 255 for image in images], targets)  # Gives the batch norms statistics.
    state = {name: value.clone() for name, value in module.state_dict().items()}
    result = Engine("cpu").sweep(module, (images, targets), {"fgsm_targeted": [0.03]})
    assert module.training and all(torch.equal(value, state[name]) for name, value in module.state_dict().items())
    clean, attacked = (np.stack(result.samples["detections"][row]) for row in (0, 2))
    expected = module.eval()([images[0] / 255])[0]
    np.testing.assert_allclose(clean[:20, 5], expected["scores"][:20].detach(), atol=1e-3)
    np.testing.assert_allclose(clean[0, :4], expected["boxes"][0].detach(), atol=0.05)
    assert attacked[:, 5].sum() <= clean[:, 5].sum() and "by the model" in result.settings["preprocessing"]["geometry"]


def test_torchvision_detector_specs_take_weights(tmp_path):
    torch.manual_seed(0)
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    module = torchvision.models.get_model(name, weights_backbone=None, num_classes=3).eval()
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    data = tuple(side[:1] for side in scenes())
    tables = [
        Engine().evaluate(model, data).samples
        for model in (module, Model(f"torchvision:{name}", weights=tmp_path / "weights.pt", classes=NAMES))
    ]
    np.testing.assert_allclose(*(np.stack(table["detections"][0]) for table in tables))


class Head(nn.Module):
    """Blobs' boxes as a YOLO export gives them, each with a weaker double for NMS to remove."""

    def __init__(self, layout):
        super().__init__()
        self.layout = layout

    def forward(self, images):
        mask = (images - images.mean(1, keepdim=True) > 0.08).float()[0]
        total, places = mask.sum((1, 2)), torch.arange(64) + 0.5
        centres = torch.stack([(mask.sum(axis) * places).sum(1) / total.clamp(min=1) for axis in (1, 2)], dim=1)
        sides = torch.stack([mask.amax(axis).sum(1) for axis in (1, 2)], dim=1)
        scores = (total > 0).float()[:, None] * 0.9
        if self.layout == "final":
            return functional.pad(
                torch.cat([centres - sides / 2, centres + sides / 2, scores, torch.arange(3.0)[:, None]], 1),
                (0, 0, 0, 297),
            )[None]
        classes = [scores, torch.eye(3)] if self.layout == "rows" else [scores * torch.eye(3)]
        rows = torch.cat(
            [
                torch.cat([centres + shift, sides, classes[0] * gain, *classes[1:]], 1)
                for shift, gain in ((0, 1), (0.5, 0.8))
            ]
        )
        return (
            functional.pad(rows, (0, 0, 0, 246))[None]
            if self.layout == "rows"
            else functional.pad(rows, (0, 0, 0, 78)).T[None]
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", ["columns", "rows", "final"])
def test_yolo_exports(sets, layout):
    onnx = pytest.importorskip("onnx")
    torch.onnx.export(Head(layout).eval(), (torch.rand(1, 3, 64, 64),), sets / "yolo.onnx", verbose=False)
    graph = onnx.load(sets / "yolo.onnx")
    onnx.helper.set_model_props(graph, {"names": repr(dict(enumerate(NAMES))), "task": "detect"})
    onnx.save(graph, sets / "yolo.onnx")
    result = Engine().evaluate(sets / "yolo.onnx", sets / "yolo")
    assert result.metrics["iou"] > 0.92 and [
        result.metrics[name] for name in ("misses", "false_alarms", "pair_accuracy")
    ] == [0, 0, 1]
    assert (
        "letterbox into 64 x 64" in result.settings["preprocessing"]["geometry"]
        and "NMS" in result.settings["preprocessing"]["decoding"]
    )
    if layout == "columns":
        assert (
            Engine().evaluate(Model(sets / "yolo.onnx", nms_iou=0.99), sets / "yolo").metrics["false_alarm_rate"] == 0.5
        )
        with pytest.raises(InputError, match="needs gradients"):
            Engine().sweep(sets / "yolo.onnx", sets / "yolo", "pgd")


def test_the_shorter_side_rule_is_transformers():
    from transformers.image_transforms import get_size_with_aspect_ratio

    detector = Detector(size=(800, 1333), fit="shorter")
    for size in np.random.default_rng(0).integers(100, 1500, (3000, 2)).tolist():
        assert detector.resized_size(*size) == get_size_with_aspect_ratio(size, 800, 1333)


@torch.no_grad()
@pytest.mark.slow
def test_detr_equals_transformers_own_pipeline(shared, tmp_path):
    transformers, name = pytest.importorskip("transformers"), "facebook/detr-resnet-50"
    root = shutil.copytree(shared / "coco_images", tmp_path / "few")
    paths = sorted((root / "images").iterdir())
    for path in paths[2:]:
        path.unlink()
        (root / "labels" / f"{path.stem}.txt").unlink(missing_ok=True)
    processor, module = (
        transformers.AutoImageProcessor.from_pretrained(name),
        transformers.AutoModelForObjectDetection.from_pretrained(name),
    )
    names, truth, found = (root / "classes.txt").read_text().splitlines(), [], []
    for path in paths[:2]:
        image, rows = (
            Image.open(path).convert("RGB"),
            torch.tensor(np.loadtxt(root / "labels" / f"{path.stem}.txt", ndmin=2)),
        )
        boxes = torchvision.ops.box_convert(rows[:, 1:], "cxcywh", "xyxy") * torch.tensor(image.size * 2)
        truth.append({"boxes": boxes, "labels": [module.config.label2id[names[int(label)]] for label in rows[:, 0]]})
        found += processor.post_process_object_detection(
            module(**processor(image, return_tensors="pt")), 0, [image.size[::-1]]
        )
    expected = pycocotools_twelve(*as_coco(truth, found, classes=91))["ap"]
    assert expected > 0.3 and Engine().evaluate(f"hf:{name}", root).metrics["ap"] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (lambda x: x.mean((2, 3)), "yolo", {}, "dicts of 'boxes'"),
        (lambda x: [each | {"boxes": each["boxes"] / 64} for each in Blobs()(x)], "yolo", {}, "in pixels"),
        (lambda x: [each | {"boxes": each["boxes"].flip(1)} for each in Blobs()(x)], "yolo", {}, "pixel xyxy"),
        (Blobs(), "voc", {}, "--classes"),
        (Model(Blobs(), classes=["a", "b", "c"]), "yolo", {}, "no class name in common"),
        (Model(Blobs(), task="classification"), "yolo", {}, "labelled for detection"),
        (build(), "coco.json", {}, "--root"),
        (build(), "yolo", {"metric": "miss_rate"}, "headline metric"),
        (build(), "yolo", {"threshold": 0.4}, "does not apply"),
    ],
)
def test_bad_set_ups_are_refused(sets, model, data, options, message):
    with pytest.raises(InputError, match=message):
        Engine().sweep(model, sets / data, "occlusion", **options)
