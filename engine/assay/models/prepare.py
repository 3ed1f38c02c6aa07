"""A model is prepared once: put in evaluation mode, probed, and sped up. What comes back is a plain function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import nn

from assay.core.behaviour import Behaviour, distances
from assay.core.errors import InputError, out_of_memory
from assay.core.pixels import send
from assay.core.preprocessing import Preprocessing
from assay.models import probes, speedups
from assay.models.eval_mode import EvalMode, place
from assay.models.network import Forward, Network
from assay_kernels.normalise import InputFormat, normalise

_MOST_MOVED = 0.01
"""How far a speed-up may move every image's outputs, even in a network that magnifies rounding errors."""
_FAILURES = (RuntimeError, ValueError, TypeError, AssertionError)
"""How models fail on an input of the wrong shape, dtype or device."""


@lru_cache(64)
def _scale_and_shift(
    preprocessing: Preprocessing, device: torch.device, channels: int, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    wanted = preprocessing.channels or len(preprocessing.mean)
    if wanted > 1 and channels not in (1, wanted):
        raise InputError(f"The model takes {wanted} channels, but the images have {channels}.")
    mean, std = (np.broadcast_to(values, max(channels, wanted)) for values in (preprocessing.mean, preprocessing.std))
    scale, shift = 1 / ((255 if dtype == torch.uint8 else 1) * std), -mean / std
    return send(torch.from_numpy(scale).float(), device), send(torch.from_numpy(shift).float(), device)


@dataclass(frozen=True)
class FixedShape:
    """A CUDA graph or compiled code, from normalised input of one shape and dtype to outputs without gradients."""

    shape: torch.Size
    dtype: torch.dtype
    call: Forward

    def fits(self, images: torch.Tensor) -> bool:
        return images.shape == self.shape and images.dtype == self.dtype and not torch.is_grad_enabled()


@dataclass(frozen=True, kw_only=True)
class PreparedModel:
    """A function from pixels to a tensor of scores on the same device, or to a detector's `Detections`.

    Attributes:
        function: The network's own, or a faster replica that gives the same outputs.
        input_dtype: With `input_device`, what `function` takes. Few models need any but float32 and the run's device.
        scope: Is entered around each call.
        full_batches: A faster way to call it, for input of one shape.
        speedups: The names of those that it has, for a result's settings.
    """

    network: Network
    function: Forward
    channels_last: bool = False
    speedups: tuple[str, ...] = ()
    input_dtype: torch.dtype = torch.float32
    input_device: torch.device | None = None
    autocast: torch.dtype | None = None
    scope: Callable[[], AbstractContextManager[Any]] = nullcontext
    full_batches: FixedShape | None = None

    def __call__(self, pixels: torch.Tensor) -> Any:
        wrapper = self.network.wrapper
        return wrapper(self._on_pixels, pixels) if wrapper else self._on_pixels(pixels)

    def _on_pixels(self, pixels: torch.Tensor) -> Any:
        return self.on_normalised(normalise(pixels, self.input_format(pixels)))

    def input_format(self, pixels: torch.Tensor) -> InputFormat:
        scale, shift = _scale_and_shift(self.network.preprocessing, pixels.device, pixels.shape[1], pixels.dtype)
        dtype = self.autocast if self.input_dtype == self.autocast else torch.float32
        return InputFormat(scale, shift, self.channels_last, dtype)

    def on_normalised(self, images: torch.Tensor) -> Any:
        """The one place where a user's model is called."""
        if self.full_batches and self.full_batches.fits(images):
            return self.full_batches.call(images)
        with self.scope(), torch.autocast(images.device.type, self.autocast) if self.autocast else nullcontext():
            outputs = self.function(images.to(self.input_device or images.device, self.input_dtype))
        return outputs if self.network.detector else send(self.network.select(outputs), images.device)

    def faster(self, name: str, **changes: Any) -> "PreparedModel":
        return replace(self, speedups=(*self.speedups, name), **changes)

    def describe(self) -> dict[str, Any]:
        unusual = [str(self.input_dtype).removeprefix("torch.")] * (
            self.input_dtype not in (torch.float32, self.autocast)
        )
        unusual += ["on the CPU"] * (self.input_device is not None)
        return {"speedups": ", ".join(self.speedups) or None, "model_input": ", ".join(unusual) or None}


@dataclass(frozen=True)
class Preparation:
    """A model in float32, and what its probes showed."""

    model: PreparedModel
    seen: probes.Observations

    @property
    def is_random(self) -> bool:
        return self.seen.generators is not None

    def behaviour(self, *, on_samples: bool) -> Behaviour:
        """What tells this model from another with the same weights. Leave out samples that may not be read alike."""
        rounding = 8 * torch.finfo(self.model.input_dtype).eps
        return (self.seen.fixed + self.seen.real if on_samples else self.seen.fixed).widened(rounding)

    def at_precision(self, dtype: torch.dtype, compiled: bool = False, *, exact_biases: bool = False) -> PreparedModel:
        """Under autocast or torch.compile, either of which may change the outputs."""
        model = self.model if dtype == torch.float32 else replace(self.model, autocast=dtype)
        if model.autocast and not self.is_random:
            model = _cast_once(model, self.seen.batch)
        if (
            exact_biases
            and isinstance(cast := model.function, nn.Module)
            and isinstance(own := self.model.function, nn.Module)
        ):
            model = model if cast is own else replace(model, function=speedups.with_exact_biases(cast, own))
        return replace(model, function=torch.compile(model.function)) if compiled else model


@contextmanager
def explaining_failures(pixels: torch.Tensor) -> Iterator[None]:
    """Report a model that fails on the first images it is given as bad input."""
    try:
        yield
    except _FAILURES as error:
        if out_of_memory(error) or isinstance(error, InputError):
            raise
        raise InputError(
            f"The model failed on its first batch, of shape {tuple(pixels.shape)}: {error}\n"
            "If it needs another shape, give --size and --channels (assay.Model(size=..., channels=...))."
        ) from error


def _ways_to_call(model: PreparedModel, device: torch.device) -> Iterator[tuple[PreparedModel, bool | None]]:
    """The model with each kind of input, and whether its weights become float32 for that; None leaves them in place.

    Weights that cannot be converted, as in a frozen graph or behind a plain callable, decide the input instead.
    """
    yield model, True
    for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
        yield replace(model, input_dtype=dtype), False
    if device.type != "cpu":
        yield replace(model, input_device=torch.device("cpu")), None


def _probe_sets(network: Network, samples: Sequence[torch.Tensor]) -> Iterator[Sequence[torch.Tensor]]:
    """Crops of large samples, for a model that may take any size; and then the samples themselves."""
    if not (network.preprocessing.size or (network.detector and network.detector.size)):
        window = network.segmenter.patch if network.segmenter and not network.segmenter.slicing else None
        crops = [probes.cropped(sample, window) for sample in samples]
        if any(crop is not sample for crop, sample in zip(crops, samples, strict=True)):
            yield crops
    yield samples


def _examined(model: PreparedModel, samples: Sequence[torch.Tensor], in_batches: bool, undo: ExitStack) -> Preparation:
    """Probe the model in the first way that it can be called. If there is none, raise the usual way's error."""
    device, usual_error = samples[0].device, None
    for candidate, float32 in _ways_to_call(model, device):
        with ExitStack() as placement:
            if float32 is not None:
                place(model.function, device, placement, float32=float32)
            for images in _probe_sets(model.network, samples):
                try:
                    seen = probes.examine(candidate, images, in_batches=in_batches)
                except _FAILURES as error:
                    if out_of_memory(error) or (isinstance(error, InputError) and images is samples):
                        raise
                    usual_error = usual_error or (error if images is samples else None)
                else:
                    undo.push(placement.pop_all())
                    return Preparation(candidate, seen)
    assert usual_error is not None
    raise usual_error


def _faster_forms(model: PreparedModel, image: torch.Tensor) -> Iterator[Callable[[], PreparedModel]]:
    """Makers of the speed-ups that may suit a module, the best first."""
    module = model.function
    if not isinstance(module, nn.Module) or not speedups.has_convolutions(module):
        return
    turned = model.faster("channels-last", channels_last=True)
    if speedups.can_replicate(module):
        if speedups.can_fold(module):

            def folded() -> nn.Module:
                return speedups.folded(module, lambda replica: replace(model, function=replica)(image))

            yield lambda: turned.faster("batch norms folded", function=speedups.channels_last(folded()))
        yield lambda: replace(turned, function=speedups.channels_last(module))
    yield lambda: turned


def _fastest(model: PreparedModel, seen: probes.Observations) -> PreparedModel:
    """The best form that gives the same outputs. A random model's cannot show that, so it stays as it is."""
    for make in _faster_forms(model, seen.batch[0]) if seen.generators is None else ():
        with suppress(*_FAILURES, AttributeError, LookupError):
            moved = distances(probes.run(faster := make(), *seen.batch), seen.expected.outputs)
            if (2 * moved <= seen.expected.tolerances).all() and moved.min() <= _MOST_MOVED:
                return faster
    return model


def _cast_once(model: PreparedModel, images: Sequence[torch.Tensor]) -> PreparedModel:
    """A model under autocast with its weights, and if possible its input, in that dtype already.

    Autocast makes the same casts, so the outputs have to be the same to the bit. They are not if a layer does more.
    """
    module, dtype = model.function, model.autocast
    if not (dtype and isinstance(module, nn.Module) and speedups.can_replicate(module)):
        return model
    for input_dtype in (dtype, model.input_dtype):
        with suppress(*_FAILURES):
            cast = model.faster(
                "weights cast once", function=speedups.cast_once(module, dtype), input_dtype=input_dtype
            )
            if not distances(probes.run(cast, *images), probes.run(model, *images)).any():
                return cast
    return model


def prepare(
    network: Network,
    samples: Sequence[torch.Tensor],
    undo: ExitStack,
    *,
    in_batches: bool = True,
    set_buffers: Callable[[list[torch.Tensor]], None] | None = None,
) -> Preparation:
    """Make a network ready to run until `undo` closes, which leaves the user's model as it was.

    Args:
        samples: A few images to probe with, each a batch of one on the run's device.
        in_batches: False if the model will only ever get one image at a time.
        set_buffers: May write to a module's buffers, before anything has been made of them.
    """
    function, script = network.function, network.script
    mode, is_module = EvalMode(function, undo), isinstance(function, nn.Module)
    if set_buffers and isinstance(function, nn.Module):
        set_buffers(list(function.buffers()))
    own_scope = script.active if script else nullcontext

    @contextmanager
    def watched_scope() -> Iterator[None]:
        with own_scope(), mode.watching():
            yield

    model = PreparedModel(network=network, function=function, scope=watched_scope)
    with explaining_failures(samples[0]):
        found = _examined(model, samples, in_batches, undo)
    # The probes have shown which modules a module calls. A plain callable may meet others later.
    model = replace(found.model, scope=own_scope) if is_module else found.model
    return replace(found, model=_fastest(model, found.seen))
