"""FID's own Inception: the TensorFlow graph of 2015-12-05, in the weights that pytorch-fid publishes.

It is torchvision's Inception v3 with 1,008 classes, except in the pooling branches: the averages leave the padding
out, and the last block takes a maximum.
"""

import re
from itertools import groupby

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from assay.core.preprocessing import Preprocessing
from assay.models.checkpoints import State, load_state
from assay.models.published import Published

WEIGHTS = Published(
    file="pt_inception-2015-12-05-6726825d.pth",
    url="https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/pt_inception-2015-12-05-6726825d.pth",
    sha256="6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2",
)
PREPROCESSING = Preprocessing(size=(299, 299), channels=3, mean=(0.5,), std=(0.5,))


class _Branches(nn.ModuleList):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(images) for branch in self], dim=1)


def _folded(unit: nn.Module, *between: nn.Module) -> nn.Module:
    """One of torchvision's convolution, batch norm and ReLU units, with the norm folded in."""
    convolution, norm = unit.get_submodule("conv"), unit.get_submodule("bn")
    assert isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
    return nn.Sequential(fuse_conv_bn_eval(convolution, norm), *between, nn.ReLU(inplace=True))


def _mixed(block: nn.Module, is_last: bool) -> nn.Module:
    """torchvision names a branch's units ``branch3x3_1``, ``branch3x3_2``..., and two side by side ``_2a``, ``_2b``."""
    branches: list[nn.Module] = []
    for name, group in groupby(block.named_children(), lambda child: re.sub(r"_\d[ab]?$", "", child[0])):
        names, units = zip(*group, strict=True)
        if name != "branch_pool":
            layers = [_folded(unit) for unit in units]
            if names[-1].endswith("b"):
                layers[-2:] = [_Branches(layers[-2:])]
            branches.append(nn.Sequential(*layers))
        elif is_last:
            branches.append(nn.Sequential(nn.MaxPool2d(3, 1, 1), _folded(units[0])))
        else:  # An average commutes with a 1 x 1 convolution, after which there are far fewer channels to pool.
            branches.append(_folded(units[0], nn.AvgPool2d(3, 1, 1, count_include_pad=False)))
    if not hasattr(block, "branch_pool"):  # The two blocks that halve the grid.
        branches.append(nn.MaxPool2d(3, 2))
    return _Branches(branches)


def fid_inception(state: State) -> nn.Module:
    """From (n, 3, 299, 299) images in [-1, 1] to their 2,048 pooled features."""
    from torchvision.models import Inception3

    with torch.device("meta"):  # Drawing weights that are about to be replaced would take longer than loading.
        stock = Inception3(num_classes=1008, aux_logits=False, init_weights=False).eval()
    load_state(stock.to_empty(device="cpu"), state)
    layers: list[nn.Module] = []
    for name, child in stock.named_children():
        if name.startswith("Conv2d"):
            layers.append(_folded(child))
        elif name.startswith("Mixed"):
            layers.append(_mixed(child, name == "Mixed_7c"))
        elif "pool" in name:
            layers.append(child)
    return nn.Sequential(*layers, nn.Flatten()).eval()
