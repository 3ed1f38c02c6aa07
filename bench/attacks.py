"""A five-budget PGD sweep beside torchattacks' PGD with the same steps, run once for each budget.

It needs pretrained weights, since the time depends on how soon samples break. With ASSAY_TEST_DATA's photos it uses
those; otherwise generated crops, labelled by the model.
"""

from collections.abc import Iterator
from functools import partial

import timm
import torch
from torchvision.transforms import Normalize

import assay
from assay.attacks.catalogue import ATTACKS
from bench.inputs import labelled_photos, photos
from bench.networks import sped_up
from bench.timing import Ratio, Row, race

MODELS = {"mobilenetv3_small_100.lamb_in1k": (64, 16), "resnet18.a1_in1k": (16, 8)}
"""Each with its number of images, and the peer's best batch size on a CPU."""

STEPS, BUDGETS = 10, ATTACKS["pgd"].severities


def _data(count: int, module: torch.nn.Module, whole: torch.nn.Module, device: torch.device) -> list[torch.Tensor]:
    if real := labelled_photos(count, module):
        return [real[0].to(device) / 255, real[1].to(device)]
    images = photos(count, 3, 224, 224).to(device) / 255
    return [images, whole(images).argmax(1)]


@torch.enable_grad()
def _peer(whole: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor, size: int) -> list[int]:
    import torchattacks

    batches = list(
        zip(images.contiguous(memory_format=torch.channels_last).split(size), labels.split(size), strict=True)
    )
    attacks = (torchattacks.PGD(whole, budget, 2.5 * budget / STEPS, STEPS) for budget in BUDGETS)
    return [sum(int((whole(attack(x, y)).argmax(1) == y).sum()) for x, y in batches) for attack in attacks]


def run(device: torch.device) -> Iterator[Row]:
    for name, (count, size) in MODELS.items():
        count, size = (256, 256) if device.type == "cuda" else (count, size)
        module = timm.create_model(name, pretrained=True).eval().to(device, memory_format=torch.channels_last)
        whole = torch.nn.Sequential(
            Normalize(module.pretrained_cfg["mean"], module.pretrained_cfg["std"]), sped_up(module)
        ).eval()
        images, labels = _data(count, module, whole, device)
        ours = partial(assay.Engine(device, progress=False).sweep, module, (images, labels), "pgd", attack_steps=STEPS)
        peer = partial(_peer, whole, images, labels, size)
        left, peers_left = (ours().table["value"][1:] * count).round().astype(int).tolist(), list[int]()
        times = race({"Assay": ours, "peer": lambda: peers_left.extend(peer())}, device, 1, warm=False)  # noqa: B023
        assert all(mine <= theirs + 1 for mine, theirs in zip(left, peers_left, strict=True))
        yield {
            "model": name,
            "images": count,
            "still right, Assay": left,
            "torchattacks": peers_left,
            "Assay, s": times["Assay"],
            "torchattacks, s": times["peer"],
            "ratio": Ratio.of(times, "peer", 5),
        }
