"""The DALI loader: one pipeline that decodes, resizes and crops, on the GPU or in DALI's CPU mode."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from assay.core.errors import import_extra
from assay.data.decode.jpeg_png import EncodedImage
from assay.data.decode.options import ReadOptions
from assay.data.headers import MAX_PIXELS

_FILTERS = {"nearest": "NN", "bilinear": "LINEAR", "bicubic": "CUBIC", "lanczos": "LANCZOS3"}


@dataclass(frozen=True)
class _Job:
    """One file for the pipeline. Sizes are computed here, since DALI rounds them differently from torchvision."""

    encoded: np.ndarray
    resized: np.ndarray
    corner: np.ndarray
    size: np.ndarray
    grey: bool


class DaliDecoder:
    """Decodes ordinary JPEG and PNG files, and leaves out those that it fails on."""

    def __init__(self, reading: ReadOptions, batch_size: int) -> None:
        self._reading, self._batch_size = reading, batch_size
        self._pipeline = self._build()

    def _build(self) -> Any:
        dali = import_extra("nvidia.dali", "cuda")
        device, preprocessing = self._reading.device, self._reading.preprocessing
        on_gpu = device.type == "cuda"
        pipeline = dali.Pipeline(
            self._batch_size, self._reading.threads, device.index if on_gpu else None, prefetch_queue_depth=1
        )
        with pipeline:
            encoded, resized, corner, size = (
                dali.fn.external_source(name=name) for name in ("encoded", "resized", "corner", "size")
            )
            images = dali.fn.decoders.image(
                encoded,
                device="mixed" if on_gpu else "cpu",
                output_type=dali.types.GRAY if preprocessing.channels == 1 else dali.types.RGB,
                adjust_orientation=False,
                jpeg_fancy_upsampling=True,
            )
            if preprocessing.size:
                interpolation = getattr(dali.types, f"INTERP_{_FILTERS[preprocessing.interpolation]}")
                images = dali.fn.resize(images, size=resized, interp_type=interpolation, antialias=True)
                images = dali.fn.slice(images, start=corner, shape=size, axes=(0, 1))
            pipeline.set_outputs(dali.fn.transpose(images, perm=(2, 0, 1)))
        pipeline.build()
        return pipeline

    def _job(self, image: EncodedImage) -> _Job | None:
        resized, corner, size = self._reading.preprocessing.geometry(image.height, image.width)
        geometry = np.array(resized, np.float32), np.array(corner, np.int32), np.array(size, np.int32)
        job = _Job(np.frombuffer(image.encoded, np.uint8), *geometry, grey=image.grey)
        return job if resized[0] * resized[1] <= MAX_PIXELS else None

    def _run(self, jobs: Sequence[_Job]) -> Any:
        names = ("encoded", "resized", "corner", "size") if self._reading.preprocessing.size else ("encoded",)
        for name in names:
            self._pipeline.feed_input(name, [getattr(job, name) for job in jobs])
        return self._pipeline.run()[0]

    def decode(self, files: Sequence[EncodedImage | None]) -> Iterator[tuple[list[int], torch.Tensor]]:
        """Yield rows of `files` with their (n, channels, height, width) pixels, on the reading's device."""
        jobs = {row: job for row, image in enumerate(files) if image and (job := self._job(image))}
        yield from self._decode(jobs)

    def _decode(self, jobs: dict[int, _Job]) -> Iterator[tuple[list[int], torch.Tensor]]:
        if not jobs:
            return
        try:
            images = self._run(list(jobs.values()))
        except RuntimeError:
            # One bad file fails its whole batch, without a name. Halving finds it, and leaves the rest with DALI.
            self._pipeline = self._build()
            rows = list(jobs)
            for half in (rows[::2], rows[1::2]) if len(rows) > 1 else ():
                yield from self._decode({row: jobs[row] for row in half})
            return
        # DALI reuses its buffers, so every piece is a copy.
        if images.is_dense_tensor() and len({job.grey for job in jobs.values()}) == 1:
            pieces = [(list(jobs), torch.from_dlpack(images.as_tensor()))]
        else:
            pieces = [([row], torch.from_dlpack(images[at]).unsqueeze(0)) for at, row in enumerate(jobs)]
        copies = [(rows, (pixels[:, :1] if jobs[rows[0]].grey else pixels).clone()) for rows, pixels in pieces]
        if self._reading.device.type == "cuda":  # Only the loader's thread waits, for the copies to have been made.
            torch.cuda.current_stream().synchronize()
        yield from copies
