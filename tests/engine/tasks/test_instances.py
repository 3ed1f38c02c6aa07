"""Detectors that give masks, Ultralytics' heads, and how a detector breaks."""

import numpy as np
import onnx
import pytest
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn
from torch.nn import functional

from assay import Data, Engine, InputError, Model
from tests import toys
from tests.engine.perturb.test_geometry import boxes_of, shapes
from tests.engine.tasks.test_detection import Blobs, scenes


def bright_shapes(images):
    return [
        own | {"masks": image[None][: len(own["labels"])]}
        for own, image in zip(boxes_of(images.cpu()), images, strict=True)
    ]


def test_masks_in_a_sweep_move_and_break(device, tmp_path):
    images, _ = shapes(8, is_round=True)
    plan, model = {"rotate": 30, "translate": 0.1, "gaussian_noise": 0.5}, Model(bright_shapes, size=(90, 120))
    result = Engine(device).sweep(model, (images, bright_shapes(images)), plan, tmp_path, metric="mask_ap", run_id="a")
    assert result.table["value"][:3].min() > 0.85 > result.table["value"][3] and result.table["low"].notna().all()
    filled = [own | {"masks": torch.ones_like(own["masks"])} for own in bright_shapes(images)]
    metrics = Engine(device).evaluate(bright_shapes, (images, filled)).metrics
    assert metrics["ap"] == pytest.approx(1) and metrics["mask_ap"] == 0
    assert "lacks masks" in Engine().evaluate(bright_shapes, (images, boxes_of(images))).undefined["mask_ap"]
    with pytest.raises(InputError, match="only boxes"):
        Engine().evaluate(boxes_of, (images, filled), metric="mask_ap")


def own_answers(found, least):
    """A model's more confident outputs as the truth, and all of them as saved predictions."""
    return [{key: own[key][own["scores"] >= least] for key in ("boxes", "labels", "masks")} for own in found], found


def assert_scored_as_saved(model, images, found):
    truth, saved = own_answers(found, torch.cat([own["scores"] for own in found]).median())
    truth = [own | {"masks": own["masks"].roll(1, -1)} for own in truth]
    got, expected = Engine("cpu").evaluate(model, (images, truth)), Engine().detections(truth, saved)
    assert 0.02 < got.metrics["mask_ap"] == pytest.approx(expected.metrics["mask_ap"], abs=1e-3)


@torch.no_grad()
def test_mask_rcnn():
    torch.manual_seed(0)
    backbone = nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    anchors = torchvision.models.detection.rpn.AnchorGenerator(((16, 32),), ((1.0,),))
    options = {
        "min_size": 64,
        "rpn_post_nms_top_n_test": 6,
        "box_detections_per_img": 4,
        "rpn_anchor_generator": anchors,
    }
    model = torchvision.models.detection.MaskRCNN(backbone, 3, **options).eval()
    model.roi_heads.mask_predictor.mask_fcn_logits.bias += 1
    assert_scored_as_saved(model, images := torch.rand(2, 3, 48, 56), model(images))


@torch.no_grad()
def test_maskformer(tmp_path):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[1, 2, 3, 4]
    )
    decoder = transformers.DetrConfig(
        d_model=32, decoder_layers=1, decoder_ffn_dim=8, num_queries=6, backbone_config=backbone
    )
    config = transformers.MaskFormerConfig(
        fpn_feature_size=32, mask_feature_size=32, backbone_config=backbone, decoder_config=decoder, num_labels=3
    )
    model = transformers.MaskFormerForInstanceSegmentation(config).eval()
    processor = transformers.MaskFormerImageProcessor(size={"height": 64, "width": 64})
    model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    images = toys.images(2, (64, 64))[0]
    outputs = model(**processor(list(images), return_tensors="pt"))
    outputs.masks_queries_logits = functional.interpolate(outputs.masks_queries_logits, (64, 64), mode="bilinear")
    found = []
    for own in processor.post_process_instance_segmentation(outputs, 0, return_binary_maps=True):
        columns = {
            name: torch.tensor([each[key] for each in own["segments_info"]])
            for name, key in (("scores", "score"), ("labels", "label_id"))
        }
        found.append(
            columns | {"masks": own["segmentation"], "boxes": torchvision.ops.masks_to_boxes(own["segmentation"])}
        )
    assert_scored_as_saved(f"hf:{tmp_path}", images, found)


class Head(nn.Module):
    """Gives these outputs for any image, but for a factor that follows its brightness. A class's number stays 1."""

    def __init__(self, *outputs):
        super().__init__()
        self.outputs = nn.ParameterList(outputs)

    def forward(self, x):
        factor = 1 + 0.01 * x.mean((1, 2, 3))
        return tuple(torch.where(own == 1, own, own * factor.view(-1, *[1] * own.ndim)) for own in self.outputs)


def exported(path, module, **metadata):
    torch.onnx.export(module.eval(), (torch.rand(1, 3, 64, 64),), path, dynamo=False)
    graph = onnx.load(path)
    onnx.helper.set_model_props(graph, {"imgsz": "[64, 64]", "names": "{0: 'a', 1: 'b'}"} | metadata)
    onnx.save(graph, path)
    return path


def segment_head():
    """One object of class 1 in the middle of a 64 x 64 input. Its mask is the left half of its box."""
    columns, prototypes = torch.zeros(4 + 2 + 3, 84), torch.zeros(3, 16, 16)
    columns[:, 50], prototypes[2] = (
        torch.tensor([32, 32, 32, 16, 0, 0.9, 0, 0, 1]),
        torch.arange(16).lt(8).float() - 0.5,
    )
    return Head(columns, prototypes)


def half_filled():
    """That object on black images of 64 x 128, which the letterbox halves and pads."""
    mask = torch.zeros(1, 64, 128)
    mask[:, 16:48, 32:64] = 1
    return torch.zeros(3, 3, 64, 128), [{"boxes": [[32, 16, 96, 48]], "labels": [1], "masks": mask}] * 3


def test_a_yolo_segmentation_export(tmp_path):
    metrics = Engine().evaluate(exported(tmp_path / "seg.onnx", segment_head(), task="segment"), half_filled()).metrics
    assert metrics["ap"] == pytest.approx(1) and metrics["mask_ap"] > 0.79


def test_an_ultralytics_object_is_run_through_its_inner_module_with_gradients():
    class Inner(nn.Module):
        __module__ = "ultralytics.nn.tasks"

        def __init__(self):
            super().__init__()
            self.model = nn.Sequential(type("Segment", (Head,), {})(*segment_head().outputs))
            self.names, self.yaml, self.args = {0: "a", 1: "b"}, {}, {"imgsz": 64}

        def forward(self, x):
            return self.model(x), {}

    class Wrapper(nn.Module):
        __module__, overrides = "ultralytics.engine.model", None

        def train(self, *arguments):
            raise AssertionError("This would start training.")

    (given := Wrapper()).model = Inner()
    result = Engine().sweep(given, half_filled(), {"pgd": 0.1}, attack_steps=2)
    assert result.table["mask_ap"].min() > 0.7 and result.table["no_gradient"][1] == 0


@pytest.mark.parametrize("rest", [[0.9, 1], [0.2, 0.9]], ids=["score and class", "every score"])
def test_rtdetr_exports(tmp_path, rest):
    head = Head(torch.tensor([[0.5, 0.5, 0.5, 0.5, *rest], [0.1] * 4 + [0, 0]]))
    path = exported(tmp_path / "a.onnx", head, description="Ultralytics rtdetr-l model")
    assert Engine().evaluate(path, half_filled(), metrics="matching").metrics["detection_f1"] == 1


def test_a_yolo_classifier_export(tmp_path):
    module = nn.Sequential(toys.Brightest(), nn.Softmax(1))
    path = exported(tmp_path / "a.onnx", module, task="classify", names=str(dict(enumerate(toys.NAMES))))
    paths, _ = toys.write_folder(tmp_path / "val", size=(70, 100))
    transform = torchvision.transforms.Compose(
        [torchvision.transforms.Resize(64), torchvision.transforms.CenterCrop(64), torchvision.transforms.ToTensor()]
    )
    with torch.no_grad():
        expected = module(torch.stack([transform(Image.open(tmp_path / "val" / own)) for own in sorted(paths)]))
    np.testing.assert_allclose(
        np.stack(Engine().evaluate(path, tmp_path / "val").samples["scores"]), expected, atol=1e-3
    )


def test_the_confidence_cut_of_an_export_with_nms_is_stated(tmp_path):
    class Cut(Head):
        def forward(self, x):
            (rows,) = super().forward(x)
            return rows * (rows[..., 4:5] > 0.3)

    path = exported(tmp_path / "a.onnx", Cut(torch.tensor([[16, 24, 48, 40, 0.9, 1]] * 2)), args="{'nms': True}")
    result = Engine().evaluate(path, half_filled())
    assert result.settings["confidence_cut"] == 0.3 and "up to confidence 0.3 cut off" in " ".join(str(result).split())


def test_a_sweep_says_how_a_detector_breaks_in_each_stratum():
    data = Data(scenes(16), by={"site": ["a", "b"] * 8})
    result = Engine().sweep(Model(Blobs(), task="detection"), data, {"contrast": 0.05, "gaussian_noise": 0.1})
    errors = result.tables["errors"].set_index(["perturbation", "kind"])["count"]
    assert errors["clean"].sum() == 0 < errors["contrast", "missed"] == result.table["missed_errors"][1]
    assert errors["gaussian_noise", "missed"] < errors["gaussian_noise"].sum() / 2
    assert "most come from missing objects" in " ".join(str(result).split()) and "How it breaks" in result.html()
    assert (
        result.tables["strata"].groupby("perturbation")["missed_errors"].sum()["contrast"]
        == errors["contrast", "missed"]
    )
