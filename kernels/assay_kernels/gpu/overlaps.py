"""GPU bodies of `assay_kernels.overlaps`. torch's bincount would wait for the GPU, to learn its result's length."""

import torch


def pixel_classes(scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    best, classes = scores.max(dim=1)
    return classes.to(torch.uint8 if scores.shape[1] < 256 else torch.int16), best.isfinite().flatten(1).all(dim=1)


def _counted(places: torch.Tensor, length: int) -> torch.Tensor:
    ones = torch.ones(1, dtype=torch.int32, device=places.device).expand(places.shape)
    return ones.new_zeros(len(places), length).scatter_add_(1, places, ones)


def class_overlaps(truth: torch.Tensor, predicted: torch.Tensor, classes: int) -> torch.Tensor:
    truth, predicted = truth.long().clamp_(max=classes), predicted.long().clamp_(max=classes)
    outcomes = _counted(3 * truth + (truth == predicted) + 2 * (truth == predicted + 1), 3 * (classes + 1))
    outcomes, calls = (
        outcomes.view(len(truth), -1, 3),
        _counted(predicted.masked_fill_(truth == classes, classes), classes + 1),
    )
    return torch.stack([outcomes[..., 1], outcomes.sum(dim=2, dtype=torch.int32), calls, outcomes[..., 2]], dim=2)[
        :, :classes
    ]
