"""`Engine.perturb` beside kornia, torchvision and albumentations, each at its best, from and to the same dtype."""

import importlib.util
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision.transforms import v2

import assay
from assay.core.pixels import to_dtype, to_float
from assay_kernels.noise import gaussian_noise
from assay_kernels.normalise import InputFormat, normalise
from bench.inputs import photos
from bench.timing import Ratio, Row, race

STRENGTHS = {"gaussian_noise": 0.12, "salt_and_pepper": 0.06, "occlusion": 0.2}
CASES = [((64, 3, 224, 224), torch.uint8), ((64, 3, 224, 224), torch.float32)]
Peers = dict[str, Callable[[], Any]]


def _in_chunks(label: str, function: Callable[[torch.Tensor], torch.Tensor], pixels: torch.Tensor) -> Peers:
    """The whole batch at once, and in pieces that fit a CPU's cache."""
    sizes = {len(pixels), max(1, 2**19 // pixels[0].numel())}
    return {f"{label}/{size}": lambda size=size: [function(part) for part in pixels.split(size)] for size in sizes}


def _kornia(name: str, strength: float, pixels: torch.Tensor) -> Peers:
    from kornia import augmentation

    module = {
        "gaussian_noise": lambda: augmentation.RandomGaussianNoise(std=strength, p=1),
        "salt_and_pepper": lambda: augmentation.RandomSaltAndPepperNoise(amount=(strength, strength), p=1),
        "occlusion": lambda: augmentation.RandomErasing((strength, strength), (0.5, 2), p=1),
    }[name]()
    return _in_chunks("kornia", lambda part: to_dtype(module(to_float(part)), part.dtype), pixels)


def _torchvision(name: str, strength: float, pixels: torch.Tensor) -> Peers:
    if name == "gaussian_noise":
        return _in_chunks("torchvision", partial(v2.functional.gaussian_noise, sigma=strength), pixels)
    # Given a batch, RandomErasing puts the same rectangle on every image.
    erase = v2.RandomErasing(1, (strength, strength), (0.5, 2))
    return {"torchvision": lambda: [erase(image) for image in pixels]} if name == "occlusion" else {}


def _albumentations(name: str, strength: float, pixels: torch.Tensor, pool: ThreadPoolExecutor) -> Peers:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations

    side = (strength**0.5,) * 2
    make = {
        "gaussian_noise": lambda: albumentations.GaussNoise((strength, strength), p=1),
        "salt_and_pepper": lambda: albumentations.SaltAndPepper((strength, strength), (0.5, 0.5), p=1),
        "occlusion": lambda: albumentations.CoarseDropout((1, 1), side, side, p=1),
    }[name]
    images = np.ascontiguousarray(pixels.permute(0, 2, 3, 1))
    shares = [(make(), share) for share in np.array_split(images, torch.get_num_threads())]

    def work(share: tuple[Any, np.ndarray]) -> list[np.ndarray]:
        return [share[0](image=image)["image"] for image in share[1]]

    return {
        "albumentations/1": lambda: [image for share in map(work, shares) for image in share],
        "albumentations/all": lambda: [image for share in pool.map(work, shares) for image in share],
    }


def _damage(result: Any, pixels: torch.Tensor) -> float:
    if isinstance(result[0], np.ndarray):
        result = torch.from_numpy(np.stack(result)).permute(0, 3, 1, 2)
    joined = torch.cat([part.flatten() for part in result]).view(pixels.shape)
    return (to_float(joined) - to_float(pixels)).abs().mean().item()


def run(device: torch.device) -> Iterator[Row]:
    engine = assay.Engine(device)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for name, strength in STRENGTHS.items():
            for shape, dtype in CASES:
                pixels = to_dtype(to_float(photos(*shape)), dtype).to(device)
                pixels = pixels.repeat(8, 1, 1, 1) if device.type == "cuda" else pixels
                shape = pixels.shape
                peers = _torchvision(name, strength, pixels)
                if importlib.util.find_spec("kornia"):
                    peers |= _kornia(name, strength, pixels)
                if device.type == "cpu":
                    peers |= _albumentations(name, strength, pixels, pool)
                ours = partial(engine.perturb, pixels, name, strength=strength)
                for peer, call in peers.items():
                    likeness = _damage(call(), pixels) / _damage(ours(), pixels)
                    assert 0.6 < likeness < 1.5, f"{peer} does {likeness:.2f} times the damage of {name}"
                times = race({"Assay": ours, **peers}, device, 3)
                best = min(peers, key=lambda peer: times[peer].median, default=None)
                target = 1 if name == "occlusion" else 3 if device.type == "cuda" else 4
                yield {
                    "perturbation": name,
                    "input": f"{' x '.join(map(str, shape))} {str(dtype).removeprefix('torch.')}",
                    "Assay, images/s": times["Assay"].rate(shape[0]),
                    "fastest peer": best.partition("/")[0] if best else "none is installed",
                    "its images/s": times[best].rate(shape[0]) if best else "",
                    "ratio": Ratio.of(times, best, target) if best else "",
                }
    if device.type == "cuda":
        pixels = torch.rand(512, 3, 224, 224, device=device)
        keys = torch.arange(len(pixels), device=device)
        times = race({"Assay": partial(gaussian_noise, pixels, 0.18, keys, 0), "copy": pixels.clone}, device)
        yield {"kernel": "gaussian_noise, float32", "share of copy bandwidth": Ratio.of(times, "copy", 0.6, share=True)}
        noisy = partial(gaussian_noise, to_dtype(pixels, torch.uint8), 0.18, keys, 0)
        input_format = InputFormat(torch.ones(3, device=device), torch.zeros(3, device=device), channels_last=True)
        times = race({"Assay": partial(noisy, input_format), "apart": lambda: normalise(noisy(), input_format)}, device)
        yield {"kernel": "gaussian_noise, uint8 to a model's input", "x two passes": Ratio.of(times, "apart", 1)}
