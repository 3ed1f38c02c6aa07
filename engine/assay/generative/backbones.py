"""Networks that turn images into features for FID, each with its way of resizing."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from assay.core.errors import InputError, check_choice
from assay.core.fingerprint import fingerprint
from assay.core.hashing import file_digest
from assay.core.pixels import to_float
from assay.core.preprocessing import Preprocessing
from assay.generative import inception
from assay.models.adapters.huggingface import open_hub
from assay.models.adapters.registry import DataHints, open_model
from assay.models.checkpoints import read_state
from assay.models.network import Network
from assay.models.options import Model

INCEPTION = "inception"
_FILTERS = {"pytorch-fid": ("bilinear", False), "clean-fid": ("bicubic", True)}
"""Each tool's filter, and whether it widens when shrinking. Both squash the whole image and round nothing."""


@dataclass(frozen=True)
class Backbone:
    """A network, a hash of its weights, and the name of its resize: a tool's, or ``"model"`` for its own."""

    network: Network
    weights: str | None
    resize: str

    @property
    def reading(self) -> Preprocessing:
        """What is left to the loader."""
        own = self.network.preprocessing
        return own if self.resize == "model" else Preprocessing(channels=own.channels)

    def content_digest(self) -> str | None:
        """For a run's identity, which also covers the user's code."""
        return self.network.digest or self.network.content_digest()

    def resized(self, pixels: torch.Tensor) -> torch.Tensor:
        """The rest of the way from the loader's pixels to the network's size."""
        if self.resize == "model":
            return pixels
        mode, antialias = _FILTERS[self.resize]
        size = self.network.preprocessing.size
        return torch.nn.functional.interpolate(to_float(pixels), size, mode=mode, antialias=antialias).clamp_(0, 1)

    def describe(self) -> str:
        """Everything that is done to an image, in words that saved statistics are compared by."""
        own = self.network.preprocessing
        geometry = own.describe()["geometry"] if self.resize == "model" else "{} x {}".format(*own.size or ())
        mean, std = (", ".join(f"{value:.6g}" for value in values) for values in (own.mean, own.std))
        return f"{self.resize}: {geometry}; mean {mean}; std {std}"

    @contextmanager
    def running(self, device: torch.device, dtype: torch.dtype) -> Iterator[Callable[[torch.Tensor], torch.Tensor]]:
        """Yield a function from resized pixels to (n, d) float32 features."""
        with self.network.running(device, dtype) as forward:
            yield lambda pixels: self._features(forward(pixels), len(pixels), device)

    def _features(self, outputs: Any, count: int, device: torch.device) -> torch.Tensor:
        if hasattr(outputs, "last_hidden_state"):  # A transformer without a pooler gives its class token.
            pooled = getattr(outputs, "pooler_output", None)
            outputs = outputs.last_hidden_state[:, 0] if pooled is None else pooled
        if not torch.is_tensor(outputs) or outputs.ndim < 2 or outputs.numel() != count * outputs.shape[1]:
            given = f"shape {tuple(outputs.shape)}" if torch.is_tensor(outputs) else f"a {type(outputs).__name__}"
            raise InputError(f"{self.network.name} must give one vector of features for each image, not {given}.")
        return outputs.reshape(count, -1).to(device, torch.float32, copy=True)


def _open_inception(weights: str | Path | None) -> Network:
    """A file of the user's own may hold other weights, and then says so in its name."""
    own = weights is not None and Path(weights).expanduser().is_file()
    path = Path(weights or "").expanduser() if own else inception.WEIGHTS.locate(weights)
    digest = file_digest(path) if own else inception.WEIGHTS.sha256
    other = digest != inception.WEIGHTS.sha256
    return Network(
        name=INCEPTION + f" ({path.name})" * other,
        function=inception.fid_inception(read_state(path)),
        preprocessing=inception.PREPROCESSING,
        digest=digest,
        notes=[f"{path.name} is not FID's published Inception, so the scores compare with no published ones."] * other,
    )


def _open_other(options: Model, device: torch.device) -> Network:
    given = options.module
    if isinstance(given, str) and given.startswith("torchvision:"):
        raise InputError(f"{given} gives class scores, not features. Use its timm name, or a module without its head.")
    if isinstance(given, str) and given.startswith("hf:"):
        if options != Model(given):
            raise InputError("A hub backbone brings its own weights and preprocessing. Give its name alone.")
        return open_hub(given.removeprefix("hf:"), None, headless=True)
    network = open_model(options, device, DataHints(from_files=True))
    if network.detector:
        raise InputError(f"{network.name} does not give one vector of features for each image.")
    module: Any = network.function
    if getattr(module, "pretrained_cfg", None) and module.num_classes:
        module = copy.deepcopy(module)
        module.reset_classifier(0)
    return replace(network, function=module)


def _lasting_hash(function: Any) -> str | None:
    """Of weights and kinds of layers only: saved statistics outlive the libraries' versions, and their attributes."""
    if not isinstance(function, torch.nn.Module):
        return fingerprint(function)
    return fingerprint((function.state_dict(), [type(part).__name__ for part in function.modules()]))


def open_backbone(given: Any, weights: str | Path | None, resize: str | None, device: torch.device) -> Backbone:
    """`weights` is a folder of published weights, or a checkpoint for this network."""
    if isinstance(given, str) and given == INCEPTION:
        network = _open_inception(weights)
        resize = resize or "pytorch-fid"
    else:
        options = given if isinstance(given, Model) else Model(given)
        if weights is not None and not Path(weights).expanduser().is_dir():
            options = replace(options, weights=weights)
        network = _open_other(options, device)
    resize = resize or "model"
    check_choice("resize", resize, (*_FILTERS, "model"))
    if resize != "model" and network.preprocessing.size is None:
        raise InputError(f"The resize {resize!r} needs the network's size: assay.Model(network, size=...).")
    return Backbone(network, network.digest or _lasting_hash(network.function), resize)
