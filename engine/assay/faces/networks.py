"""From the user's choices to a network for each role, or the reason why there is none."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from assay.core.behaviour import Behaviour
from assay.core.errors import check_choice
from assay.core.preprocessing import Preprocessing
from assay.faces.defaults import DEFAULTS
from assay.faces.roles import SIDES, Roles
from assay.models.adapters.onnx import OnnxFunction
from assay.models.adapters.registry import open_network
from assay.models.network import Digest, Network
from assay.models.options import Model
from assay.models.outputs import main_output
from assay.models.probes import stand_in_samples
from assay.models.published import Unavailable
from assay.runner.context import Context


def _candidates(outputs: Any) -> torch.Tensor:
    """A detector may give a table of its own length for each image. Rows of zeros score 0."""
    if isinstance(outputs, list) and outputs and all(torch.is_tensor(own) and own.ndim == 2 for own in outputs):
        outputs = torch.nn.utils.rnn.pad_sequence(outputs, batch_first=True)
    rows = main_output(outputs)
    return torch.nn.functional.pad(rows, (0, 0, 0, 1)) if rows.ndim == 3 and not rows.shape[1] else rows


def _open(role: str, options: Model, device: torch.device) -> Network:
    network = open_network(options, device)
    size = network.preprocessing.size
    if network.detector:  # An ONNX output of three axes was taken for YOLO's.
        size = network.detector.size
    preprocessing = replace(network.preprocessing, size=size or (SIDES[role],) * 2, resize=None)
    select = _candidates if role == "detection" else main_output
    return replace(network, detector=None, preprocessing=preprocessing, select=select)


@dataclass
class FaceNetworks:
    """The networks that could be opened and their hashes, by role, and why each other role has none."""

    networks: dict[str, Network] = field(default_factory=dict)
    hashes: dict[str, Digest] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def lacking(self, *roles: str) -> str | None:
        """The reason for the first of `roles` that has no network."""
        return next((self.missing[role] for role in roles if role in self.missing), None)

    def prepare(self, context: Context) -> tuple[Roles, dict[str, Behaviour]]:
        """Always in float32: half precision cannot place a landmark within a pixel."""
        prepared = {
            role: context.prepare(network, stand_in_samples(network.preprocessing, context.settings.device))
            for role, network in self.networks.items()
        }
        models = {role: own.at_precision(torch.float32, context.settings.compile) for role, own in prepared.items()}
        roles = Roles(self.networks, models)
        return roles, {role: own.behaviour(on_samples=True) for role, own in prepared.items()}


def open_face_networks(
    needed: Collection[str], given: Mapping[str, Any], weights: str | Path | None, device: torch.device
) -> FaceNetworks:
    """Open the `needed` roles: with the network `given` for one, with none if that is None, or with its default."""
    for role in given:
        check_choice("face network role", role, DEFAULTS)
    opened = FaceNetworks()
    for role, default in DEFAULTS.items():
        if role not in needed:
            continue
        if role not in given:
            try:
                path = default.weights.locate(weights)
            except Unavailable as error:
                opened.missing[role] = f"there is no {role} network: {error}"
                continue
            network = replace(_open(role, default.build(path), device), name=default.name)
            opened.hashes[role] = network.weights_digest()
        elif (choice := given[role]) is None:
            opened.missing[role] = f"the {role} network was turned off"
            continue
        else:
            network = _open(role, choice if isinstance(choice, Model) else Model(choice), device)
            opened.hashes[role] = network.weights_digest()
            own = network.preprocessing
            if isinstance(network.function, OnnxFunction) and (own.mean, own.std) == ((0,), Preprocessing.std):
                opened.notes.append(
                    f"{network.name} got RGB in [0, 1]. If it needs another range, use assay.Model(mean=..., std=...)."
                )
        opened.networks[role] = network
        opened.notes += network.notes
    return opened
