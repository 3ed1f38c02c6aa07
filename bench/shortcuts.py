"""Whole jobs with and without each hand-written shortcut. One stays only while the job is 20% slower without it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import torch
from pydicom import pixels

import assay
from bench import networks
from bench.detections import make_case, write_json
from bench.inputs import image_folder
from bench.timing import Ratio, Row, race

_PYDICOM_ALONE = {
    "assay.data.scans.dicom._get": lambda item, keyword: item.get(keyword),
    "assay.data.scans.dicom._unpacked": lambda dataset, *_: pixels.pixel_array(dataset),
    "assay.data.scans.dicom._rescaled": lambda stored, item: pixels.apply_modality_lut(stored, item).astype(np.float32),
}
_JSON_PARSER_ALONE = {"assay.data.annotations.coco.read_numeric_results": lambda *given: None}


def _row(
    shortcut: str, data: str, job: Callable[[], assay.Result], patches: dict[str, Any], device: torch.device
) -> Row:
    def without() -> assay.Result:
        with ExitStack() as stack:
            for name, replacement in patches.items():
                stack.enter_context(mock.patch(name, replacement))
            return job()

    assert job().metrics == without().metrics
    times = race({"Assay": job, "without": without}, device, 7, warm=False)
    ratio = Ratio.of(times, "without", 1.2)
    return {
        "shortcut": shortcut,
        "job": data,
        "with it, s": times["Assay"],
        "without, s": times["without"],
        "ratio": ratio,
    }


def run(device: torch.device) -> Iterator[Row]:
    engine = assay.Engine(device, progress=False)
    with TemporaryDirectory() as scratch:
        job = partial(engine.detections, *write_json(Path(scratch), *make_case(5000)), metrics="coco")
        yield _row("COCO results read as a table", "COCO AP of 5,000 images", job, _JSON_PARSER_ALONE, device)
    for count, side in ((1000, 512), (3000, 128)):
        with TemporaryDirectory() as scratch:
            data = assay.Data(image_folder(Path(scratch), count, side, side, "dcm", "L"), window="lung")
            job = partial(engine.evaluate, assay.Model(networks.grey(), size=min(side, 224), mean=0, std=1), data)
            yield _row(
                "usual DICOM values taken as they lie", f"{count:,} slices, {side} px", job, _PYDICOM_ALONE, device
            )
