"""A Lightning module as a function of images, by way of the hooks that its own batches go through."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch.utils.data import IterableDataset

from assay.core import rng
from assay.core.errors import InputError
from assay.data.sources.memory import image_and_label

_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")

Encoding = Callable[[torch.Tensor], torch.Tensor]
"""From float images, as a sweep has them, to what the loader would have given the hooks."""

_FOR_BYTES: tuple[Encoding, ...] = (
    lambda images: images * 255,
    lambda images: images,
    lambda images: (images * 255).round().byte(),
)
"""Only floats carry an attack's gradient. Some hooks divide any input by 255, and others only bytes."""


def has_batch_hooks(trainer: Any, module: nn.Module) -> bool:
    from lightning.pytorch.core.hooks import DataHooks

    owners = (owner for owner in (module, trainer.datamodule) if owner is not None)
    return any(
        getattr(getattr(owner, name), "__func__", None) is not getattr(DataHooks, name)
        for owner in owners
        for name in _HOOKS
    )


def _example_batch(loader: Any, device: torch.device) -> Any:
    """Two samples as the loader collates them. Iterating it would start its workers, and move its sampler on."""
    if not hasattr(loader, "dataset"):
        return [torch.rand(2, 3, 8, 8, generator=torch.Generator()), torch.zeros(2, dtype=torch.int64)]
    dataset = loader.dataset

    def collated() -> Any:
        return loader.collate_fn([next(iter(dataset)) if isinstance(dataset, IterableDataset) else dataset[0]] * 2)

    return rng.watched(collated, device)[0]


def _same(first: Any, second: Any) -> bool:
    ours, theirs = (
        [leaf.cpu().double().flatten() for leaf in tree_leaves(each) if torch.is_tensor(leaf)]
        for each in (first, second)
    )
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and torch.allclose(a, b, atol=1e-4) for a, b in zip(ours, theirs, strict=True)
    )


class ThroughHooks(nn.Module):
    """Puts images into a batch like the validation loader's, runs the hooks on it, and calls the module."""

    def __init__(self, trainer: Any, module: nn.Module, loader: Any, *, uses_labels: bool) -> None:
        super().__init__()
        self.module, self._trainer, self.__name__ = module, trainer, type(trainer.lightning_module).__name__
        self._example = _example_batch(loader, trainer.strategy.root_device)
        self._encode: Encoding = lambda images: images
        images, labels = image_and_label(self._example)
        if not torch.is_tensor(images):
            raise InputError("To go through a module's batch hooks, the loader must collate its images into a tensor.")
        if not hasattr(loader, "dataset"):
            return
        expected, hooked_labels = self._hooked(images.clone())
        if uses_labels and not _same(labels, hooked_labels):
            raise InputError(
                "The batch hooks change the labels, which a sweep takes from the loader. Change them in the Dataset "
                "instead, or give the callback data= with the labels that the module is trained on."
            )
        if images.dtype == torch.uint8:
            self._encode = next((own for own in _FOR_BYTES if self._gives(expected, own(images / 255))), _FOR_BYTES[-1])

    def _gives(self, expected: torch.Tensor, images: torch.Tensor) -> bool:
        try:
            return _same(self._hooked(images)[0], expected)
        except (RuntimeError, TypeError, ValueError, AssertionError):
            return False

    def _hooked(self, images: torch.Tensor) -> tuple[Any, Any]:
        """The images and labels that come out. All that is not the images is the example's, repeated to fit."""
        own, _ = image_and_label(self._example)
        leaves, structure = tree_flatten(self._example)

        def fitted(leaf: Any) -> Any:
            has_rows = torch.is_tensor(leaf) and leaf.shape[:1] == (2,)
            return leaf[:1].repeat_interleave(len(images), dim=0) if has_rows else leaf

        batch = tree_unflatten([images if leaf is own else fitted(leaf) for leaf in leaves], structure)
        batch = self._trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=0)
        return image_and_label(self._trainer.strategy.batch_to_device(batch, dataloader_idx=0))

    def forward(self, images: torch.Tensor) -> Any:
        return self.module(self._hooked(self._encode(images))[0])
