"""A Lightning callback that sweeps the model as it trains."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

import assay
from assay.core import rng
from assay.core.errors import InputError, import_extra
from assay.integrations.batch_hooks import ThroughHooks, has_batch_hooks

if TYPE_CHECKING:
    from lightning.pytorch import Callback

    from assay.runner.conditions import Selection
else:
    Callback = import_extra("lightning.pytorch", "lightning").Callback

_LOGGED = ("clean", "mpc", "rpc", "robustness")


class RobustnessCallback(Callback):
    """After validation, logs ``assay/clean``, ``assay/mpc``, ``assay/rpc`` and ``assay/robustness``.

    Images go through the module's batch hooks and its ``forward``. The ranks share the sweep, and all log the same
    values. Training goes on exactly as it would without it.

    Args:
        perturbations: As in `Engine.sweep`; attacks too.
        every_n_epochs: Counted as `ModelCheckpoint` counts, so give both the same.
        samples: The size of a seeded subset that is the same every time; None for all.
        mean: With `std`, how the validation loader normalises its images.
        std: See `mean`.
        data: Anything that `Engine.sweep` takes, in place of the first validation loader.
        model_options: For `assay.Model`, such as ``{"task": "segmentation"}``.
        sweep_options: For `Engine.sweep`, such as ``{"attack_steps": 5}``.

    Attributes:
        result: The latest sweep.
    """

    def __init__(
        self,
        perturbations: "Selection" = "quick",
        *,
        every_n_epochs: int = 1,
        samples: int | None = 512,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        data: Any = None,
        seed: int = 0,
        prefix: str = "assay/",
        model_options: Mapping[str, Any] | None = None,
        sweep_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(every_n_epochs, int) or every_n_epochs < 1:
            raise InputError(f"every_n_epochs must be a positive whole number, not {every_n_epochs!r}.")
        self._perturbations, self._every, self._seed, self._prefix = perturbations, every_n_epochs, seed, prefix
        self._data, self._mean, self._std = data, mean, std
        self._model_options = model_options or {}
        self._sweep_options: dict[str, Any] = {"samples": samples, "pictures": False, **(sweep_options or {})}
        self.result: assay.Result | None = None

    def _sweep(self, trainer: Any, module: Any, samples: int | None) -> "assay.Result":
        loaders = trainer.val_dataloaders
        loaders = list(loaders.values()) if isinstance(loaders, Mapping) else loaders
        loader = loaders[0] if isinstance(loaders, list | tuple) else loaders
        data = loader if self._data is None else self._data
        if not isinstance(data, assay.Data):
            data = assay.Data(data, mean=self._mean, std=self._std)
        shared = trainer.world_size > 1 and torch.distributed.is_initialized()
        engine = assay.Engine(module.device, self._seed, distributed=shared, progress=False)
        function = module
        if has_batch_hooks(trainer, module):
            with rng.preserved(module.device), torch.no_grad():
                function = ThroughHooks(trainer, module, loader, uses_labels=self._data is None)
        model = assay.Model(function, **self._model_options)
        if self._data is None and model.mean is None and data.mean is None:
            model = replace(model, mean=0, std=1)  # It gets what its loader gives it, so there is nothing to guess.
        options: dict[str, Any] = self._sweep_options | {"samples": samples}
        return engine.sweep(model, data, self._perturbations, **options)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:  # A wrong set-up should end the run now, and not after its first epochs.
            self._sweep(trainer, pl_module, 2)
        elif trainer.state.fn != "fit" or (trainer.current_epoch + 1) % self._every == 0:
            self.result = self._sweep(trainer, pl_module, self._sweep_options["samples"])
            values = {self._prefix + name: self.result.metrics[name] for name in _LOGGED}
            # The greatest of equal values is that value, exactly.
            pl_module.log_dict(
                {name: math.nan if value is None else value for name, value in values.items()},
                sync_dist=True,
                reduce_fx="max",
            )
