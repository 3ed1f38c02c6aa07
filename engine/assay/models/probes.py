"""Learning what a model does by running it on a few images: whether it is random, and whether it minds its batch."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from assay.core import rng
from assay.core.behaviour import TOLERANCE, Behaviour, distance
from assay.core.errors import InputError
from assay.core.pixels import to_float
from assay.core.preprocessing import Preprocessing, region
from assay.models.detectors import Detections
from assay.models.network import Forward, out_of_memory

Summary = list[np.ndarray]
"""For each image, a few rows of numbers that change whenever its outputs do."""

_COLUMNS, _MOST_BOXES = 32, 100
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
    noise = torch.from_numpy(generator.randint(-127, 128, (1, *shape), np.int8)) / (128 if number % 2 else 1024)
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
    return [_sketch(values) for values in outputs.detach().reshape(count, -1).cpu().double().numpy()]


def run(model: Forward, *images: torch.Tensor) -> Summary:
    """Call the model on these images as one batch."""
    return summarise(model(torch.cat(images)), len(images))


def observe(call: Callable[[], Summary], device: torch.device) -> tuple[Behaviour, set[str] | None]:
    """What `call` gives; and if that varies, the global generators that it draws from, or else None."""
    first, generators = rng.watched(call, device)
    spread = distance(first, call())
    if spread > TOLERANCE or generators:  # A model that flips a coin may well give the same answer twice.
        spread = max(spread, *(distance(first, call()) for _ in range(_REPEATS)))
    if spread <= TOLERANCE:
        return Behaviour(first, 2 * TOLERANCE), None
    return Behaviour(first, min(3 * spread, 1e9)), generators


@dataclass(frozen=True, kw_only=True)
class Observations:
    """What the probes showed.

    Attributes:
        batch: A batch of probe images, on which `expected` is what the model gave.
        fixed: What it gave on the fixed images, which do not depend on the data.
        real: What it gave on the samples.
        tolerance: How far its outputs move by rounding, or by chance.
        generators: For a random model, the global generators that it draws from. None for any other.
        takes_batches: False if it was only ever shown one image at a time.
    """

    batch: Sequence[torch.Tensor]
    expected: Summary
    fixed: Summary
    real: Summary
    tolerance: float
    generators: set[str] | None
    takes_batches: bool


def _attempt(model: Forward, *images: torch.Tensor) -> Summary | None:
    """None if the model fails, as one may on an image with nothing in it to find, or on a batch of one."""
    try:
        return run(model, *images)
    except Exception as error:
        if out_of_memory(error):
            raise
        return None


def _rounding(model: Forward, sample: torch.Tensor, other: torch.Tensor, noise: float) -> float:
    """How far the batch's size moves a sample's outputs. Refuses a model for which that is more than rounding.

    In batches of one size the arithmetic is the same, so there the company must make no difference at all.
    """
    twice, alone = run(model, sample, sample), _attempt(model, sample)
    company = distance([run(model, other, sample)[1], run(model, sample, other)[0]], twice[::-1])
    size = distance(alone * 2, twice) if alone else 0.0
    if company > noise or size > max(noise, _MOST_ROUNDING):
        raise InputError(
            "The model's output for an image depends on the other images in its batch, so its scores would depend on "
            "the batch size. Usual causes are batch norms without running statistics, a softmax or mean over axis 0, "
            "and dynamic quantisation. Mend that, or run one image at a time with --batch-size 1 (batch_size=1)."
        )
    return size


def _in_pairs(model: Forward, samples: Sequence[torch.Tensor], fixed: Sequence[torch.Tensor]) -> Observations:
    sample, device = samples[0], samples[0].device
    pair, generators = rng.watched(lambda: _attempt(model, fixed[0], sample), device)
    takes_fixed, other = pair is not None, sample.flip(-1) if pair is None else fixed[0]
    pair = pair or run(model, other, sample)
    alone, swapped = _attempt(model, sample), run(model, sample, other)[::-1]
    tolerance, random = 2 * TOLERANCE, None
    if generators or not alone or max(distance(pair, swapped), distance(pair, [pair[0], *alone])) > TOLERANCE:
        behaviour, random = observe(lambda: run(model, other, sample), device)
        rounding = _rounding(model, sample, other, TOLERANCE if random is None else behaviour.tolerance)
        tolerance = max(behaviour.tolerance, 8 * rounding)
    rest = [_attempt(model, own, each) or [] for own, each in zip(fixed[1:], samples[1:], strict=True)]
    return Observations(
        batch=(other, sample),
        expected=pair,
        fixed=[*pair[:1] * takes_fixed, *(each for own in rest for each in own[:1])],
        real=[pair[1], *(each for own in rest for each in own[1:])],
        tolerance=tolerance,
        generators=random,
        takes_batches=True,
    )


def _singly(model: Forward, samples: Sequence[torch.Tensor], fixed: Sequence[torch.Tensor]) -> Observations:
    behaviour, random = observe(lambda: run(model, samples[0]), samples[0].device)
    return Observations(
        batch=samples[:1],
        expected=list(behaviour.outputs),
        real=[*behaviour.outputs, *(each for sample in samples[1:] for each in _attempt(model, sample) or ())],
        fixed=[each for image in fixed for each in _attempt(model, image) or ()],
        tolerance=behaviour.tolerance,
        generators=random,
        takes_batches=False,
    )


def examine(model: Forward, samples: Sequence[torch.Tensor], *, in_batches: bool) -> Observations:
    """Run a model on `samples`, each of which is a batch of one, and on a fixed image of each one's shape."""
    samples = [to_float(sample) for sample in samples]
    fixed = [fixed_image(sample.shape[1:], number).to(sample.device) for number, sample in enumerate(samples, 1)]
    if in_batches:
        try:
            return _in_pairs(model, samples, fixed)
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
    return _singly(model, samples, fixed)


def gradient(model: Forward, image: torch.Tensor) -> Behaviour | None:
    """The gradient of a model's outputs for one image, which an edit can change while the outputs stay the same."""

    def call() -> Summary:
        with torch.enable_grad():
            outputs: Any = model(inputs := image.clone().requires_grad_())
            scores = outputs.scores[outputs.real] if isinstance(outputs, Detections) else outputs.flatten()
            weights = torch.arange(len(scores), device=scores.device).remainder(7) - 2.5
            return summarise(torch.autograd.grad(scores, inputs, weights.to(scores.dtype))[0], 1)

    try:
        return Behaviour(call(), _GRADIENT_TOLERANCE)
    except RuntimeError:  # The attack says what to do about a model without gradients.
        return None


def stand_in_samples(preprocessing: Preprocessing, device: torch.device) -> list[torch.Tensor]:
    """For a network of a stated size, fixed images to probe with, so that its behaviour depends on no data."""
    assert preprocessing.size is not None
    return [fixed_image((preprocessing.channels or 3, *preprocessing.size), 0).to(device)]
