"""Seeded cases for detection, and the matcher as METHODS defines it, in plain loops."""

import contextlib
import io

import numpy as np

from assay.metrics.average_precision import TWELVE


def random_case(seed, images=6, classes=3, step=None):
    """Dicts for each image. Coarse coordinates and scores make ties; some images are empty and some truths crowds."""
    generator, truth, found = np.random.default_rng(seed), [], []
    step = step or generator.choice([0.1, 8.0, 16.0])

    def boxes(count):
        corner = generator.integers(0, 100 / step, (count, 2)) * step
        return np.hstack([corner, corner + generator.integers(0, 130 / step, (count, 2)) * step])

    for _ in range(images):
        own = boxes(generator.choice([0, 1, 4, 9]))
        labels = generator.integers(classes, size=len(own))
        truth.append({"boxes": own, "labels": labels, "iscrowd": generator.random(len(own)) < 0.15})
        copies = generator.integers(len(own), size=generator.choice([0, 3, 16])) if len(own) else np.empty(0, int)
        near = own[copies] + generator.integers(0, 1 + 16 / step, (len(copies), 2)).repeat(2, axis=1) * step * [
            -1,
            0,
            0,
            1,
        ]
        all_boxes = np.vstack([near, boxes(generator.choice([0, 5]))])
        guessed = generator.integers(classes, size=len(all_boxes))
        guessed[: len(copies)] = np.where(generator.random(len(copies)) < 0.8, labels[copies], guessed[: len(copies)])
        found.append({"boxes": all_boxes, "labels": guessed, "scores": generator.integers(1, 11, len(all_boxes)) / 10})
    return truth, found


def as_coco(truth, found, classes=3):
    def rows(side):
        for image, item in enumerate(side):
            for at, (x1, y1, x2, y2) in enumerate(np.asarray(item["boxes"]).tolist()):
                row = {
                    "image_id": 3 * image + 1,
                    "category_id": 2 * int(item["labels"][at]) + 1,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                }
                yield row | (
                    {"score": float(item["scores"][at])}
                    if "scores" in item
                    else {"iscrowd": int(item.get("iscrowd", [0] * 999)[at]), "area": (x2 - x1) * (y2 - y1)}
                )

    data = {
        "images": [{"id": 3 * image + 1} for image in range(len(truth))][::-1],
        "annotations": [row | {"id": at + 1} for at, row in enumerate(rows(truth))],
        "categories": [{"id": 2 * label + 1, "name": f"class {label}"} for label in range(classes)],
    }
    return data, list(rows(found))


def pycocotools_twelve(truth, detections):
    """From COCO's structures or files; None where it gives -1."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        known = COCO(truth) if isinstance(truth, str) else COCO()
        if not isinstance(truth, str):
            known.dataset = truth
            known.createIndex()
        evaluation = COCOeval(known, known.loadRes(detections), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return {name: None if value == -1 else value for name, value in zip(TWELVE, evaluation.stats, strict=True)}


def _area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def _shared(a, b):
    return max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))


def plain_match(truth, found, low=0.3, high=0.5, least=0.25):
    """One image: its (truth, prediction) pairs, its misses and its false alarms."""
    boxes, crowd, guesses, scores = truth["boxes"], truth["iscrowd"], found["boxes"], found["scores"]
    truths, free = (
        {t for t in range(len(boxes)) if not crowd[t]},
        {p for p in range(len(guesses)) if scores[p] >= least},
    )
    pairs = []
    for second in (False, True):
        ranked = []
        for t in truths:
            for p in free:
                if shared := _shared(boxes[t], guesses[p]):
                    iou = shared / (_area(boxes[t]) + _area(guesses[p]) - shared)
                    if low <= iou <= high if second else iou > high:
                        ranked.append(
                            (
                                -(shared / min(_area(boxes[t]), _area(guesses[p])) if second else iou),
                                -iou,
                                -scores[p],
                                t,
                                p,
                            )
                        )
        for *_, t, p in sorted(ranked):
            if t in truths and p in free:
                pairs.append((t, p))
                truths, free = truths - {t}, free - {p}
    excused = {p for p in free for box in boxes[crowd] if 0 < _shared(box, guesses[p]) >= _area(guesses[p]) / 2}
    return sorted(pairs), sorted(truths), sorted(free - excused)
