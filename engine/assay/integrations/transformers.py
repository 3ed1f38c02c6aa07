"""A callback for the Hugging Face Trainer that sweeps the model whenever it is evaluated."""

import inspect
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torch import nn
from torch.utils.data import DataLoader

import assay
from assay.core.errors import import_extra
from assay.core.pixels import Normalisation
from assay.integrations.sweeps import TrainingSweep
from assay.models.adapters.huggingface import processor_normalisation

if TYPE_CHECKING:
    from transformers import Trainer, TrainerCallback

    from assay.runner.conditions import Selection
else:
    Trainer, TrainerCallback = (
        getattr(import_extra("transformers", "hub"), name) for name in ("Trainer", "TrainerCallback")
    )


def _calling_trainer() -> Any:
    """A callback is not told its Trainer, and only the Trainer can log to the trackers in its ``report_to``."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    assert frame, "Only a Trainer calls its callbacks."
    return frame.f_locals["self"]


def _normalisation(processor: Any) -> Normalisation | None:
    """That of the Trainer's image processor, if it was given one."""
    processor = getattr(processor, "image_processor", processor)
    if not hasattr(processor, "image_mean"):
        return None
    found = processor_normalisation(processor, processor.to_dict())
    return found.mean, found.std


def _whole(loader: Any) -> DataLoader[Any]:
    """The evaluation loader without the sampler by which Accelerate splits and pads it for each rank."""
    shared = ("collate_fn", "num_workers", "worker_init_fn", "multiprocessing_context")
    return DataLoader(loader.dataset, **{name: getattr(loader, name) for name in shared})


@contextmanager
def _in_float32(model: nn.Module) -> Iterator[None]:
    """For mixed precision, Accelerate replaces ``forward`` by one under autocast, and keeps the original."""
    wrapped = [
        (vars(layer), layer.forward)
        for layer in model.modules()
        if {"forward", "_original_forward"} <= vars(layer).keys()
    ]
    try:
        for attributes, _ in wrapped:
            attributes["forward"] = attributes["_original_forward"]
        yield
    finally:
        for attributes, forward in wrapped:
            attributes["forward"] = forward


class RobustnessCallback(TrainerCallback):
    """After each evaluation, logs ``eval_assay/clean``, ``eval_assay/mpc``, ``eval_assay/rpc`` and the like.

    They are among the evaluation's metrics, so ``metric_for_best_model="assay/mpc"`` works. The ranks share the sweep,
    and all get the same values. Training goes on exactly as it would without it.

    Args:
        perturbations: As in `Engine.sweep`; attacks too.
        samples: The size of a seeded subset that is the same every time; None for all.
        mean: With `std`, how the evaluation set's images are normalised. By default, as the Trainer's
            ``processing_class`` does it; without one, they have to be in [0, 1].
        std: See `mean`.
        data: Anything that `Engine.sweep` takes, in place of the evaluation set.
        model_options: For `assay.Model`, such as ``{"task": "segmentation"}``.
        sweep_options: For `Engine.sweep`, such as ``{"attack_steps": 5}``.

    Attributes:
        result: The latest sweep.
    """

    def __init__(
        self,
        perturbations: "Selection" = "quick",
        *,
        samples: int | None = 512,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        data: Any = None,
        seed: int = 0,
        prefix: str = "assay/",
        model_options: Mapping[str, Any] | None = None,
        sweep_options: Mapping[str, Any] | None = None,
    ) -> None:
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

    def _run(self, sweep: TrainingSweep, trainer: Any, loader: Any) -> "assay.Result":
        normalised = _normalisation(trainer.processing_class)
        with _in_float32(trainer.model):
            return sweep.run(trainer.model, _whole(loader), trainer.args.device, trainer.args.world_size, normalised)

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        trainer = _calling_trainer()
        if args.eval_strategy == "no":
            warnings.warn(
                'RobustnessCallback sweeps when the Trainer evaluates, and eval_strategy is "no". '
                'Set it to "epoch" or "steps" to follow robustness during training.',
                stacklevel=1,
            )
            return
        # Callbacks that read the metrics, as early stopping does, have to come after this one.
        handler = trainer.callback_handler
        handler.callbacks = sorted(handler.callbacks, key=lambda callback: callback is not self)
        first = next(iter(trainer.eval_dataset)) if isinstance(trainer.eval_dataset, dict) else None
        self._run(self._sweep.trial(), trainer, trainer.get_eval_dataloader(first))

    def on_evaluate(self, args: Any, state: Any, control: Any, *, metrics: dict[str, float], **others: Any) -> None:
        trainer = _calling_trainer()
        self.result = self._run(self._sweep, trainer, others["eval_dataloader"])
        # The Trainer's own names begin with "eval_", or with that and the evaluation set's name if there are several.
        start = min(
            (name.removesuffix("runtime") for name in metrics if name.endswith("_runtime")), key=len, default="eval_"
        )
        metrics.update(values := {start + name: value for name, value in self._sweep.values(self.result).items()})
        trainer.log({name: value for name, value in values.items() if not math.isnan(value)})
