"""A set that a user's function makes, a batch at a time.

The calls are numbered, and the global random generators are seeded from that number before each one. So an image does
not depend on which rank makes it, or on whether the run was stopped and carried on.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from assay.core import rng
from assay.core.errors import InputError, out_of_memory
from assay.core.fingerprint import checksum
from assay.core.formatting import count
from assay.core.hashing import digest, key_of
from assay.core.pixels import as_pixels, send, to_dtype, to_float
from assay.core.scripts import names_function, user_function
from assay.data.batch import Batch
from assay.data.decode.images import fit
from assay.generative.backbones import Backbone
from assay.generative.features import FeatureSet, Sums
from assay.generative.images import ExtractedSet, as_jpeg
from assay.models.eval_mode import EvalMode, modules_behind, place, unwrap
from assay.models.network import Digest
from assay.runner.context import Context
from assay.runner.job import Stream
from assay.runner.loading import default_batch_size
from assay.runner.ranks import Ranks
from assay.store.parts import Piece

MOST_SAMPLES = 5_000_000
_PICTURE_SIDE = 160
_TELLING = 8
"""If two calls give this many different images in the same order, that is not chance."""
_CONTRACT = "It is given a number, and returns that many images: lambda count: model(torch.randn(count, 512))."


@dataclass(frozen=True, kw_only=True)
class Generation:
    """How many images a function makes, in all and at a time; see `Engine.fid`."""

    samples: int | None = None
    batch: int = 32

    def check(self) -> None:
        if not (self.samples is None or (isinstance(self.samples, Integral) and 2 <= self.samples <= MOST_SAMPLES)):
            raise InputError(f"samples must be a whole number from 2 to {MOST_SAMPLES:,}, not {self.samples!r}.")
        if not (isinstance(self.batch, Integral) and self.batch > 0):
            raise InputError(f"generator_batch must be a positive whole number, not {self.batch!r}.")


def is_generator(given: Any) -> bool:
    """A Dataset may be callable too."""
    is_data = hasattr(given, "__getitem__") or hasattr(given, "__iter__")
    return names_function(given) or isinstance(given, torch.nn.Module) or (callable(given) and not is_data)


def _shrunk(pixels: torch.Tensor) -> torch.Tensor:
    if (factor := _PICTURE_SIDE / max(pixels.shape[2:])) >= 1:
        return pixels
    size = [max(1, round(side * factor)) for side in pixels.shape[2:]]
    return to_dtype(torch.nn.functional.interpolate(to_float(pixels), size, mode="area"), torch.uint8)


def _signature(pixels: torch.Tensor) -> str:
    """Tells a batch from others; empty if it has too few different images to."""
    sums = pixels.flatten(1).sum(dim=1, dtype=torch.float64).cpu().numpy()
    return digest([sums]) if len(np.unique(sums)) >= _TELLING else ""


class GeneratedSet(ExtractedSet):
    """`side` is ``"a"`` or ``"b"``: two functions that are compared get unrelated random numbers."""

    kind = "function"

    def __init__(self, given: Any, side: str, samples: int, batch: int, backbone: Backbone, context: Context) -> None:
        settings, script = context.settings, None
        if names_function(given):
            with user_function(given) as (function, script):
                given = function
        function = unwrap(given)
        name = getattr(function, "__name__", type(function).__name__).replace("<lambda>", "the generator")
        super().__init__(name, np.arange(samples), np.arange(samples), settings.device)
        self.together, self._reading, self._first_seed = batch, backbone.reading, key_of(f"{settings.seed}/{side}")
        self._function: Callable[[int], Any] = function
        self._scope = script.active if script else nullcontext
        self._mode = EvalMode(function, context.undo)
        place(function, settings.device, context.undo, float32=False)
        self.weights = checksum([list(module.parameters()) for module in modules_behind(function)])
        self._waiting: dict[int, tuple[str, bytes]] = {}
        """For each image whose features are on their way, its call's signature and its picture."""
        self._probe, self._generators = self._tried()
        pixels = math.prod(backbone.network.preprocessing.size or self._probe.shape[2:])
        self.batch_size = int(settings.batch_size or default_batch_size(pixels, settings.device))
        if not self._generators:
            self.notes.append(
                f"The function ({name}) draws from none of the global random generators of torch, NumPy and Python, "
                "so the seed does not decide its images."
            )

    def _tried(self) -> tuple[torch.Tensor, set[str]]:
        """A first call, whose images do not count. It shows which random generators the function draws from."""
        try:
            return rng.watched(partial(self._call, min(2, self.together)), self.device)
        except (TypeError, AttributeError, IndexError) as error:
            raise InputError(f"The function ({self.name}) failed: {error}\n{_CONTRACT}") from error

    def _call(self, number: int) -> torch.Tensor:
        try:
            with self._scope(), self._mode.watching():
                made = self._function(number)
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
            raise InputError(
                f"The function ({self.name}) ran out of memory making {count(number, 'image')}. "
                "Ask for fewer at a time, with --generator-batch (generator_batch=...)."
            ) from error
        try:
            pixels = as_pixels(made, is_data=False)
        except InputError as error:
            hint = " For a range of [-1, 1], return (images.clamp(-1, 1) + 1) / 2." * ("span [-" in str(error))
            raise InputError(f"The images from the function ({self.name}) cannot be used. {error}{hint}") from error
        if pixels.ndim != 4 or len(pixels) != number:
            raise InputError(
                f"The function ({self.name}) was asked for {count(number, 'image')}, and gave the shape "
                f"{tuple(pixels.shape)}. {_CONTRACT}"
            )
        return send(pixels, self.device).clone(memory_format=torch.contiguous_format)  # It may reuse its buffer.

    def _batches(self, indices: np.ndarray) -> Iterator[Batch]:
        size = self.together
        for wanted in np.split(indices, np.flatnonzero(np.diff(indices // size)) + 1) if len(indices) else ():
            call = int(wanted[0]) // size
            with rng.forked(self._generators, self.device) as generators:
                rng.seed(generators, self._first_seed + call)
                pixels = self._call(min(size, len(self) - call * size))
            signature, small = _signature(pixels), _shrunk(pixels).cpu() if self.pictured[wanted].any() else pixels
            for sample in wanted.tolist():
                self._waiting[sample] = signature, as_jpeg(small[sample % size]) if self.pictured[sample] else b""
            batch = Batch(call * size + np.arange(len(pixels)), fit(pixels, self._reading))
            yield batch if len(wanted) == len(batch) else batch.take(wanted % size)

    @contextmanager
    def streams(self, group: Sequence[FeatureSet], indices: np.ndarray) -> Iterator[list[Stream]]:
        yield [self._stream(self._batches(indices))]

    def _labelled(self, records: pa.Table) -> pa.Table:
        signatures, pictures = zip(*map(self._waiting.pop, records["sample"].to_pylist()), strict=True)
        records = records.append_column("signature", pa.array(signatures, pa.string()))
        return super()._labelled(records.append_column("picture", pa.array(pictures, pa.large_binary())))

    def _note_call(self, signature: str, call: int) -> None:
        if signature and self.sums.calls.setdefault(signature, call) != call:
            raise InputError(
                f"The function ({self.name}) gave the same images in two calls, so the set would be smaller than it "
                "seems. Do not seed inside it or keep a torch.Generator of your own: Assay seeds each call."
            )

    def add(self, piece: Piece) -> None:
        super().add(piece)
        for row in piece[0].select(["sample", "signature", "picture"]).to_pylist():
            self._note_call(row["signature"], row["sample"] // self.together)
            if row["picture"]:
                self.sums.pictures[row["sample"]] = row["picture"]

    def merge(self, item: Sums) -> None:
        super().merge(item)
        self.sums.pictures |= item.pictures
        for signature, call in item.calls.items():
            self._note_call(signature, call)

    def digest(self) -> Digest:
        """Only running the function could tell what it makes."""
        return lambda: None

    def describe(self) -> dict[str, Any]:
        """What is known of its images beforehand."""
        return {"samples": len(self), "batch": self.together, "weights": self.weights}

    def check_same(self, ranks: Ranks) -> None:
        ranks.agree({"generator": self.describe()})

    def probe_samples(self) -> list[torch.Tensor]:
        return list(fit(self._probe, self._reading).split(1))

    def may_show(self) -> bool:
        return True

    def pictures(self, samples: np.ndarray) -> dict[int, bytes | None]:
        return {sample: self.sums.pictures.get(sample) for sample in samples.tolist()}
