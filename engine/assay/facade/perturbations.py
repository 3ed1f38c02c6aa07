"""The jobs that handle images without a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.facade.base import Jobs

if TYPE_CHECKING:
    import pandas as pd
    import torch

    from assay.runner.conditions import Selection


class PerturbationJobs(Jobs):
    def perturb(
        self,
        images: Any,
        name: str,
        severity: int | None = None,
        *,
        strength: float | None = None,
        keys: "Sequence[int | str] | torch.Tensor | None" = None,
        window: str | Sequence[Any] | None = None,
        spacing: float | Sequence[float] | None = None,
    ) -> "torch.Tensor":
        """Perturb images on their own device, exactly as a sweep would. The input is left alone.

        Args:
            images: (n, c, h, w), (c, h, w) or (n, c, d, h, w); uint8, uint16, or floats in [0, 1].
            name: A perturbation from `catalogue`.
            severity: 1 to 5; or give `strength`, in the perturbation's own unit.
            keys: Each image's key, a number or a relative path; by default 0, 1, 2... Equal keys give equal draws.
            window: With `spacing`, as in `assay.Data`: the images are then a scan's values, and come back as pixels.

        Returns:
            A tensor of the same shape and dtype.

        Example:
            >>> import torch
            >>> Engine().perturb(torch.ones(2, 3, 64, 64), "occlusion", strength=0.3).mean().round(decimals=1)
            tensor(0.7000)
        """
        from assay.data.options import Data
        from assay.data.scans.windows import Scaling
        from assay.jobs.perturb import perturb_images

        scaling = Scaling.of(Data(images, window=window, spacing=spacing))
        return perturb_images(images, name, severity, strength, keys, scaling, self._settings)

    def perturb_data(
        self,
        data: Any,
        out: str | Path,
        perturbations: "Selection" = "quick",
        *,
        size: int | Sequence[int] | None = None,
    ) -> "pd.DataFrame":
        """Write a perturbed copy of a data set as PNG files, in ``out/NAME/SEVERITY/`` with its labels.

        Images keep their size, unless `size` resizes them first. Returns a row per folder.
        """
        from assay.jobs.perturb_data import write_perturbed
        from assay.runner.driver import on_first_rank

        folder, settings = Path(out).expanduser(), self._settings
        return on_first_rank(settings, lambda: write_perturbed(data, folder, perturbations, size, settings))

    def read(
        self, data: Any, size: int | Sequence[int], channels: int | None = None
    ) -> "tuple[torch.Tensor, list[Any]]":
        """A whole data set in memory, just as a model of that size would get it: float32 pixels, and the labels."""
        from assay.jobs.read import read_all

        return read_all(data, size, channels, self._settings)

    def catalogue(self) -> "pd.DataFrame":
        """Every perturbation and attack, with its unit, range, severities and suites."""
        from assay.runner.catalogue import describe, known

        return describe(known(None))
