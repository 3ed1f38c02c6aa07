"""Detector scoring at the size of COCO's val2017, beside the fastest evaluators."""

import contextlib
import io
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import assay
from bench.peers.coco import average_precision
from bench.timing import Ratio, Row, cold_start, race

IMAGES, CLASSES, SIZE = 5000, 80, np.array([640, 480] * 2)
PEERS = "hotcoco", "ultrafast_pycocotools"
Side = list[dict[str, np.ndarray]]


def make_case(images: int, truths: float = 7.4, detections: int = 100) -> tuple[Side, Side]:
    """Classes are skewed as COCO's are. Each truth draws some three detections; the rest are faint clutter."""
    generator, chances = np.random.default_rng(0), 1 / np.arange(1, CLASSES + 1)

    def boxes(count: int) -> np.ndarray:
        sides = np.exp(generator.uniform(np.log(8), np.log(400), (count, 1)) + generator.normal(0, 0.3, (count, 2)))
        sides = np.minimum(sides, SIZE[:2])
        corner = generator.random((count, 2)) * (SIZE[:2] - sides)
        return np.hstack([corner, corner + sides])

    truth, found = [], []
    for _ in range(images):
        own = boxes(generator.geometric(1 / (truths + 1)) - 1 if images > 1 else int(truths)).round(2)
        labels, guessed = (
            generator.choice(CLASSES, count, p=chances / chances.sum()) for count in (len(own), detections)
        )
        copies = generator.integers(len(own) or 1, size=min(3 * len(own), detections))
        guesses, scores = boxes(detections), generator.beta(0.6, 8, detections)
        error = generator.normal(0, 0.08, (len(copies), 4)) * np.tile(own[copies, 2:] - own[copies, :2], 2)
        guesses[: len(copies)], scores[: len(copies)] = own[copies] + error, generator.beta(0.8, 1.2, len(copies))
        guessed[: len(copies)] = np.where(generator.random(len(copies)) < 0.85, labels[copies], guessed[: len(copies)])
        order = np.argsort(-scores)
        truth.append({"boxes": own, "labels": labels, "iscrowd": generator.random(len(own)) < 0.012})
        found.append({"boxes": guesses[order].round(2), "labels": guessed[order], "scores": scores[order].round(5)})
    return truth, found


def _flat(side: Side) -> np.ndarray:
    """COCO's rows: image, x, y, width, height, score or crowd, class."""
    return np.vstack(
        [
            np.column_stack(
                [
                    np.full(len(item["boxes"]), at + 1),
                    item["boxes"][:, :2],
                    (item["boxes"][:, 2:] - item["boxes"][:, :2]).round(2),
                    item.get("scores", item.get("iscrowd")),
                    item["labels"] + 1,
                ]
            )
            for at, item in enumerate(side)
        ]
    )


def write_json(root: Path, truth: Side, found: Side) -> tuple[str, str]:
    def rows(side: Side, last: str, kind: type) -> list[dict[str, Any]]:
        return [
            {"image_id": int(row[0]), "category_id": int(row[6]), "bbox": row[1:5], last: kind(row[5])}
            for row in _flat(side).tolist()
        ]

    data = {
        "images": [{"id": at + 1, "width": 640, "height": 480, "file_name": f"{at}.jpg"} for at in range(len(truth))],
        "categories": [{"id": at + 1, "name": f"class {at}"} for at in range(CLASSES)],
        "annotations": [
            row | {"id": at + 1, "area": row["bbox"][2] * row["bbox"][3]}
            for at, row in enumerate(rows(truth, "iscrowd", int))
        ],
    }
    for name, content in (("gt.json", data), ("dt.json", rows(found, "score", float))):
        (root / name).write_text(json.dumps(content))
    return str(root / "gt.json"), str(root / "dt.json")


def against_peers(
    job: str,
    ours: Callable[[], float],
    peers: dict[str, Callable[[], float]],
    device: torch.device,
    target: float,
    rounds: int = 5,
) -> Row:
    answer = ours()
    for name, peer in peers.items():
        assert abs(peer() - answer) < 1e-6, f"{name} gives {peer()}, and Assay {answer}"
    times = race({"Assay": ours, **peers}, device, rounds, warm=False)
    best = min(peers, key=lambda name: times[name].median)
    return {
        "job": job,
        "Assay, s": times["Assay"],
        "fastest peer": best,
        "its s": times[best],
        "the others, s": ", ".join(f"{name} {times[name]}" for name in peers if name != best),
        "ratio": Ratio.of(times, best, target),
    }


def run(device: torch.device) -> Iterator[Row]:
    def measure(truth: Any, found: Any) -> float:
        return assay.Engine().detections(truth, found, metrics="coco").metrics["ap"]

    commands = {}
    with TemporaryDirectory() as scratch:
        for images in (IMAGES, 10 * IMAGES):
            case, rounds = make_case(images), 3 if images == IMAGES else 1
            files, rows = write_json(Path(scratch), *case), _flat(case[1])
            with contextlib.redirect_stdout(io.StringIO()):
                loaded = {
                    name: partial(average_precision, name, import_module(name).COCO(files[0]), rows) for name in PEERS
                }
            yield against_peers(
                f"COCO AP from arrays, {images:,} images", partial(measure, *case), loaded, device, 2, rounds
            )
            from_files = {name: partial(average_precision, name, *files) for name in PEERS}
            row = against_peers(
                f"COCO AP from JSON, {images:,} images", partial(measure, *files), from_files, device, 1, rounds
            )
            yield row
            line = "detections", *files, "--metrics", "coco"
            commands[images] = cold_start(line, from_files[row["fastest peer"]], device, rounds)
        yield from ({"COCO AP from JSON, images": f"{count:,}", **commands[count]} for count in sorted(commands))

        imports = partial(subprocess.run, [sys.executable, "-c", "import numba, pandas, pyarrow"], check=True)
        yield {"job": "only importing Numba, pandas and Arrow", "seconds": race({"": imports}, device, 3)[""]}
