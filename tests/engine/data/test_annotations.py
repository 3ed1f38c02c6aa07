import json
import random
import shutil

import msgspec
import numpy as np
import pytest
from PIL import Image

from assay import Engine, InputError
from assay.data.annotations import coco_results
from assay.data.annotations.coco import _Result

TRUTH = {"a": "0 0.5 0.5 0.2 0.4\n1 0.2 0.2 0.2 0.2\n", "b": "1 0.75 0.75 0.4 0.4\n", "empty": ""}
FOUND = {"a": "0 0.5 0.52 0.2 0.4 0.9\n0 0.8 0.1 0.1 0.1 0.8\n", "empty": "1 0.3 0.3 0.1 0.1 0.95\n"}


def write(folder, files):
    folder.mkdir(exist_ok=True, parents=True)
    for name, text in files.items():
        (folder / (name if "." in name else f"{name}.txt")).write_bytes(
            text if isinstance(text, bytes) else text.encode()
        )
    return folder


def score(root, truth=TRUTH, found=FOUND, **options):
    return Engine().detections(write(root / "truth", truth), write(root / "found", found), **options)


def test_missing_and_empty_files_count(tmp_path):
    result = score(tmp_path, found=FOUND | {"unlabelled": "2 0.3 0.3 0.1 0.1 0.95"})
    assert [result.metrics[name] for name in ("truths", "matched", "misses", "false_alarms")] == [3, 1, 2, 3]
    assert result.settings["samples"] == 4 and "background" in result.notes[0]


def test_sizes_decide_what_is_defined(tmp_path):
    unsized = score(tmp_path)
    assert unsized.metrics["giou"] and unsized.metrics["ap"]
    assert [unsized.metrics[name] for name in ("diou", "mse", "ap_small")] == [
        None
    ] * 3 and "--images" in unsized.undefined["mse"]
    (tmp_path / "photos").mkdir()
    (exif := Image.Exif())[0x0112] = 6
    for name in TRUTH:
        Image.new("RGB", (100, 200)).save(tmp_path / f"photos/{name}.JPG", exif=exif)
    sized = score(tmp_path, images=tmp_path / "photos").metrics
    assert sized == score(tmp_path, image_size=(100, 200)).metrics and sized["mae"] == pytest.approx(2 / 4)


def swap_last(text):
    return "".join(f"{cells[0]} {cells[5]} {' '.join(cells[1:5])}\n" for cells in map(str.split, text.splitlines()))


SAVED_AS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "tabs and blanks": lambda text: "\n " + text.replace(" ", "\t ").replace("\n", " \n\n"),
    "commas": lambda text: text.replace(" ", ","),
    "commas and spaces": lambda text: text.replace(" ", ", "),
    "decimal commas": lambda text: text.replace(".", ","),
    "semicolons": lambda text: text.replace(".", ",").replace(" ", ";"),
    "savetxt": lambda text: "\n".join(
        " ".join(f"{float(cell):.18e}" for cell in line.split()) for line in text.splitlines()
    ),
    "header": lambda text: "Boxes from Monday\nclass x y w h\n# checked\n" + text,
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_text_files_as_people_save_them(tmp_path, way):
    changed = ({name: SAVED_AS[way](text) for name, text in side.items()} for side in (TRUTH, FOUND))
    assert score(tmp_path / "changed", *changed).metrics == score(tmp_path / "clean").metrics


def test_polygons_confidence_second_and_class_lists(tmp_path):
    expected = score(tmp_path / "clean").metrics
    truth = TRUTH | {"a": "0 0.4 0.3 0.6 0.4 0.5 0.7\n1 0.2 0.2 0.2 0.2\n", "classes.txt": "traffic light\ndog\n"}
    found = {
        name: swap_last("".join(f"{1 - int(line[0])}{line[1:]}\n" for line in text.splitlines()))
        for name, text in FOUND.items()
    }
    result = score(tmp_path / "other", truth, found | {"data.yaml": "names: {0: Dog, 1: traffic_light}"})
    assert result.metrics == pytest.approx(expected) and result.table["name"].tolist() == ["traffic light", "dog"]


def test_names_with_spaces_and_numbers_and_difficult_boxes(tmp_path):
    truth = {"a": "traffic light 10 10 30 50\nboeing 747 50 50 90 70\ndog 0 60 20 80 difficult\n"}
    found = {"a": "traffic light 0.9 10 10 30 50\nboeing 747 0.8 50 50 90 70\ndog 0.7 0 60 20 80\n"}
    formats = {"truth_format": "xyxy", "prediction_format": "xyxy"}
    result = score(tmp_path, truth, found, **formats)
    assert (
        result.tables["pairs"]["truth"].tolist() == ["traffic light", "boeing 747"]
        and result.metrics["false_alarms"] == 0
    )
    assert score(tmp_path, truth, found, keep_difficult=True, **formats).metrics["matched"] == 3


@pytest.mark.parametrize(
    ("truth", "found", "message"),
    [
        ({"b": "\n\n1 0.5 0.5 0.2\n"}, {}, r"b\.txt, line 3: expected a class and a box\."),
        ({"b": "1 0.5 O.5 0.2 0.2\n"}, {}, r"b\.txt, line 1"),
        ({"b": "1 0.5 0.5 0.2 0.2 0.9\n"}, {}, r"b\.txt, line 1"),
        ({"b": "1.5 0.5 0.5 0.2 0.2\n"}, {}, "whole number"),
        ({"b": "1 0.5 0.5 -0.2 0.2\n"}, {}, r"b\.txt, line 1.*negative"),
        ({"b": "1 50 50 20 20\n"}, {}, r"b\.txt, line 1.*too large"),
        ({}, {"b": "1 0.5 0.5 0.2 0.2\n"}, r"b\.txt, line 1: expected a class, a box and a confidence"),
        ({}, {"b": "1 0.5 0.5 0.2 0.2 nan\n"}, r"b\.txt, line 1"),
        ({}, {"a": "0 0.5 0.5 0.3 0.2 0.3", "empty": ""}, "second or last.*--confidence"),
        ({"a": "0 10 10 50 50", "b": ""}, {}, "xyxy.*xywh.*--truth-format"),
        ({"a": "0 100 100 5 5", "b": ""}, {}, "xywh.*cxcywh.*--truth-format"),
        ({"a": "0 0.5 0.5 0.9 0.95", "b": "0 0.7 0.7 0.9 0.9"}, {}, "yolo.*xyxyn"),
        ({"a": "0 1 100 50 5", "b": ""}, {}, "--image-size"),
        ({"a": "cat 0.5 0.5 0.2 0.2", "b": ""}, {}, "--prediction-classes"),
        ({"classes.txt": "cat"}, {}, "class 1.*--truth-classes"),
        ({"classes.txt": "cat\ndog"}, {"classes.txt": "Katze\nHund"}, "no class name in common"),
        ({"c.xml": "<annotation/>"}, {}, "both txt and XML"),
    ],
)
def test_malformed_and_ambiguous_files(tmp_path, truth, found, message):
    with pytest.raises(InputError, match=message):
        score(tmp_path, TRUTH | truth, FOUND | found)


@pytest.mark.parametrize(
    "truth", ["coco_format_v1", "coco_format_v2", "pascalvoc_format", "yolo_format/obj_train_data"]
)
@pytest.mark.parametrize("found", ["abs_xywh", "abs_xyx2y2", "rel_xywh", "coco_format"])
def test_voc100_gives_the_same_matches_in_every_form(shared, truth, found):
    root = shared / "voc100"

    def matches(*sides):
        result = Engine().detections(*sides, keep_difficult=True)
        pairs = result.tables["pairs"]
        return sorted(
            zip(pairs["id"], pairs["truth"], pairs["prediction"], pairs["confidence"].round(3), strict=True)
        ), result.metrics

    if truth.startswith("yolo") and found != "rel_xywh":  # Shares against pixels, and not every size is known.
        with pytest.raises(InputError, match="--images"):
            matches(root / "gts" / truth, root / "dets" / found)
        return
    (pairs, metrics), (expected, reference) = (
        matches(root / "gts" / truth, root / "dets" / found),
        matches(root / "gt.json", root / "dt.json"),
    )
    assert pairs == expected and metrics["ap50"] == pytest.approx(reference["ap50"], abs=1e-3)


def test_another_class_order_is_refused_with_the_option_that_settles_it(shared, tmp_path):
    found = shutil.copytree(shared / "voc100/dets/rel_xywh", tmp_path / "a/b/c")
    for truth in ("gts/yolo_format", "gt.json", "gts/pascalvoc_format"):
        with pytest.raises(InputError, match="--prediction-classes"):
            Engine().detections(shared / "voc100" / truth, found)
        assert (
            Engine()
            .detections(shared / "voc100" / truth, found, prediction_classes=shared / "voc100/voc.names")
            .metrics["pair_accuracy"]
            > 0.9
        )


def coco(root, detections, **changes):
    truth = {
        "images": [{"id": "x", "file_name": "x.jpg"}, {"id": "y", "file_name": "y.jpg"}],
        "annotations": [{"id": 0, "image_id": "x", "category_id": 1, "bbox": [0, 0, 10, 10]}],
        "categories": [{"id": 1, "name": "a"}, {"id": 5, "name": "b"}],
    }
    write(root, {"gt.json": json.dumps(truth | changes), "dt.json": json.dumps(detections)})
    return Engine().detections(root / "gt.json", root / "dt.json")


HIT = {"image_id": "x", "category_id": 1, "bbox": [0, 0, 10, 10], "score": 0.9}


def test_coco_with_string_ids_id_zero_no_area_and_odd_detections(tmp_path):
    odd = [
        HIT | {"category_id": 9},
        HIT | {"image_id": "y", "bbox": [1, 1, 0, 0], "score": 0.5, "segmentation": {"counts": "}, {", "size": [1, 1]}},
    ]
    result = coco(tmp_path, [HIT, *odd])
    assert [result.metrics[name] for name in ("ap", "ap_small", "ap_large", "false_alarms")] == pytest.approx(
        [1, 1, None, 2]
    )
    assert "9" in result.notes[0]
    assert coco(tmp_path, []).metrics["ap"] == 0


@pytest.mark.parametrize(
    ("detections", "changes", "message"),
    [
        ([HIT | {"image_id": "z"}], {}, "1 image.*: z"),
        ([HIT | {"category_id": 0}], {}, "count its own from 0"),
        ([HIT, HIT | {"bbox": [1, 2, 3]}], {}, r"\$\[1\]\.bbox"),
        ([HIT | {"bbox": [1, 2, -3, 4]}], {}, "box 0.*negative"),
        ([HIT], {"images": [{"id": "y"}]}, "does not list"),
        ({"predictions": []}, {}, "not COCO JSON"),
    ],
)
def test_bad_coco_files(tmp_path, detections, changes, message):
    with pytest.raises(InputError, match=message):
        coco(tmp_path, detections, **changes)


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("<annotation>\n<object>", "line 2"),
        ("<annotation><object><name>a</name></object></annotation>", "object 1.*xmin"),
    ],
)
def test_bad_voc_files(tmp_path, xml, message):
    with pytest.raises(InputError, match=rf"a\.xml.*{message}"):
        score(tmp_path, {"a.xml": xml})


@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"separators": (",", ":")}, {"sort_keys": True}])
def test_the_quick_reader_of_results_gives_what_json_does_or_declines(tmp_path, monkeypatch, style):
    monkeypatch.setattr(coco_results, "_PIECE", 500)
    values = np.random.default_rng(0).random((40, 5)) ** 9 * 100
    rows = [
        {"image_id": at, "category_id": 1, "bbox": row[:4], "score": row[4], "id": "a"}
        for at, row in enumerate(values.tolist())
    ]

    def read(last=rows[-1], cut=None):
        (tmp_path / "dt.json").write_text(json.dumps([*rows[:-1], last], **style)[:cut])
        return coco_results.read_numeric_results(tmp_path / "dt.json")

    np.testing.assert_array_equal(np.column_stack([read()["xywh"], read()["score"]]), values)
    renamed = {{"score": "area"}.get(key, key): value for key, value in rows[-1].items()}
    for odd in (renamed, rows[-1] | {"image_id": "7"}, rows[-1] | {"bbox": [1, 2]}, rows[-1] | {"score": None}, {}):
        assert read(odd) is None
    masked = {"mask": {"score": 9, "counts": 'a\\"]:[', "size": [[1], {}]}} | dict(reversed(rows[-1].items()))
    assert read(masked)["score"][-1] == values[-1, 4]
    assert read(cut=-1) is None


def test_images_called_test_count_and_folders_tell_images_apart(tmp_path):
    for folder in ("truth/day", "found/day", "found/night"):
        (tmp_path / folder).mkdir(parents=True)
    truth = {
        "test": TRUTH["a"],
        "day/7": TRUTH["a"],
        "train.txt": "images/test.jpg",
        "README.roboflow.txt": "Made in 2026",
    }
    result = score(tmp_path, truth, {"test": FOUND["a"], "night/7": FOUND["a"]})
    assert dict(zip(result.samples["id"], result.samples["matched"], strict=True)) == {
        "day/7": 0,
        "test": 1,
        "night/7": 0,
    }


def test_cocos_ids_are_not_taken_for_yolos(shared):
    with pytest.raises(InputError, match="--prediction-classes"):
        Engine().detections(shared / "coco_detr/labels", shared / "coco_detr/dt.json", image_size=500)


RECORD = '{"image_id": 1, "category_id": 2, "bbox": [1, 2.5, 3, 4], "score": 0.5, "mask": {"a": [1, "b"]}}'
ODD = [
    *(
        ("0.5", value)
        for value in ("[0.5]", "+1", ".5", "01", "NaN", "1e999", '"x", "score": 1', '1, "\\u0073core": 2')
    ),
    *(
        ("[1, 2.5, 3, 4]", value)
        for value in ("[[1, 2.5], [3, 4]]", "[1, 2.5, 3, 4,]", "[[1, 2.5, 3, 4]]", "[1, 2, 3, 4}")
    ),
    *(('{"a": [1, "b"]}', value) for value in ("nonsense", "[1 2]", "{]", "", '1, "area": "large"')),
    ('4], "score": 0.5', '4], "score": 0.5 7'),
    (', 4], "score": 0.5', '], "score": [4, 0.5]'),
]


def check_quick_reader(file, text):
    """It declines a file, or gives what the general reader does. If that one refuses, the error fails the test."""
    file.write_text(f"[{RECORD}, {text}]")
    if (table := coco_results.read_numeric_results(file)) is not None:
        rows = msgspec.json.decode(file.read_bytes(), type=list[_Result], strict=False)
        assert table["score"].tolist() == [row.score for row in rows]
        assert table["xywh"].tolist() == [list(row.bbox) for row in rows]
        assert table["image_id"].tolist() == [row.image_id for row in rows]
    return table


def test_the_quick_reader_accepts_nothing_that_the_json_parser_refuses(tmp_path):
    assert check_quick_reader(tmp_path / "dt.json", RECORD) is not None
    for old, new in ODD:
        check_quick_reader(tmp_path / "dt.json", RECORD.replace(old, new))
    chance = random.Random(0)
    for _ in range(1500):
        at, inserted = chance.randrange(len(RECORD)), chance.choice(["", *'[]{}",:\\ 0e-.x\n'])
        check_quick_reader(tmp_path / "dt.json", RECORD[:at] + inserted + RECORD[at + chance.randint(0, 1) :])
