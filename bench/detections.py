"""Detector scoring at the size of COCO's val2017, beside the fastest evaluators and a per-image NumPy loop."""

import contextlib
import io
import itertools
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
from assay.core.boxes import Boxes
from assay.data.annotations.arrays import gather
from assay.data.annotations.base import Hints
from assay.metrics.detection import Comparison, Rules
from bench.memory import peak_megabytes
from bench.peers.coco import average_precision
from bench.timing import Ratio, Row, cold_start, command, race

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


def _with_masks(results: str) -> str:
    """A copy of a results file, as an instance segmenter would write it."""
    mask = {"segmentation": {"size": [480, 640], "counts": "a:b\\c[" * 12}}
    (copy := Path(results).with_name("masks.json")).write_text(
        json.dumps([row | mask for row in json.loads(Path(results).read_text())])
    )
    return str(copy)


def _write_text(folder: Path, side: Side) -> Path:
    folder.mkdir()
    for at, item in enumerate(side):
        shares = item["boxes"] / SIZE
        columns = [item["labels"], (shares[:, :2] + shares[:, 2:]) / 2, shares[:, 2:] - shares[:, :2]]
        np.savetxt(
            folder / f"{at}.txt", np.column_stack([*columns, item["scores"]] if "scores" in item else columns), "%g"
        )
    return folder


def _numpy_loop(truth: Side, found: Side) -> int:
    """The same matcher, one image at a time; returns the number of pairs."""
    matched = 0
    for wanted, got in zip(truth, found, strict=True):
        a, b = wanted["boxes"][~wanted["iscrowd"], None], got["boxes"][None, got["scores"] >= 0.25]
        shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)
        areas = [(boxes[..., 2:] - boxes[..., :2]).prod(2) for boxes in (a, b)]
        iou, taken = shared / (areas[0] + areas[1] - shared), (set(), set())
        for allowed, merit in ((iou > 0.5, iou), ((iou >= 0.3) & (iou <= 0.5), shared / np.minimum(*areas))):
            rows, columns = allowed.nonzero()
            order = np.lexsort((-iou[allowed], -merit[allowed]))
            for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
                if row not in taken[0] and column not in taken[1]:
                    taken[0].add(row), taken[1].add(column)
        matched += len(taken[0])
    return matched


def _matched(truth: Boxes, found: Boxes) -> int:
    return np.count_nonzero(Comparison(truth, found, CLASSES, Rules()).partners >= 0)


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
    def measure(truth: Any, found: Any, metrics: str | None = "coco", name: str = "ap") -> float:
        return assay.Engine().detections(truth, found, metrics=metrics).metrics[name]

    commands = {}
    with TemporaryDirectory() as scratch:
        for images in (IMAGES // 10, 10 * IMAGES, IMAGES):
            case = make_case(images)
            files, rows = write_json(Path(scratch), *case), _flat(case[1])
            with contextlib.redirect_stdout(io.StringIO()):
                loaded = {
                    name: partial(average_precision, name, import_module(name).COCO(files[0]), rows) for name in PEERS
                }
            yield against_peers(f"COCO AP from arrays, {images:,} images", partial(measure, *case), loaded, device, 2)
            from_files = {name: partial(average_precision, name, *files) for name in PEERS}
            row = against_peers(
                f"COCO AP from JSON, {images:,} images", partial(measure, *files), from_files, device, 1
            )
            yield row
            line = "detections", *files, "--metrics", "coco"
            commands[images] = cold_start(line, from_files[row["fastest peer"]], device, 3)
        masked = _with_masks(files[1])
        from_files = {name: partial(average_precision, name, files[0], masked) for name in PEERS}
        yield against_peers(
            "the same, with masks in the file", partial(measure, files[0], masked), from_files, device, 1
        )
        loop = {"NumPy loop": partial(_numpy_loop, *case)}
        flat = (
            gather(side, Hints(role=role), role)[0] for side, role in zip(case, ("truth", "prediction"), strict=True)
        )
        yield against_peers("matching alone", partial(_matched, *flat), loop, device, 20)
        yield against_peers(
            "matching through the Engine, with its tables",
            partial(measure, *case, "matching", "matched"),
            loop,
            device,
            1,
        )

        yield from ({"COCO AP from JSON, images": f"{count:,}", **commands[count]} for count in sorted(commands))

        imports = partial(subprocess.run, [sys.executable, "-c", "import numba, pandas, pyarrow"], check=True)
        yield {"job": "only importing Numba, pandas and Arrow", "seconds": race({"": imports}, device, 3)[""]}
        folders = _write_text(Path(scratch) / "truth", case[0]), _write_text(Path(scratch) / "found", case[1])
        whole = partial(command, "detections", *folders, "--image-size", "480x640", "--json")
        assert abs(json.loads(whole())["ap50"] - measure(*case, name="ap50")) < 0.01
        large, fresh = make_case(10 * IMAGES), (Path(scratch) / f"run-{at}" for at in itertools.count())
        jobs = {
            "every metric from 5,000 pairs of txt files, whole command": whole,
            "the same, writing the run folder and report": lambda: whole("--out", next(fresh)),
            "every metric from arrays, 5,000 images": partial(measure, *case, None),
            "the same, 50,000 images": partial(measure, *large, None),
        }
        for job, timing in race(jobs, device, 3).items():
            yield {"job": job, "seconds": timing}

        dense = [
            _write_text(Path(scratch) / f"dense-{at}", side) for at, side in enumerate(make_case(1, 20_000, 20_000))
        ]
        arguments = "detections", *dense, "--max-detections", 20_000, "--confidence", "last"
        seconds = race({"dense": partial(command, *arguments)}, device, 1, warm=False)["dense"].median
        peak = peak_megabytes("-m", "assay", *arguments)
        yield {
            "job": "20,000 truths and 20,000 predictions in one image, whole command",
            "seconds": f"{seconds:.1f}",
            "peak MB": f"{peak:.0f}",
        }
