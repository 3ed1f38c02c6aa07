"""Saved detections beyond box AP: masks, kinds of error, thresholds, intervals, strata and labelling tools' files."""

import contextlib
import io
import json

import numpy as np
import pandas as pd
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from assay import Engine, InputError
from assay.core.boxes import area, intersection
from assay.data.annotations.arrays import gather
from assay.data.annotations.base import Hints
from assay.metrics.average_precision import TWELVE
from assay.metrics.detection import Comparison, Rules
from bench.detections import make_case


def evaluated(truth, results, kind, **parameters):
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(data := COCO(str(truth)), data.loadRes(str(results)), kind)
        vars(evaluation.params).update(parameters)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation


def twelve(result, prefix=""):
    return [-1 if (value := result.metrics[prefix + name]) is None else value for name in TWELVE]


def test_mask_ap_on_cocos_demo_results(shared):
    files = shared / "coco_demo_results/gt.json", shared / "coco_demo_results/dt_masks.json"
    result = Engine().detections(*files)
    assert result.metrics["mask_ap"] == pytest.approx(0.319545, abs=1e-6) and "mask AP is 0.320" in str(result)
    for prefix, kind in (("mask_", "segm"), ("", "bbox")):
        assert twelve(result, prefix) == pytest.approx(evaluated(*files, kind).stats, abs=1e-9)
    assert Engine().detections(*files, metrics="ap").metrics["ap"] == result.metrics["ap"]


def instances(folder, seed, has_boxes):
    """Polygons and crowds in the truth, and codes in the results, with ties of score."""
    generator, truths, results = np.random.default_rng(seed), [], []
    for image in np.repeat(np.arange(1, 7), 5).tolist():
        points = generator.uniform(20, 150, 2) + generator.uniform(5, 90) * generator.uniform(-1, 1, (2, 5, 2))
        names = {"image_id": image, "category_id": int(generator.integers(1, 3))}
        for copy in range(4):
            outline = (points + generator.normal(0, 1.2 * copy, points.shape)).reshape(2, -1).tolist()
            code = coco_masks.merge(coco_masks.frPyObjects(outline, 160, 200))
            box, code["counts"] = {"bbox": coco_masks.toBbox(code).tolist()}, code["counts"].decode()
            if copy:
                results.append(names | box if has_boxes else dict(names))
                results[-1] |= {"segmentation": code, "score": round(generator.random(), 1)}
                continue
            flat, is_crowd = coco_masks.decode(code).ravel("F"), int(generator.random() < 0.2)
            runs = np.diff(np.flatnonzero(np.diff(flat, prepend=0)), prepend=0, append=len(flat)).tolist()
            own = {"id": len(truths) + 1, "iscrowd": is_crowd, "area": int(flat.sum())}
            truths.append(names | box | own | {"segmentation": code | {"counts": runs} if is_crowd else outline})
    images = [{"id": at, "height": 160, "width": 200} for at in range(1, 8)]
    (folder / "gt.json").write_text(
        json.dumps({"images": images, "categories": [{"id": 1}, {"id": 2}], "annotations": truths})
    )
    (folder / "dt.json").write_text(json.dumps(results))
    return folder / "gt.json", folder / "dt.json"


@pytest.mark.parametrize("has_boxes", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_mask_ap_with_crowds_and_ties(tmp_path, seed, has_boxes):
    files = instances(tmp_path, seed, has_boxes)
    expected = evaluated(*files, "segm").stats
    assert 0.1 < expected[0] < 0.9
    rows = json.loads(text := files[1].read_text())
    for spelling in (text, json.dumps(rows, indent=1, sort_keys=True), text.replace("<", r"\u003c")):
        files[1].write_text(spelling)
        assert twelve(Engine().detections(*files, metrics="masks"), "mask_") == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"size": [160, 200], "counts": "12"}, "do not add up"),
        ({"size": [160, 200], "counts": "é!"}, "do not add up"),
        ({"size": [2, 2], "counts": [4]}, "its image is 200 x 160"),
        ([[1, 2, 3, 4, 5]], "pairs of x and y"),
        ([[0, 0, 1e9, 0, 5, 5]], "pairs of x and y"),
    ],
)
def test_a_damaged_mask_is_named(tmp_path, mask, message):
    truth, results = instances(tmp_path, 0, True)
    results.write_text(json.dumps([json.loads(results.read_text())[0] | {"segmentation": mask}]))
    with pytest.raises(InputError, match=message):
        Engine().detections(truth, results)


def test_yolo_polygons_are_masks_and_a_truth_without_any_is_said_to_be(tmp_path):
    lines = {"truth": "0 .1 .1 .5 .1 .5 .5 .1 .5", "found": "0 .1 .1 .5 .1 .5 .5 .4 .4 .9", "boxes": "0 .3 .3 .4 .4"}
    for name, line in lines.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(line)
    options = {"image_size": 100, "prediction_format": "polygon", "truth_format": "polygon"}
    metrics = Engine().detections(tmp_path / "truth", tmp_path / "found", **options).metrics
    assert metrics["ap"] == pytest.approx(1) and metrics["mask_ap"] <= 0.1
    assert "no masks" in Engine().detections(tmp_path / "boxes", tmp_path / "found", **options).undefined["mask_ap"]


def test_errors_are_tides(shared, tmp_path):
    """The figures are those of tidecv 1.0.1. Two of the images have no objects, and 200 boxes on their background."""
    truth = json.loads((shared / "coco_detr/gt.json").read_text())
    truth["annotations"] = [row for row in truth["annotations"] if not row["iscrowd"]]
    (tmp_path / "gt.json").write_text(json.dumps(truth))
    result = Engine().detections(tmp_path / "gt.json", shared / "coco_detr/dt.json")
    assert result.tables["errors"]["count"].tolist() == [191, 1046, 506, 823, 1914 + 200, 23]
    assert "The costliest kind of error is a misplaced box" in " ".join(str(result).split())
    outcomes = result.tables["mistakes"]["outcome"].value_counts()
    assert [outcomes["miss"], outcomes["false alarm"]] == [result.metrics["misses"], result.metrics["false_alarms"]]


@pytest.mark.parametrize("kind", ["class", "location", "both", "duplicate", "background", "missed"])
def test_mending_the_only_error_gives_all_of_ap50_back(kind):
    truth = {"boxes": [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]], "labels": [0, 0, 1]}
    boxes, labels = [*truth["boxes"]], [0, 0, 1]
    extra = {"both": ([40, 0, 43, 10], 0), "duplicate": (boxes[0], 0), "background": ([80, 80, 90, 90], 0)}
    if kind in extra:
        boxes.insert(1, extra[kind][0]), labels.insert(1, extra[kind][1])
    elif kind == "missed":
        del boxes[0], labels[0]
    else:
        boxes[0], labels[0] = (boxes[0], 1) if kind == "class" else ([0, 0, 2, 10], 0)
    result = Engine().detections([truth], [{"boxes": boxes, "labels": labels, "scores": 1 - np.arange(len(boxes)) / 9}])
    errors = result.tables["errors"].set_index("kind")
    assert errors["count"].sum() == errors["count"][kind] == 1 and set(result.tables["mistakes"]["kind"]) == {kind}
    assert errors["ap50_gain"].sum() == pytest.approx(1 - result.metrics["ap50"]) and errors["ap50_gain"][kind] > 0.05


def test_any_iou_the_best_threshold_and_froc(shared):
    files = shared / "coco_detr/gt.json", shared / "coco_detr/dt.json"
    result = Engine().detections(*files, metrics=["ap30", "threshold", "miss_curve"])
    assert result.metrics["ap30"] == pytest.approx(evaluated(*files, "bbox", iouThrs=np.array([0.3])).stats[0])
    cells = [own for own in evaluated(*files, "bbox").evalImgs if own and own["aRng"] == [0, 1e10]]
    rows = pd.DataFrame(
        (own["category_id"], score, match > 0)
        for own in cells
        for score, match, ignored in zip(own["dtScores"], own["dtMatches"][0], own["dtIgnore"][0], strict=True)
        if not ignored
    ).sort_values(1, ascending=False)

    def best(label):
        own = rows[rows[0] == label] if label else rows
        truths = sum((cell["gtIgnore"] == 0).sum() for cell in cells if label in (None, cell["category_id"]))
        f1 = 2 * own[2].cumsum() / (truths + np.arange(1, len(own) + 1))
        return [f1.max(), own[1][f1.idxmax()]], truths

    person, (overall, truths) = result.table.set_index("name").loc["person"], best(None)
    assert [result.metrics["best_f1"], result.metrics["best_confidence"]] == pytest.approx(overall)
    assert [person["best_f1"], person["best_confidence"]] == pytest.approx(best(1)[0])
    found = [rows[2][(~rows[2]).cumsum() <= 50 * rate].sum() / truths for rate in 2.0 ** np.arange(-3, 4)]
    assert result.tables["froc"]["sensitivity"].tolist() == pytest.approx(found)
    assert result.metrics["froc"] == pytest.approx(np.mean(found))


def test_vocs_ap_equals_a_plain_loop():
    truth, found = make_case(60, detections=25)
    classes = Engine().detections(truth, found, metrics="voc").table.set_index("name")
    for label in range(3):
        rows = [
            (-s, at, box) for at, own in enumerate(found) for box, k, s in zip(*own.values(), strict=True) if k == label
        ]
        taken, outcomes = set(), []
        for _, at, box in sorted(rows, key=lambda row: row[:2]):
            boxes, grown = truth[at]["boxes"] + [0, 0, 1, 1], np.add(box, [0, 0, 1, 1])
            common = intersection(boxes, grown) * (truth[at]["labels"] == label)
            ious = np.append(common / (area(boxes) + area(grown) - common), 0)
            if ious.max() < 0.5 or not truth[at]["iscrowd"][ious.argmax()]:
                outcomes.append(ious.max() >= 0.5 and (at, ious.argmax()) not in taken)
                taken |= {(at, ious.argmax())} if outcomes[-1] else set()
        recall = np.cumsum(outcomes) / sum(((own["labels"] == label) & ~own["iscrowd"]).sum() for own in truth)
        precision = np.cumsum(outcomes) / np.arange(1, len(outcomes) + 1)
        whole = np.diff(recall, prepend=0) @ np.maximum.accumulate(precision[::-1])[::-1]
        eleven = np.mean([precision[recall >= at / 10].max(initial=0) for at in range(11)])
        assert classes.loc[str(label), ["voc_ap", "voc07_ap"]].tolist() == pytest.approx([whole, eleven])


def comparison(images, classes=3):
    sides = make_case(images, truths=3, detections=10)
    sides = ([own | {"labels": own["labels"] % classes} for own in side] for side in sides)
    boxes = (gather(side, Hints(role=role), role)[0] for side, role in zip(sides, ("truth", "prediction"), strict=True))
    return Comparison(*boxes, classes, Rules())


@pytest.mark.parametrize("name", [*TWELVE, "ap30"])
def test_weighting_the_matches_equals_evaluating_the_resample(name):
    whole, units = comparison(120), np.arange(120) // 2
    weights = np.random.default_rng(0).integers(3, size=(2, 60))
    expected = [whole.of_images(np.repeat(np.arange(120), own[units])).measure([name]).values[name] for own in weights]
    assert whole.statistic(name, units)(weights.astype(float)) == pytest.approx(expected, abs=1e-4)


def test_the_interval_of_ap_covers():
    truth, found = ([own | {"labels": own["labels"] % 3} for own in side] for side in make_case(3000, 3, 10))
    real = Engine().detections(truth, found, metrics="ap").metrics["ap"]
    studies = (Engine().detections(truth[at::100], found[at::100], metrics="intervals").metrics for at in range(100))
    assert sum(own["ap_low"] <= real <= own["ap_high"] < own["ap_low"] + 0.35 for own in studies) >= 92


def test_strata_are_their_own_images_and_patients_widen_intervals(tmp_path):
    sides = [{f"im{at}": own for at, own in enumerate(side[:20] * 4)} for side in make_case(20, detections=20)]
    rows = "".join(f"im{at}.png;{'AB'[at % 2]};{at % 20}\r\n" for at in reversed(range(80)))
    (tmp_path / "meta.csv").write_text(f"Export\nImage;Site;Patient ID\r\n{rows}")
    result, plain = Engine().detections(*sides, by="site", metadata=tmp_path / "meta.csv"), Engine().detections(*sides)
    part = Engine().detections(*(dict(list(side.items())[1::2]) for side in sides)).metrics
    row = result.tables["strata"].set_index("level").loc["B"]
    assert [row["value"], row["misses"]] == [part["ap"], part["misses"]] and row["low"] < row["value"]
    widths = [own.metrics["ap_high"] - own.metrics["ap_low"] for own in (result, plain)]
    assert widths[0] > 1.5 * widths[1] and "By site" in result.html() and "site" in str(result)
    with pytest.raises(InputError, match="--metadata"):
        Engine().detections(*sides, by="site")


def test_cvat_and_labelme(tmp_path):
    found = {"a": {"boxes": [[1, 2, 30, 40], [5, 5, 9, 9]], "labels": ["cat", "dog"], "scores": [0.9, 0.8]}}
    cvat = """<annotations><image name="a.jpg" width="50" height="50">
        <box label="cat" xtl="1" ytl="2" xbr="30" ybr="40" rotation="0.00"/>
        <box label="dog" xtl="5" ytl="5" xbr="9" ybr="9"/>
        </image><image name="b.jpg" width="50" height="50"/></annotations>"""
    shapes = [
        {"label": "cat", "points": [[30, 40], [1, 2]], "shape_type": "rectangle"},
        {"label": "dog", "points": [[5, 5], [9, 6], [7, 9]], "shape_type": "polygon"},
    ]
    (tmp_path / "labelme").mkdir()
    (tmp_path / "labelme/a.json").write_text(
        json.dumps({"shapes": shapes, "imagePath": "..\\a.jpg", "imageWidth": 50, "imageHeight": 50})
    )
    (tmp_path / "cvat.xml").write_text(cvat)
    for name, images in (("cvat.xml", 2), ("labelme", 1)):
        result = Engine().detections(tmp_path / name, found)
        assert (result.metrics["iou"], result.metrics["detection_f1"], len(result.samples)) == (1, 1, images)
    for changed in (cvat.replace("0.00", "30.5"), cvat.replace('<box label="dog', '<polygon label="dog')):
        (tmp_path / "cvat.xml").write_text(changed)
        with pytest.raises(InputError, match="COCO JSON"):
            Engine().detections(tmp_path / "cvat.xml", found)
