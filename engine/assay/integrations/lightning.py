"""A Lightning callback that sweeps the model as it trains."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

import assay
from assay.core import rng
from assay.core.errors import InputError, import_extra
from assay.integrations.batch_hooks import ThroughHooks, has_batch_hooks
from assay.integrations.sweeps import TrainingSweep
from assay.models.sharding import is_fsdp_wrapper

if TYPE_CHECKING:
    from lightning.pytorch import Callback

    from assay.runner.conditions import Selection
else:
    Callback = import_extra("lightning.pytorch", "lightning").Callback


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
        self._every = every_n_epochs
        self._sweep = TrainingSweep(
            perturbations=perturbations,
            samples=samples,
            mean=mean,
            std=std,
            data=data,
            seed=seed,
            prefix=prefix,
            model_options=model_options,
            sweep_options=sweep_options,
        )
        self.result: assay.Result | None = None

    def _run(self, sweep: TrainingSweep, trainer: Any, module: Any) -> "assay.Result":
        loaders = trainer.val_dataloaders
        loaders = list(loaders.values()) if isinstance(loaders, Mapping) else loaders
        loader = loaders[0] if isinstance(loaders, list | tuple) else loaders
        # FullyShardedDataParallel keeps the weights of the module that it wraps.
        model = trainer.strategy.model if is_fsdp_wrapper(trainer.strategy.model) else module
        device = trainer.strategy.root_device
        if has_batch_hooks(trainer, module):
            with rng.preserved(device), torch.no_grad():
                model = ThroughHooks(trainer, model, loader, uses_labels=sweep.data is None)
        return sweep.run(model, loader, device, trainer.world_size)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            self._run(self._sweep.trial(), trainer, pl_module)
        elif trainer.state.fn != "fit" or (trainer.current_epoch + 1) % self._every == 0:
            self.result = self._run(self._sweep, trainer, pl_module)
            # The greatest of equal values is that value, exactly.
            pl_module.log_dict(self._sweep.values(self.result), sync_dist=True, reduce_fx="max")
