"""Untrained networks. The small ones leave most of a job to the data, which is where tools differ."""

import torch
from torch import nn

from assay.models import speedups


@torch.no_grad()
def sped_up(module: nn.Module, channels: int = 3, size: int = 224) -> nn.Module:
    """As Assay runs it on a CPU: channels-last, with its batch norms folded. Every baseline gets the same."""
    image = next(module.parameters()).new_zeros(1, channels, size, size)
    return speedups.channels_last(speedups.folded(module, lambda replica: replica(image)))


def classifier(width: int, channels: int = 3) -> nn.Module:
    torch.manual_seed(width)
    stages = ((channels, width), (width, 2 * width), (2 * width, 4 * width))
    layers = [each for pair in stages for each in (nn.Conv2d(*pair, 3, 2), nn.BatchNorm2d(pair[1]), nn.ReLU())]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, 4)).eval()


def tiny() -> nn.Module:
    return classifier(8)


def small() -> nn.Module:
    return classifier(16)


def large() -> nn.Module:
    return classifier(32)


def grey() -> nn.Module:
    return classifier(16, channels=1)


def mobilenet() -> nn.Module:
    """Wrapped, so that it brings no preprocessing of its own."""
    import timm

    torch.manual_seed(0)
    return nn.Sequential(timm.create_model("mobilenetv3_small_100", num_classes=4)).eval()


def segmenter() -> nn.Module:
    """Three classes by the local mean: below 0.5, up to 0.65, and above."""
    layer = nn.Conv3d(1, 3, 3, padding=1)
    layer.weight.data = torch.tensor([0.0, 1, 2]).view(3, 1, 1, 1, 1).expand_as(layer.weight) / 27
    layer.bias.data = torch.tensor([0, -0.5, -1.15])
    return layer.eval()
