"""AutoAttack as its authors run it."""

import torch
from pyautoattack import AutoAttack
from torch import nn


def left_right(network: nn.Module, images: torch.Tensor, labels: torch.Tensor, norm: str, budget: float) -> int:
    """How many samples survive the standard ensemble. With under four classes, targeted APGD cannot be part of it."""
    attack = AutoAttack(network, eps=budget, norm=norm.capitalize(), seed=0, device=images.device)
    classes = network(images[:1]).shape[1]
    attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = min(9, classes - 1)
    attack.attacks_to_run = [name for name in attack.attacks_to_run if name != "apgd-t" or classes > 3]
    found, _ = attack.run_standard_evaluation(images, labels, batch_size=len(images))
    return int((network(found).argmax(dim=1) == labels).sum())
