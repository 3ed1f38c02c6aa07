"""At the size of COCO's val2017: mask AP beside the fastest evaluators, errors beside tidecv, and AP's intervals."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from pycocotools import mask as coco_masks

import assay
from bench.detections import IMAGES, PEERS, against_peers, make_case, write_json
from bench.peers.coco import average_precision
from bench.timing import Row, race

_AROUND = np.linspace(0, 2 * np.pi, 24, endpoint=False)


def _outline(box: list[float]) -> list[list[float]]:
    """The ellipse within an xywh box."""
    points = np.add(box[:2], np.multiply(box[2:], (1 + np.column_stack([np.cos(_AROUND), np.sin(_AROUND)])) / 2))
    return [points.round(2).ravel().tolist()]


def _add_masks(truth_file: str, results_file: str) -> None:
    """Polygons for the truth and run-length codes for the results, as COCO's own files have them."""
    truth, results = (json.loads(Path(file).read_text()) for file in (truth_file, results_file))
    for row in truth["annotations"]:
        row["segmentation"] = _outline(row["bbox"])
    for row in results:
        code = coco_masks.frPyObjects(_outline(row["bbox"]), 480, 640)[0]["counts"].decode()
        row["segmentation"] = {"size": [480, 640], "counts": code}
    Path(truth_file).write_text(json.dumps(truth))
    Path(results_file).write_text(json.dumps(results))


def _tide(truth_file: str, results_file: str) -> float:
    """The number of misplaced boxes, once every error and gain has been taken."""
    from tidecv import TIDE, Data

    sides, truth = (Data("truth"), Data("results")), json.loads(Path(truth_file).read_text())
    for image in truth["images"]:
        sides[0].add_image(image["id"], image["file_name"])
    for row in truth["annotations"]:
        sides[0].add_ground_truth(row["image_id"], row["category_id"], row["bbox"])
    for row in json.loads(Path(results_file).read_text()):
        sides[1].add_detection(row["image_id"], row["category_id"], row["score"], row["bbox"])
    run = TIDE().evaluate(*sides, mode=TIDE.BOX)
    run.fix_main_errors()
    return {kind.short_name: count for kind, count in run.count_errors().items()}["Loc"]


def run(device: torch.device) -> Iterator[Row]:
    def measure(files: tuple[str, str], metrics: str, name: str) -> float:
        return assay.Engine().detections(*files, metrics=metrics).metrics[name]

    truth, found = make_case(IMAGES)
    with TemporaryDirectory() as scratch:
        files = write_json(Path(scratch), [own | {"iscrowd": 0 * own["labels"]} for own in truth], found)
        ours, peer = partial(measure, files, "causes", "location_errors"), {"tidecv": partial(_tide, *files)}
        yield against_peers("errors and their gains, from JSON", ours, peer, device, 20, rounds=1)
        drawn = race({"draws": partial(measure, files, "intervals", "ap_low")}, device, 3)["draws"]
        _add_masks(*(files := write_json(Path(scratch), truth, found)))
        peers = {name: partial(average_precision, name, *files, "segm") for name in PEERS}
        yield against_peers(
            "mask AP from JSON", partial(measure, files, "masks", "mask_ap"), peers, device, 1, rounds=3
        )
        yield {"job": "AP with 1,000 draws, from JSON", "seconds": drawn}
