"""How an Engine runs things."""

import os
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.core.errors import InputError, check_choice, listing

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The Engine's options, checked. Nothing here loads torch until `device` is read."""

    wanted_device: str
    seed: int
    batch_size: int | None
    dtype: str
    loader: str
    distributed: bool
    compile: bool
    progress: bool | None
    frost_textures: Path | None
    expected: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_choice("device", self.wanted_device.partition(":")[0], ("auto", "cpu", "cuda"))
        check_choice("dtype", self.dtype, ("auto", "screened", "float32", "bfloat16", "float16"))
        check_choice("loader", self.loader, ("auto", "pillow", "dali"))
        if not isinstance(self.seed, Integral):
            raise InputError(f"seed must be a whole number, not {self.seed!r}.")
        if self.batch_size is not None and not (isinstance(self.batch_size, Integral) and self.batch_size > 0):
            raise InputError(f"batch_size must be a positive whole number, not {self.batch_size!r}.")

    @cached_property
    def device(self) -> "torch.device":
        import torch

        kind, _, index = self.wanted_device.partition(":")
        if kind == "cpu" or (kind == "auto" and not torch.cuda.is_available()):
            return torch.device("cpu")
        if f"cuda:{index or 0}" not in (present := [f"cuda:{own}" for own in range(torch.cuda.device_count())]):
            raise InputError(
                f"The device {self.wanted_device!r} is not there: torch sees {listing(present) or 'no GPU'}."
            )
        own = torch.cuda.current_device()
        if self.distributed and not own:  # Under torchrun each process takes its own GPU, unless it has chosen one.
            own = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        return torch.device("cuda", int(index or own))

    @property
    def precision(self) -> str:
        """The dtype whose predictions a job gives. Screening computes in float16, but gives float32's predictions."""
        return "float32" if self.dtype in ("auto", "screened") else self.dtype

    def describe(self) -> dict[str, Any]:
        return {"seed": self.seed, "dtype": self.precision, "compile": self.compile or None, "device": str(self.device)}

    def environment(self) -> dict[str, Any]:
        import torch

        from assay.results.environment import environment

        return environment(torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else None)
