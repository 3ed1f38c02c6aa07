"""The DALI loader: one pipeline that decodes, resizes and crops, on the GPU or in DALI's CPU mode."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from assay.core.errors import InputError, import_extra
from assay.core.pixels import send
from assay.core.preprocessing import Preprocessing
from assay.data.decode.jpeg_png import EncodedImage
from assay.data.headers import MAX_PIXELS

_FILTERS = {"nearest": "NN", "bilinear": "LINEAR", "bicubic": "CUBIC", "lanczos": "LANCZOS3"}
_MOST_REFUSED, _MOST_REFUSED_SHARE = 4, 0.01
"""DALI may refuse the odd file that is sound. Once it has refused this many, and this share, it is broken."""

Piece = tuple[np.ndarray, torch.Tensor]
"""Samples' indices, and their (n, channels, height, width) pixels."""


class File(NamedTuple):
    """`geometry` is the size to resize to, the crop's corner and its size. DALI would round them unlike torchvision."""

    sample: int
    image: EncodedImage
    encoded: np.ndarray
    geometry: np.ndarray


@lru_cache(2**12)
def _geometry(preprocessing: Preprocessing, height: int, width: int) -> np.ndarray | None:
    resized, corner, size = preprocessing.geometry(height, width)
    return np.array([*resized, *corner, *size], np.int32) if resized[0] * resized[1] <= MAX_PIXELS else None


def as_file(sample: int, image: EncodedImage | None, preprocessing: Preprocessing) -> File | None:
    """None for what DALI is not given."""
    if image is None or (geometry := _geometry(preprocessing, image.height, image.width)) is None:
        return None
    return File(sample, image, np.frombuffer(image.encoded, np.uint8), geometry)


class Design(NamedTuple):
    """All that a pipeline depends on. `interpolation` is None where pictures keep their size."""

    device: torch.device
    threads: int
    batch_size: int
    grey: bool
    interpolation: str | None


def _build(design: Design) -> Any:
    dali, on_gpu = import_extra("nvidia.dali", "cuda"), design.device.type == "cuda"
    pipeline = dali.Pipeline(
        design.batch_size,
        design.threads,
        design.device.index if on_gpu else None,
        prefetch_queue_depth=1,
        exec_dynamic=True,
    )
    with pipeline:
        images = dali.fn.decoders.image(
            dali.fn.external_source(name="encoded", no_copy=True),
            device="mixed" if on_gpu else "cpu",
            output_type=dali.types.GRAY if design.grey else dali.types.RGB,
            adjust_orientation=False,
            jpeg_fancy_upsampling=True,
        )
        if design.interpolation:
            geometry = dali.fn.external_source(name="geometry")
            size = dali.fn.cast(geometry[:2], dtype=dali.types.FLOAT)
            interpolation = getattr(dali.types, f"INTERP_{_FILTERS[design.interpolation]}")
            images = dali.fn.resize(images, size=size, interp_type=interpolation, antialias=True)
            images = dali.fn.slice(images, start=geometry[2:4], shape=geometry[4:], axes=(0, 1))
        pipeline.set_outputs(dali.fn.transpose(images, perm=(2, 0, 1)))
    pipeline.build()
    return pipeline


def _broken(error: Exception) -> InputError:
    cause = " ".join(str(error).split())[:600]
    return InputError(
        f"DALI does not work here: {cause}\nMend its installation, or use --loader pillow (loader='pillow')."
    )


@dataclass(eq=False)
class Order:
    """Files that the pipeline has been given. It reads their bytes in place, until there are `pieces`."""

    files: Sequence[File]
    pieces: list[Piece] | None = None


class DaliDecoder:
    """Decodes ordinary JPEG and PNG files, and leaves out those that it fails on. Several threads may share it."""

    def __init__(self, design: Design) -> None:
        self.design, self._lock = design, threading.Lock()
        self._pipeline: Any = None  # Before the orders, so that it has stopped when their bytes are freed.
        self._orders = deque[Order]()
        self._given = self._refused = 0

    def submit(self, files: Sequence[File]) -> Order:
        """Start on some files, without waiting for them or for earlier ones."""
        if not files:
            return Order(files, [])
        with self._in_step():
            self._given += len(files)
            self._orders.append(order := Order(files))
            self._feed(files)
        return order

    def collect(self, order: Order) -> list[Piece]:
        """Wait for an order's pixels, which are on the pipeline's device."""
        with self._in_step():
            while order.pieces is None:
                try:
                    self._orders[0].pieces = self._outputs(self._orders[0].files)
                    self._orders.popleft()
                except RuntimeError:
                    self._pipeline = None
                    self._start_again()
        return order.pieces

    @contextmanager
    def _in_step(self) -> Iterator[None]:
        """Hold the pipeline, with its outputs in the sequence of the orders. After an interruption they may not be."""
        with self._lock:
            try:
                if self._pipeline is None:
                    self._start_again()
                yield
            except BaseException:
                self._pipeline = None
                raise

    def _start_again(self) -> None:
        """Carry out, one at a time, the orders of a pipeline that has been given up."""
        while self._orders:
            self._orders[0].pieces = list(self._by_halves(self._orders[0].files))
            self._orders.popleft()

    def _feed(self, files: Sequence[File]) -> None:
        try:
            self._pipeline = self._pipeline or _build(self.design)
        except RuntimeError as error:
            raise _broken(error) from error
        self._pipeline.feed_input("encoded", [file.encoded for file in files])
        if self.design.interpolation:
            self._pipeline.feed_input("geometry", np.array([file.geometry for file in files]))
        self._pipeline.schedule_run()

    def _by_halves(self, files: Sequence[File]) -> Iterator[Piece]:
        """One bad file fails its whole batch, without a name. Halving finds it, and leaves the rest with DALI."""
        self._feed(files)
        try:
            yield from self._outputs(files)
        except RuntimeError as error:
            self._pipeline = None
            if len(files) > 1:
                yield from self._by_halves(files[::2])
                yield from self._by_halves(files[1::2])
            elif files[0].image.decode() is not None:
                self._refused += 1
                if self._refused >= max(min(_MOST_REFUSED, self._given), _MOST_REFUSED_SHARE * self._given):
                    raise _broken(error) from error

    def _outputs(self, files: Sequence[File]) -> list[Piece]:
        (images,) = self._pipeline.share_outputs()
        self._pipeline.release_outputs()
        samples, grey = np.array([file.sample for file in files]), np.array([file.image.grey for file in files])
        if not images.is_dense_tensor():
            whole = (torch.from_dlpack(images[row]).unsqueeze(0) for row in range(len(files)))
            pieces = [(samples[row : row + 1], own[:, :1] if grey[row] else own) for row, own in enumerate(whole)]
        elif (pixels := torch.from_dlpack(images.as_tensor())).shape[1] == 1 or not grey.any():
            pieces = [(samples, pixels)]
        else:
            kinds = (np.flatnonzero(~grey), pixels), (np.flatnonzero(grey), pixels[:, :1])
            pieces = [
                (samples[rows], own[send(torch.from_numpy(rows), own.device)]) for rows, own in kinds if len(rows)
            ]
        if self.design.device.type == "cuda":
            # In torch's own memory, the pixels can be handed to another stream. Only the loader's stream is waited for.
            pieces = [(own, pixels.clone()) for own, pixels in pieces]
            torch.cuda.current_stream().synchronize()
        return pieces


_IN_USE = weakref.WeakValueDictionary[Design, DaliDecoder]()


def decoder_for(preprocessing: Preprocessing, device: torch.device, threads: int, batch_size: int) -> DaliDecoder:
    """The loaders of a run share one, for as long as any of them is kept."""
    interpolation = preprocessing.interpolation if preprocessing.size else None
    design = Design(device, threads, batch_size, preprocessing.channels == 1, interpolation)
    return _IN_USE.setdefault(design, DaliDecoder(design))
