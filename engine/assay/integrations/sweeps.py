"""The sweep that a training callback repeats, whatever the framework."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

import assay
from assay.core.pixels import Normalisation

if TYPE_CHECKING:
    from assay.runner.conditions import Selection

_LOGGED = ("clean", "mpc", "rpc", "robustness")
_TRIAL_SAMPLES = 2


@dataclass(frozen=True, kw_only=True)
class TrainingSweep:
    """A callback's options, which its own docstring describes."""

    perturbations: "Selection"
    samples: int | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    data: Any
    seed: int
    prefix: str
    model_options: Mapping[str, Any] | None
    sweep_options: Mapping[str, Any] | None

    def run(
        self,
        module: torch.nn.Module,
        loader: Any,
        device: torch.device,
        world_size: int,
        normalised: Normalisation | None = None,
    ) -> "assay.Result":
        """Sweep `module` over the callback's own data, or else over the validation `loader`. Every rank calls this.

        `normalised` is how the framework says that the loader's images are normalised, if it knows.
        """
        data, model = self.data, assay.Model(module, **self.model_options or {})
        mean, std = (self.mean, self.std)
        if data is None and mean is None and std is None and normalised:
            mean, std = normalised
        if not isinstance(data, assay.Data):
            data = assay.Data(loader if data is None else data, mean=mean, std=std)
        if model.mean is None and data.mean is None and (normalised or self.data is None):
            # The model gets what its loader would give it, so there is nothing to guess.
            mean, std = normalised or (0, 1)
            model = replace(model, mean=mean, std=std)
        shared = world_size > 1 and torch.distributed.is_initialized()
        options: dict[str, Any] = {"samples": self.samples, "pictures": False, **(self.sweep_options or {})}
        engine = assay.Engine(device, self.seed, distributed=shared, progress=False)
        return engine.sweep(model, data, self.perturbations, **options)

    def trial(self) -> "TrainingSweep":
        """The same on two samples. A wrong set-up should end a run as it begins, and not after its first epochs."""
        return replace(self, sweep_options={**(self.sweep_options or {}), "samples": _TRIAL_SAMPLES})

    def values(self, result: "assay.Result") -> dict[str, float]:
        """The totals by their logged names. An undefined one is NaN, which is never the best of a monitored metric."""
        totals = {name: result.metrics.get(name) for name in _LOGGED}
        return {self.prefix + name: math.nan if value is None else value for name, value in totals.items()}
