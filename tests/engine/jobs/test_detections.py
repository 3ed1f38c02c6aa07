import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk
from torchvision import ops

import assay
from assay import Engine, InputError
from tests.box_cases import as_coco, plain_match, pycocotools_twelve, random_case
from tests.engine.cli.test_commands import run


def test_the_worked_example(tmp_path):
    truth = [{"boxes": [[0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 60, 60]], "labels": ["A", "B", "C"]}]
    found = [
        {"boxes": [[0, 0, 10, 9], [20, 0, 24, 10], [24, 0, 34, 10], [80, 80, 90, 90]], "labels": ["A", "B", "C", "C"]}
    ]
    result = Engine().detections(truth, found, export=tmp_path)
    assert [result.metrics[name] for name in ("miss_rate", "false_alarm_rate", "iou")] == pytest.approx(
        [1 / 3, 2 / 4, 0.65]
    )
    assert result.metrics["ap"] is None and "no confidences" in result.undefined["ap"]
    assert (tmp_path / "truth/0.txt").read_text() == "A 0.0 0.0 10.0 10.0\nB 20.0 0.0 30.0 10.0\n"
    assert (tmp_path / "predictions/0.txt").read_text() == "A 0.0 0.0 10.0 9.0\nB 20.0 0.0 24.0 10.0\n"


@pytest.mark.parametrize(
    ("name", "ap"), [("coco_detr", 0.465930), ("coco_demo_results", 0.504581), ("voc100", 0.346958)]
)
def test_real_sets_equal_pycocotools(shared, name, ap):
    files = str(shared / name / "gt.json"), str(shared / name / "dt.json")
    metrics = Engine().detections(*files, metrics="coco").metrics
    assert metrics == pytest.approx(pycocotools_twelve(*files), abs=1e-9) and metrics["ap"] == pytest.approx(
        ap, abs=1e-6
    )


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_random_cases_equal_pycocotools(tmp_path_factory, seed):
    case = random_case(seed)
    data, detections = as_coco(*case)
    assume(detections)
    folder = tmp_path_factory.mktemp("case")
    np.random.default_rng(seed).shuffle(detections)
    for name, content in (("gt.json", data), ("dt.json", detections)):
        (folder / name).write_text(json.dumps(content))
    assert Engine().detections(folder / "gt.json", folder / "dt.json", metrics="coco").metrics == pytest.approx(
        pycocotools_twelve(data, detections), abs=1e-9
    )
    whole = random_case(seed, step=8)
    assume(as_coco(*whole)[1])
    assert Engine().detections(*whole, metrics="coco").metrics == pytest.approx(
        pycocotools_twelve(*as_coco(*whole)), abs=1e-9
    )


def test_a_crowded_image_is_cut_as_pycocotools_cuts_it_and_flagged():
    case = [
        [{key: np.concatenate([item[key] for item in side]) for key in side[0]}] for side in random_case(0, 90, step=8)
    ]
    result = Engine().detections(*case, metrics="coco")
    assert result.metrics == pytest.approx(pycocotools_twelve(*as_coco(*case)), abs=1e-9)
    assert any("max_detections" in note for note in result.notes)
    assert Engine().detections(*case, max_detections=999).metrics["ar100"] > result.metrics["ar100"]


@pytest.mark.parametrize("seed", range(3))
def test_other_metrics_equal_scikit_learn_torchvision_and_plain_loops(seed):
    truth, found = random_case(seed, images=40, step=0.1)
    result = Engine().detections(truth, found)
    boxes, rows = [], []  # True class, predicted class (3 is background) and confidence.
    for wanted, got in zip(truth, found, strict=True):
        pairs, misses, alarms = plain_match(wanted, got)
        boxes += [(wanted["boxes"][t], got["boxes"][p]) for t, p in pairs]
        rows += [(wanted["labels"][t], got["labels"][p], got["scores"][p]) for t, p in pairs]
        rows += [(wanted["labels"][t], 3, 0) for t in misses] + [
            (3, got["labels"][p], got["scores"][p]) for p in alarms
        ]
    real, called, confidence = np.array(rows).T
    labels = real[(real < 3) & (called < 3)], called[(real < 3) & (called < 3)]
    first, second = torch.tensor(np.array(boxes)).unbind(1)
    centred = [ops.box_convert(side, "xyxy", "cxcywh").numpy() for side in (first, second)]
    hull = (torch.maximum(first, second)[:, 2:] - torch.minimum(first, second)[:, :2]).numpy()
    diou = ops.distance_box_iou(first, second, eps=0).diag().numpy()
    flat = centred[0].ravel(), centred[1].ravel()
    expected = {
        "miss_rate": (called == 3).sum() / (real < 3).sum(),
        "false_alarm_rate": (real == 3).sum() / (called < 3).sum(),
        "detection_precision": sk.precision_score(real, called, labels=[0, 1, 2], average="micro"),
        "detection_recall": sk.recall_score(real, called, labels=[0, 1, 2], average="micro"),
        "pair_accuracy": sk.accuracy_score(*labels),
        **{
            f"pair_{name}": getattr(sk, f"{name}_score")(*labels, average="macro")
            for name in ("precision", "recall", "f1", "jaccard")
        },
        "pair_kappa": sk.cohen_kappa_score(*labels),
        "pair_hamming": sk.hamming_loss(*labels),
        "auc": np.mean(
            [sk.roc_auc_score(real[called == label] == label, confidence[called == label]) for label in range(3)]
        ),
        "iou": ops.box_iou(first, second).diag().mean(),
        "giou": ops.generalized_box_iou(first, second).diag().mean(),
        "diou": diou.mean(),
        "ciou": ops.complete_box_iou(first, second, eps=1e-15).diag().mean(),
        "eiou": (diou - (((centred[0] - centred[1])[:, 2:] / hull) ** 2).sum(1)).mean(),
        "mse": sk.mean_squared_error(*flat),
        "rmse": sk.root_mean_squared_error(*flat),
        "mae": sk.mean_absolute_error(*flat),
        "mape": sk.mean_absolute_percentage_error(*flat),
    }
    assert {name: result.metrics[name] for name in expected} == pytest.approx(
        {name: float(value) for name, value in expected.items()}, abs=1e-9
    )
    np.testing.assert_array_equal(result.tables["confusion"], sk.confusion_matrix(*labels))
    np.testing.assert_array_equal(result.tables["detection_confusion"], sk.confusion_matrix(real, called))
    curve = sk.roc_curve(real[called == 1] == 1, confidence[called == 1], drop_intermediate=False)
    np.testing.assert_allclose(
        result.tables["roc"].query("name == '1'")[["false_positive_rate", "true_positive_rate"]].T,
        curve[:2],
        atol=1e-12,
    )
    assert (
        result.samples[["misses", "false_alarms"]].sum().tolist()
        == result.table[["misses", "false_alarms"]].sum().tolist()
        == [(called == 3).sum(), (real == 3).sum()]
    )


def test_miss_rate_against_false_alarms():
    truth = [{"boxes": [[0, 0, 9, 9], [20, 20, 29, 29]], "labels": [0, 0]}] * 2
    boxes = np.array([[0, 0, 9, 9], [50, 50, 59, 59], [20, 20, 29, 29]])
    found = [
        {"boxes": boxes, "labels": [0] * 3, "scores": [0.9, 0.8, 0.7]},
        {"boxes": boxes[1:2], "labels": [0], "scores": [0.1]},
    ]
    result = Engine().detections(truth, found)
    assert result.tables["miss_curve"].to_numpy().tolist() == [
        [0.9, 0, 0.75],
        [0.8, 0.5, 0.75],
        [0.7, 0.5, 0.5],
        [0.1, 1, 0.5],
    ]
    assert result.metrics["log_average_miss_rate"] == pytest.approx((0.75**7 * 0.5**2) ** (1 / 9))


def test_tensors_of_any_precision_and_dicts_by_image(device):
    truth, found = random_case(4, step=16)
    expected = Engine().detections(truth, found).metrics
    halves = [{key: torch.tensor(value, device=device) for key, value in item.items()} for item in found]
    halves = [item | {"boxes": (item["boxes"] * 4).half()} for item in halves]
    larger = [item | {"boxes": item["boxes"] * 4} for item in truth]
    got = Engine().detections(dict(enumerate(larger)), dict(reversed(list(enumerate(halves))))).metrics
    assert [got[name] for name in ("ap", "miss_rate", "iou")] == [expected[name] for name in ("ap", "miss_rate", "iou")]


@pytest.mark.parametrize("empty", ["truth", "predictions", "both"])
def test_empty_sides_give_numbers_or_reasons(tmp_path, empty):
    truth, found = random_case(0)
    nothing = [{"boxes": np.empty((0, 4)), "labels": [], "scores": []}] * 6
    result = Engine().detections(
        truth if empty == "predictions" else nothing, found if empty == "truth" else nothing, out=tmp_path
    )
    expected = {"truth": [None, 1, None], "predictions": [1, None, 0], "both": [None, None, None]}[empty]
    assert [result.metrics[name] for name in ("miss_rate", "false_alarm_rate", "ap")] == expected
    assert all(result.undefined.values()) and result.undefined["iou"] in " ".join(str(result).split())


def test_classes_that_agree_by_chance_are_flagged():
    truth, found = random_case(0, images=60)
    shifted = [item | {"labels": (item["labels"] + 1) % 3} for item in found]
    for metrics in ("coco", None):
        assert "near chance" in Engine().detections(truth, shifted, metrics=metrics).notes[0]
    assert Engine().detections(truth, found).notes == []


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda found: found[1:], {}, "6 images and the predictions 5"),
        (lambda found: [item | {"boxes": item["boxes"][:, ::-1]} for item in found], {}, "negative width"),
        (lambda found: [item | {"scores": item["scores"] * np.nan} for item in found], {}, "NaN"),
        (lambda found: [item | {"labels": item["labels"][:1]} for item in found], {}, "'labels'"),
        (lambda found: [item["boxes"] for item in found], {}, "expected a dict"),
        (lambda found: [{"boxes": np.ones((100_001, 4)), "labels": np.ones(100_001)}] * 6, {}, "over the limit"),
        (list, {"metrics": ["mis_rate"]}, "Did you mean 'miss_rate'"),
        (list, {"low": 0.6}, "low <= high"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    truth, found = random_case(0)
    with pytest.raises(InputError, match=message):
        Engine().detections(truth, change(found), **options)


def test_the_command_needs_no_torch_and_its_folder_loads(shared, tmp_path):
    folders = shared / "coco_detr/gt.json", shared / "coco_detr/pred_yolo"
    done = run(
        "-X",
        "importtime",
        "-m",
        "assay",
        "detections",
        *folders,
        "--json",
        "--out",
        tmp_path / "run",
        "--export",
        tmp_path / "pairs",
    )
    assert "torch" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    result, fresh = assay.load(tmp_path / "run"), Engine().detections(*folders)
    assert json.loads(done.stdout) == result.metrics == fresh.metrics and result.metrics["ap"] == pytest.approx(
        0.465930, abs=1e-4
    )
    for name, table in fresh.tables.items():
        pd.testing.assert_frame_equal(result.tables[name], table)
    assert result.html().count("<svg") == 5 and result.html().count("<img") == 6
    again = Engine().detections(tmp_path / "pairs/truth", tmp_path / "pairs/predictions").metrics
    assert (again["matched"], again["miss_rate"]) == (result.metrics["matched"], 0)
