"""A model ready to be run, whatever it was made from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from assay.core.errors import InputError
from assay.core.fingerprint import fingerprint
from assay.core.pixels import send
from assay.core.preprocessing import Preprocessing, Size, sides_text
from assay.models.detectors import Detector
from assay.models.eval_mode import eval_mode
from assay.models.folding import fold_batch_norms
from assay.models.segmenters import OVERLAP, segment
from assay_kernels.normalise import InputFormat, normalise

Forward = Callable[[torch.Tensor], Any]
Prepare = Callable[[torch.Tensor, InputFormat], torch.Tensor]
"""Normalises pixels, and may perturb them in the same pass."""


@dataclass(frozen=True, kw_only=True)
class Network:
    """A callable on normalised images, and what is known about it.

    Attributes:
        task: None until the model or the data shows it.
        detector: For a detector, its resize and the reading of its outputs.
        patch: For a segmenter, its sliding window: one side, or each.
        classes: For each output, its name and then its other names.
        outputs: What the user said that the outputs are, if anything.
        digest: A hash of the model, where `function` is not a module that can be hashed.
    """

    name: str
    function: Forward
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    task: str | None = None
    detector: Detector | None = None
    patch: Size | None = None
    outputs: str | None = None
    classes: Sequence[Sequence[str]] | None = None
    digest: str | None = None
    notes: Sequence[str] = ()

    def describe(self) -> dict[str, Any]:
        """What is done to an image."""
        windows = {"sliding window": f"{sides_text(self.patch)}, overlap {OVERLAP}"} if self.patch else {}
        return self.preprocessing.describe() | (self.detector.describe() if self.detector else windows)

    def content_digest(self) -> str | None:
        return fingerprint(self.function) if isinstance(self.function, torch.nn.Module) else self.digest

    def parameter_digest(self) -> str | None:
        """A hash of what training keeps the same on every rank."""
        return fingerprint([*self.function.parameters()]) if isinstance(self.function, torch.nn.Module) else self.digest

    def buffers(self) -> list[torch.Tensor]:
        """While it is `running`, these are copies."""
        return [*self.function.buffers()] if isinstance(self.function, torch.nn.Module) else []

    @contextmanager
    def running(self, device: torch.device, dtype: torch.dtype, compiled: bool = False) -> Iterator[Forward]:
        """Yield a function from pixels to the model's outputs. On leaving, the model is as it was."""
        with eval_mode(self.function, device) as set_layout, ExitStack() as folded:
            forward = Normalising(self, device, dtype, set_layout, folded, compiled)
            if self.task == "segmentation":
                yield partial(segment, forward, self.patch)
            else:
                yield partial(self.detector, forward) if self.detector else forward


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


def _scale_and_shift(
    preprocessing: Preprocessing, device: torch.device, channels: int, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    wanted = preprocessing.channels or len(preprocessing.mean)
    if wanted > 1 and channels not in (1, wanted):
        raise InputError(f"The model takes {wanted} channels, but the images have {channels}.")
    mean, std = (np.broadcast_to(values, max(channels, wanted)) for values in (preprocessing.mean, preprocessing.std))
    scale, shift = 1 / ((255 if dtype == torch.uint8 else 1) * std), -mean / std
    return send(torch.from_numpy(scale).float(), device), send(torch.from_numpy(shift).float(), device)


class Normalising:
    """Normalises pixels and calls the model: channels-last, which is faster, unless the model cannot take that."""

    def __init__(
        self,
        network: Network,
        device: torch.device,
        dtype: torch.dtype,
        set_layout: Callable[[bool], None],
        folded: ExitStack,
        compiled: bool,
    ) -> None:
        self._network, self._dtype, self._set_layout, self._folded = network, dtype, set_layout, folded
        self._function, self._to_compile = network.function, compiled
        self._scale_and_shift = cache(partial(_scale_and_shift, network.preprocessing, device))
        self._channels_last, self._has_run = True, False
        set_layout(True)

    def __call__(self, pixels: torch.Tensor, prepare: Prepare = normalise) -> Any:
        images = prepare(
            pixels, InputFormat(*self._scale_and_shift(pixels.shape[1], pixels.dtype), self._channels_last)
        )
        function = self._function
        try:
            if not self._has_run and isinstance(function, torch.nn.Module):
                self._folded.close()
                fold_batch_norms(function, lambda: function(images[:1].clone()), self._folded)
            with nullcontext() if self._dtype == torch.float32 else torch.autocast(pixels.device.type, self._dtype):
                outputs = function(images)
        except (RuntimeError, ValueError, TypeError, AssertionError) as error:
            if out_of_memory(error) or isinstance(error, InputError):
                raise
            if self._channels_last and (not self._has_run or "view size is not compatible" in str(error)):
                self._channels_last = False
                self._set_layout(False)
                return self(pixels, prepare)
            if self._has_run:
                raise
            raise InputError(
                f"The model failed on its first batch, of shape {tuple(images.shape)}: {error}\n"
                "If it needs another shape, give --size and --channels (assay.Model(size=..., channels=...))."
            ) from error
        self._has_run = True
        if self._to_compile:  # Only now, so that a wrong input has given a plain error and the layers are final.
            self._function, self._to_compile = torch.compile(function), False
            return self(pixels, prepare)
        return outputs
