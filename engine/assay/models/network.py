"""A model as it was opened, whatever it was made from. `assay.models.prepare` makes it ready to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from assay.core.fingerprint import checksum
from assay.core.preprocessing import Preprocessing
from assay.core.scripts import Script
from assay.models.detectors import Detector
from assay.models.outputs import main_output
from assay.models.segmenters import Segmenter

Forward = Callable[[torch.Tensor], Any]
Digest = Callable[[], str | None]
"""Gives a hash when it is wanted, or None if there can be none. It holds no model."""


@dataclass(frozen=True, kw_only=True)
class Network:
    """A callable on normalised images, and what is known about it.

    Attributes:
        knows_normalisation: Whether the user, the data or the weights' publisher stated the mean and std.
        task: None until the model or the data shows it.
        select: Picks what is wanted from all that `function` returns.
        detector: For a detector, its resize and the reading of its outputs.
        segmenter: For a segmenter, its sliding window and the resizing of its scores.
        classes: For each output, its name and then its other names.
        outputs: What the user said that the outputs are, if anything.
        subset: Whether it chooses only among the classes that the data has.
        from_text: For a model of images and text, makes a classifier from some texts for each class.
        prompts: The templates that those texts were made with.
        script: The user's file that `function` came from.
        file_digest: For a model that lies in files and is not a module, their hash.
    """

    name: str
    function: Forward
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    knows_normalisation: bool = False
    task: str | None = None
    select: Callable[[Any], torch.Tensor] = main_output
    detector: Detector | None = None
    segmenter: Segmenter | None = None
    outputs: str | None = None
    classes: Sequence[Sequence[str]] | None = None
    subset: bool = False
    from_text: Callable[[Sequence[Sequence[str]]], torch.nn.Module] | None = None
    prompts: Sequence[str] | None = None
    script: Script | None = None
    file_digest: Digest | None = None
    notes: Sequence[str] = ()

    @property
    def wrapper(self) -> Detector | Segmenter | None:
        """What stands between the perturbed pixels and the model, if anything does."""
        return self.detector or self.segmenter

    def describe(self) -> dict[str, Any]:
        """What is done to an image."""
        return self.preprocessing.describe() | (self.wrapper.describe() if self.wrapper else {})

    def weights_digest(self) -> Digest:
        """A hash of the weights as they are now. It is None for a plain callable, whose weights cannot be seen."""
        if self.file_digest:
            return self.file_digest
        own = checksum(self.function) if isinstance(self.function, torch.nn.Module) else None
        return lambda: own
