"""`assay.Engine`: one method per job."""

from pathlib import Path
from typing import TYPE_CHECKING

from assay.facade.clusters import ClusterJobs
from assay.facade.detections import BoxJobs
from assay.facade.generative import GenerativeJobs
from assay.facade.perturbations import PerturbationJobs
from assay.runner.settings import Settings

if TYPE_CHECKING:
    import torch


class Engine(ClusterJobs, BoxJobs, GenerativeJobs, PerturbationJobs):
    """Runs Assay's jobs. Bad or ambiguous input raises `assay.InputError`.

    Args:
        device: ``"auto"`` (a GPU if there is one), ``"cpu"``, ``"cuda"`` or ``"cuda:1"``.
        seed: Decides every random draw, together with each sample's key.
        batch_size: By default chosen from the image size and the device. It changes no result.
        dtype: ``"float32"``, with TF32 off; or ``"bfloat16"`` or ``"float16"`` to run the model under autocast.
        loader: ``"pillow"``, ``"dali"``, or ``"auto"``: DALI on a GPU where it is installed.
        distributed: Share each job between the ranks of torch.distributed, which must all make the same calls and
            all get the result. Otherwise an Engine works in its own process and waits for no other rank.
        compile: Run the model through `torch.compile`. With this or a lower `dtype`, results state their agreement
            with plain float32.
        progress: Whether to show a bar on stderr; by default only on a terminal.
        frost_textures: A folder of photographs for `frost` to use instead of its procedural ones.

    Example:
        >>> engine = Engine(seed=1)
        >>> result = engine.sweep("timm:resnet18.a1_in1k", "val/", "quick", out="runs/resnet18")  # doctest: +SKIP
    """

    def __init__(
        self,
        device: "str | torch.device" = "auto",
        seed: int = 0,
        batch_size: int | None = None,
        dtype: "str | torch.dtype" = "float32",
        loader: str = "auto",
        distributed: bool = False,
        *,
        compile: bool = False,
        progress: bool | None = None,
        frost_textures: str | Path | None = None,
    ) -> None:
        self._settings = Settings(
            wanted_device=str(device),
            seed=seed.__index__() if hasattr(seed, "__index__") else seed,
            batch_size=batch_size,
            dtype=str(dtype).removeprefix("torch."),
            loader=loader,
            distributed=bool(distributed),
            compile=bool(compile),
            progress=progress,
            frost_textures=None if frost_textures is None else Path(frost_textures).expanduser(),
        )

    @property
    def device(self) -> "torch.device":
        return self._settings.device
