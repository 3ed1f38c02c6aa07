"""Networks that turn images into features for FID, each with its way of resizing."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from assay.core.behaviour import Behaviour
from assay.core.errors import InputError, check_choice
from assay.core.fingerprint import fingerprint
from assay.core.hashing import file_digest
from assay.core.pixels import to_float
from assay.core.preprocessing import Preprocessing
from assay.generative import inception
from assay.models.adapters.huggingface import open_hub
from assay.models.adapters.registry import open_network
from assay.models.checkpoints import read_state
from assay.models.network import Digest, Network
from assay.models.options import Model
from assay.models.outputs import main_output
from assay.models.prepare import PreparedModel
from assay.models.probes import stand_in_samples
from assay.runner.context import Context

INCEPTION = "inception"
_FILTERS = {"pytorch-fid": ("bilinear", False), "clean-fid": ("bicubic", True)}
"""Each tool's filter, and whether it widens when shrinking. Both squash the whole image and round nothing."""


def _features(outputs: Any) -> torch.Tensor:
    if hasattr(outputs, "last_hidden_state"):  # A transformer without a pooler gives its class token.
        pooled = getattr(outputs, "pooler_output", None)
        return outputs.last_hidden_state[:, 0] if pooled is None else pooled
    return main_output(outputs)


@dataclass(frozen=True)
class Backbone:
    """A network, and the name of its resize: a tool's, or ``"model"`` for its own."""

    network: Network
    resize: str

    def lasting_digest(self) -> str:
        """For saved statistics, which outlive the libraries' versions: a hash of weights and kinds of layers only."""
        module = self.network.function
        if self.network.file_digest or not isinstance(module, torch.nn.Module):
            return self.network.weights_digest()() or ""
        return fingerprint((module.state_dict(), [type(layer).__name__ for layer in module.modules()]))

    @property
    def reading(self) -> Preprocessing:
        """What is left to the loader."""
        own = self.network.preprocessing
        return own if self.resize == "model" else Preprocessing(channels=own.channels)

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


@dataclass(frozen=True)
class Extractor:
    """A prepared backbone: a function from resized pixels to (n, d) float32 features."""

    backbone: Backbone
    model: PreparedModel
    weights: Digest
    behaviour: Behaviour

    @classmethod
    def of(cls, backbone: Backbone, context: Context, samples: Sequence[torch.Tensor] = ()) -> "Extractor":
        """Real `samples` are needed only for a network that has no size of its own."""
        network, settings = backbone.network, context.settings
        if network.preprocessing.size:
            samples = stand_in_samples(network.preprocessing, settings.device)
        weights, prepared = network.weights_digest(), context.prepare(network, samples)
        behaviour = prepared.behaviour(on_samples=bool(network.preprocessing.size))
        context.ranks.agree({"preprocessing": backbone.describe(), "behaviour": behaviour.as_json()})
        model = prepared.at_precision(getattr(torch, settings.precision), settings.compile)
        return cls(backbone, model, weights, behaviour)

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        outputs, name = self.model(pixels), self.backbone.network.name
        if outputs.ndim < 2 or outputs.numel() != len(pixels) * outputs.shape[1]:
            raise InputError(f"{name} must give one vector of features for each image, not {tuple(outputs.shape)}.")
        return outputs.reshape(len(pixels), -1).to(torch.float32, copy=True)


def _open_inception(weights: str | Path | None) -> Network:
    """A file of the user's own may hold other weights, and then says so in its name."""
    own = weights is not None and Path(weights).expanduser().is_file()
    path = Path(weights or "").expanduser() if own else inception.WEIGHTS.locate(weights)
    digest = file_digest(path) if own else inception.WEIGHTS.sha256
    other = digest != inception.WEIGHTS.sha256
    return Network(
        name=INCEPTION + f" ({path.name})" * other,
        function=inception.fid_inception(read_state(path, inception.WEIGHTS.sha256)),
        preprocessing=inception.PREPROCESSING,
        file_digest=lambda: digest,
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
    network = open_network(options, device)
    if network.detector:
        raise InputError(f"{network.name} does not give one vector of features for each image.")
    module: Any = network.function
    if getattr(module, "pretrained_cfg", None) and module.num_classes:
        module = copy.deepcopy(module)
        module.reset_classifier(0)
    return replace(network, function=module)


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
    return Backbone(replace(network, select=_features), resize)
