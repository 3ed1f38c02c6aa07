"""Runs a model on a few images, to learn whether it is random and whether its outputs depend on the rest of a batch."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import gcd
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from assay.core import rng
from assay.core.behaviour import TOLERANCE, Behaviour, distances
from assay.core.errors import InputError, out_of_memory
from assay.core.pixels import to_float
from assay.core.preprocessing import Preprocessing, region
from assay.models.detectors import Detections
from assay.models.network import Forward

Summary = list[np.ndarray]
"""For each image, a few rows of numbers that change whenever its outputs do."""

_COLUMNS, _MOST_BOXES = 32, 100
_MOST_VALUES = 2**18
"""Of a larger output, such as a segmenter's, about this many evenly spaced values stand for the whole."""
_NUDGE, _MARGIN, _LEAST_TOLERANCE = 1e-6, 10, 2 * TOLERANCE
"""A relative change of `_NUDGE` to an image imitates other hardware. Outputs may move by `_MARGIN` times its effect."""
_REPEATS = 8
"""Calls from which to judge how far a random model's outputs vary."""
_MOST_ROUNDING = 0.05
"""How far a batch's size may move the outputs by rounding alone, as it does in half precision."""
_CROP_SIDES = {4: 256, 5: 64}
"""By a batch's number of axes, the side of the crop that stands in for a large sample."""
_GRADIENT_TOLERANCE = 0.1
"""Rounding can switch a ReLU, so gradients differ far more between devices than outputs do."""


def fixed_image(shape: Sequence[int], number: int) -> torch.Tensor:
    """(1, *shape) floats that are the same on every machine: coloured blocks under noise, from black to white."""
    generator = np.random.RandomState(number)  # NumPy promises that this one's numbers never change.
    coarse = torch.from_numpy(generator.random_sample((1, shape[0], *[4] * (len(shape) - 1)))).float()
    noise = torch.from_numpy(generator.randint(-127, 128, (1, *shape), dtype=np.int8)) / (128 if number % 2 else 1024)
    return (1.4 * functional.interpolate(coarse, tuple(shape[1:])) - 0.2 + noise).clamp_(0, 1)


def cropped(pixels: torch.Tensor, sides: Sequence[int] | None = None) -> torch.Tensor:
    """The middle of a sample, if that is much quicker to run than the whole."""
    shape = pixels.shape[2:]
    size = list(map(min, shape, itertools.cycle(sides or [_CROP_SIDES[pixels.ndim]])))
    middle = pixels[region(((whole - side) // 2 for whole, side in zip(shape, size, strict=True)), size)]
    return middle.contiguous() if 2 * middle.numel() < pixels.numel() else pixels


def _sketch(values: np.ndarray) -> np.ndarray:
    """One row of random projections, between which distances are about what they are between the values.

    Large values are compressed first, so that logits masked with -1e9 do not hide all the others.
    """
    compressed = np.arcsinh(np.nan_to_num(values, nan=-7, posinf=1e9, neginf=-1e9))
    rows = np.pad(compressed, (0, -len(values) % _COLUMNS)).reshape(-1, _COLUMNS)
    return np.einsum("r,rc->c", np.random.RandomState(0).standard_normal(len(rows)), rows)[None]


def summarise(outputs: torch.Tensor | Detections, count: int) -> Summary:
    if isinstance(outputs, Detections):
        columns = [outputs.boxes, outputs.scores[..., None], outputs.labels[..., None] / 100]
        tables = torch.cat(columns, dim=2).detach().nan_to_num(-7, 7, -7).cpu().numpy()
        boxes = (table[real] for table, real in zip(tables, outputs.real.cpu().numpy(), strict=True))
        return [rows[np.argsort(-rows[:, 4], kind="stable")[:_MOST_BOXES]] for rows in boxes]
    if (count > 1 and outputs.shape[:1] != (count,)) or not outputs.numel():
        raise InputError(f"For {count} images the model returned the shape {tuple(outputs.shape)}, not ({count}, ...).")
    values = outputs.detach().reshape(count, -1)
    stride = next(own for own in itertools.count(1 + values.shape[1] // _MOST_VALUES) if gcd(own, values.shape[1]) == 1)
    return [_sketch(row) for row in values[:, ::stride].cpu().double().numpy()]


def run(model: Forward, *images: torch.Tensor) -> Summary:
    """Call the model on these images as one batch."""
    return summarise(model(torch.cat(images)), len(images))


def _attempt(model: Forward, *images: torch.Tensor) -> Summary | None:
    """None if the model fails, as one may on an image with nothing in it to find, or on a batch of one."""
    try:
        return run(model, *images)
    except Exception as error:
        if out_of_memory(error):
            raise
        return None


def observe(call: Callable[[], Summary], device: torch.device) -> tuple[Behaviour, set[str] | None]:
    """What `call` gives; and if that varies, the global generators that it draws from, or else None."""
    first, generators = rng.watched(call, device)
    spread = distances(first, call()).max()
    if spread > TOLERANCE or generators:  # A model that flips a coin may well give the same answer twice.
        spread = max(spread, *(distances(first, call()).max() for _ in range(_REPEATS)))
    if spread <= TOLERANCE:
        return Behaviour(first, [_LEAST_TOLERANCE] * len(first)), None
    return Behaviour(first, [3 * float(spread)] * len(first)), generators


def _behaviour(model: Forward, images: Sequence[torch.Tensor], outputs: Summary | None) -> Behaviour:
    """`outputs` with the tolerance that each needs on other hardware. None, from a failed call, gives an empty one.

    Some networks magnify rounding errors ten thousand times, above all on images unlike those they were trained on.
    So the images are run again, in another order and changed in their last bits, to see how far the outputs move.
    """
    if outputs is None:
        return Behaviour([], [])
    nudged = [image * (1 - _NUDGE * fixed_image(image.shape[1:], 3).to(image.device)) for image in images[::-1]]
    moved = distances(outputs, (_attempt(model, *nudged) or outputs[::-1])[::-1])
    return Behaviour(outputs, [_LEAST_TOLERANCE] * len(outputs)).widened(_MARGIN * moved)


def _check_independent(model: Forward, sample: torch.Tensor, other: torch.Tensor, noise: float) -> None:
    """Refuse a model whose outputs for a sample depend on the batch by more than its own `noise`, or than rounding.

    Batches of one size use the same arithmetic, so between those the other images must make no difference at all.
    """
    twice, alone = run(model, sample, sample), _attempt(model, sample)
    company = distances([run(model, sample, other)[0], run(model, other, sample)[1]], twice).max()
    size = distances(alone * 2, twice).max() if alone else 0.0
    if company > noise or size > max(noise, _MOST_ROUNDING):
        raise InputError(
            "The model's output for an image depends on the other images in its batch, so its scores would depend on "
            "the batch size. Usual causes are batch norms without running statistics, a softmax or mean over axis 0, "
            "and dynamic quantisation. Mend that, or run one image at a time with --batch-size 1 (batch_size=1)."
        )


@dataclass(frozen=True, kw_only=True)
class Observations:
    """What the probes showed.

    Attributes:
        batch: A batch of probe images, on which `expected` is what the model gave.
        fixed: What it gave on the fixed images, which do not depend on the data.
        real: What it gave on the samples.
        generators: For a random model, the global generators that it draws from. None for any other.
        width: How many scores it gives for an image, or for each of its pixels.
    """

    batch: Sequence[torch.Tensor]
    expected: Behaviour
    fixed: Behaviour
    real: Behaviour
    generators: set[str] | None
    width: int = 1

    @property
    def takes_batches(self) -> bool:
        return len(self.batch) > 1


def _in_pairs(model: Forward, samples: Sequence[torch.Tensor], fixed: Sequence[torch.Tensor]) -> Observations:
    """Probe with batches of a fixed image and a sample. The costlier tests run only if the first outputs vary."""
    sample, device = samples[0], samples[0].device
    pair, generators = rng.watched(lambda: _attempt(model, fixed[0], sample), device)
    batch = (sample.flip(-1) if pair is None else fixed[0], sample)
    first, alone = _behaviour(model, batch, pair or run(model, *batch)), _attempt(model, sample)
    random, noise = None, 0.0
    is_steady = alone and distances(first.outputs, [first.outputs[0], *alone]).max() <= TOLERANCE
    if generators or not is_steady or max(first.tolerances) > _MARGIN * TOLERANCE:
        repeated, random = observe(lambda: run(model, *batch), device)
        _check_independent(model, sample, batch[0], noise := repeated.tolerances[0])
    on_fixed, real = first[: int(pair is not None)], first[1:]
    for images in zip(fixed[1:], samples[1:], strict=True):
        further = _behaviour(model, images, _attempt(model, *images))
        on_fixed, real = on_fixed + further[:1], real + further[1:]
    return Observations(
        batch=batch, expected=first, fixed=on_fixed.widened(noise), real=real.widened(noise), generators=random
    )


def _singly(model: Forward, samples: Sequence[torch.Tensor], fixed: Sequence[torch.Tensor]) -> Observations:
    """Probe one image at a time, for a model that is to run with a batch size of 1."""
    repeated, random = observe(lambda: run(model, samples[0]), samples[0].device)

    def of_each(images: Sequence[torch.Tensor]) -> Behaviour:
        each = (_behaviour(model, [image], _attempt(model, image)) for image in images)
        return sum(each, Behaviour([], [])).widened(repeated.tolerances[0])

    real = of_each(samples)
    return Observations(batch=samples[:1], expected=real[:1], real=real, fixed=of_each(fixed), generators=random)


def examine(model: Forward, samples: Sequence[torch.Tensor], *, in_batches: bool) -> Observations:
    """Run a model on `samples`, each of which is a batch of one, and on a fixed image of each one's shape."""
    samples = [to_float(sample) for sample in samples]
    fixed = [fixed_image(sample.shape[1:], number).to(sample.device) for number, sample in enumerate(samples, 1)]
    widths = {1}

    def watched(images: torch.Tensor) -> Any:
        widths.update(getattr(outputs := model(images), "shape", ())[1:2])
        return outputs

    if in_batches:
        try:
            return replace(_in_pairs(watched, samples, fixed), width=max(widths))
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
    return _singly(model, samples, fixed)


def gradient(model: Forward, image: torch.Tensor) -> Behaviour:
    """The gradient of a model's outputs for one image, which an edit can change while the outputs stay the same."""

    def of(image: torch.Tensor) -> torch.Tensor:
        with torch.enable_grad():
            outputs: Any = model(inputs := image.clone().requires_grad_())
            scores = outputs.scores[outputs.real] if isinstance(outputs, Detections) else outputs.flatten()
            weights = torch.arange(len(scores), device=scores.device).remainder(7) - 2.5
            return torch.autograd.grad(scores, inputs, weights.to(scores.dtype))[0]

    # It is empty for a model without gradients, about which the attack says what to do.
    return _behaviour(of, [image], _attempt(of, image)).widened(_GRADIENT_TOLERANCE)


def stand_in_samples(preprocessing: Preprocessing, device: torch.device) -> list[torch.Tensor]:
    """For a network of a stated size, fixed images to probe with, so that its behaviour depends on no data."""
    assert preprocessing.size is not None
    return [fixed_image((preprocessing.channels or 3, *preprocessing.size), 0).to(device)]
