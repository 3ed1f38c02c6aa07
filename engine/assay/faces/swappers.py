"""The models under test: folders of results, functions that make them, and the two baselines."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from assay.core.errors import InputError
from assay.core.fingerprint import checksum
from assay.core.pixels import as_pixels, send
from assay.core.preprocessing import Preprocessing
from assay.core.scripts import Script, names_function, user_function
from assay.data.decode.images import fit
from assay.data.sources.files import FileSource
from assay.faces.geometry import positions, stacked
from assay.faces.pairs import Pairs
from assay.models.eval_mode import EvalMode, place, unwrap

COPY_TEMPLATE, COPY_SOURCE = BASELINES = ("copy template", "copy source")
Bundle = Mapping[str, torch.Tensor]
"""One pair's ``source``, ``template`` and any ``mask``, and each folder's result under its `column`."""


@dataclass(frozen=True)
class Swapper:
    """A model's results are in `files`, or come from `function`."""

    name: str
    files: FileSource | None = None
    function: Callable[[torch.Tensor, torch.Tensor], Any] | None = None
    script: Script | None = None
    mode: EvalMode | None = None

    @property
    def column(self) -> str:
        return f"result/{self.name}"

    def weights_digest(self) -> str | None:
        """Files count as data. Of functions, only a module has weights that can be seen."""
        if self.function is None:
            return ""
        return checksum(self.function) if isinstance(self.function, torch.nn.Module) else None

    def prepared(self, device: torch.device, undo: ExitStack) -> "Swapper":
        """With its modules in evaluation mode and on the device, until `undo` closes."""
        mode = EvalMode(self.function, undo)
        place(self.function, device, undo, float32=True)
        return replace(self, mode=mode)

    def compiled(self) -> "Swapper":
        return self if self.function is None else replace(self, function=torch.compile(self.function))

    def results(self, bundles: Sequence[Bundle]) -> list[torch.Tensor]:
        if self.function is None:
            return [bundle[self.column] for bundle in bundles]
        results: dict[int, torch.Tensor] = {}
        for rows in positions((bundle["source"].shape[1:], bundle["template"].shape[1:]) for bundle in bundles):
            sources, templates = (stacked([bundles[row][role] for row in rows]) for role in ("source", "template"))
            with (
                self.script.active() if self.script else nullcontext(),
                self.mode.watching() if self.mode else nullcontext(),
            ):
                made = self._checked(self.function(sources, templates), len(rows))
            results.update(zip(rows, send(made, templates.device).clone(), strict=True))  # It may reuse its buffer.
        return [results[row] for row in range(len(bundles))]

    def _checked(self, outputs: Any, count: int) -> torch.Tensor:
        try:
            pixels = as_pixels(outputs, is_data=False)
        except InputError as error:
            raise InputError(f"The results of {self.name!r} cannot be used. {error}") from error
        if pixels.ndim != 4 or len(pixels) != count or pixels.shape[1] not in (1, 3):
            raise InputError(f"{self.name!r} must give ({count}, 3, height, width) images, not {tuple(pixels.shape)}.")
        return pixels


def stretched(image: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    return fit(image[None], Preprocessing(size=(size[0], size[1]), interpolation="bicubic"))[0]


def on_template(image: torch.Tensor, template: torch.Tensor, what: str) -> torch.Tensor:
    """A result or mask at its template's size. One of other proportions is a crop, and cannot be laid over it."""
    (height, width), size = image.shape[1:], template.shape[1:]
    if not math.isclose(height / width, size[0] / size[1], rel_tol=0.01):
        raise InputError(
            f"{what} is {width} x {height}, but its template is {size[1]} x {size[0]}. "
            "It must show the whole template, at any scale."
        )
    return stretched(image, size)


def _open(name: str, given: Any, pairs: Pairs) -> Swapper:
    script = None
    if names_function(given):
        with user_function(given) as (function, script):
            given = function
    elif isinstance(given, str | os.PathLike):
        return Swapper(name, files=pairs.results(name, Path(given).expanduser()))
    if not callable(given):
        raise InputError(f"The model {name!r} must be a folder of results or a function, not {type(given).__name__}.")
    return Swapper(name, function=unwrap(given), script=script)


def open_swappers(models: Any, pairs: Pairs) -> list[Swapper]:
    if not isinstance(models, Mapping) or not models:
        raise InputError('Give the models by name, as {"ours": folder, "theirs": function}.')
    names = [str(name) for name in models]
    if len({*names, *BASELINES}) < len(names) + len(BASELINES):
        raise InputError(f"Each model needs a name of its own, other than {COPY_TEMPLATE!r} and {COPY_SOURCE!r}.")
    return [_open(name, given, pairs) for name, given in zip(names, models.values(), strict=True)]
