"""AutoAttack (Croce and Hein, 2020), run by its authors' own code. Only what it ends on is judged by the arena."""

import sys

import torch

from assay.attacks.arena import Arena, AttackOptions
from assay.core import rng
from assay.core.errors import InputError, import_extra
from assay.models.outputs import MASKED

_LEAST_CLASSES = {"apgd-dlr": 3, "apgd-t": 4}
"""The DLR loss compares the largest few logits."""


def autoattack(arena: Arena, options: AttackOptions) -> None:
    """Run the standard ensemble, or for a random model the authors' ``rand`` ensemble."""
    victim, device = arena.victim, arena.victim.clean.device
    if (margins := victim.start.margins) is None or victim.clean.ndim != 4:
        raise InputError("AutoAttack is defined for classifiers of single images. Use auto, which attacks any model.")
    ensemble = import_extra("pyautoattack", "autoattack").AutoAttack
    labels, classes = margins.argmin(dim=1), margins.shape[1]

    def logits(images: torch.Tensor) -> torch.Tensor:
        """The logits as the task reads them, minus that of class 0. The authors' code needs contiguous gradients."""
        if images.requires_grad:
            (images := images.view_as(images)).register_hook(torch.Tensor.contiguous)
        own = victim.objective(victim.forward(images), labels.new_zeros(len(images))).margins
        assert own is not None
        return torch.where(own == -torch.inf, 0, own.clamp_min(MASKED))

    for budget in arena.budgets():
        arena.climb(trials := arena.trials())  # This finds the samples that have no gradient.
        attack = ensemble(
            logits,
            eps=budget,
            norm="L2" if arena.threat.name == "L2" else "Linf",
            seed=arena.draws.stream % 2**31,
            version="rand" if arena.is_random else "standard",
            device=device,
        )
        attack.attacks_to_run = [name for name in attack.attacks_to_run if classes >= _LEAST_CLASSES.get(name, 2)]
        attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = min(9, classes - 1)
        tracer = sys.gettrace()
        with rng.forked({"cpu", str(device)}, device):  # AutoAttack seeds torch, and calls sys.settrace.
            try:
                trials.images, _ = attack.run_standard_evaluation(
                    trials.clean, labels[trials.rows], batch_size=victim.batch_size
                )
            finally:
                sys.settrace(tracer)
        arena.query(trials)
