"""How a segmenter is run: whole or in windows, and on volumes or on their slices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from assay.core import rng
from assay.core.calibration import Scan
from assay.core.errors import InputError, check_choice
from assay.core.frames import NO_TURN
from assay.core.preprocessing import as_size
from assay.data.sources.base import Source
from assay.models.network import Network
from assay.models.options import Model
from assay.models.segmenters import Segmenter, Slicing


def _regions(given: bool | Sequence[int | Sequence[int]] | None) -> tuple[tuple[int, ...], ...] | None:
    if given is None or isinstance(given, bool):
        return () if given else None
    regions = tuple(tuple(np.atleast_1d(own).tolist()) for own in given)
    if not all(region and all(isinstance(value, int) and 0 < value < 255 for value in region) for region in regions):
        raise InputError(f"sigmoid takes True, or for each output the mask's values that it covers; not {given!r}.")
    return regions


def with_segmenter(network: Network, options: Model) -> Network:
    if options.resize is not None:
        raise InputError("A segmenter is scored on the whole mask, so its input cannot be cropped. Drop resize.")
    patch = None if options.patch is None else as_size(options.patch, "patch")[: np.size(options.patch)]
    segmenter = replace(network.segmenter or Segmenter(), patch=patch, sigmoid=_regions(options.sigmoid))
    # A graph's fixed size is then that of the window, not of the image.
    whole = replace(network.preprocessing, size=None if patch else network.preprocessing.size, resize=None)
    is_sized = patch or options.size is not None
    return replace(network, segmenter=replace(segmenter, size=None) if is_sized else segmenter, preprocessing=whole)


def _takes_images(network: Network) -> bool:
    """Whether its size, its window or its layers show that a model has two axes."""
    assert network.segmenter is not None
    if len(sides := network.preprocessing.size or network.segmenter.patch or ()) > 1:
        return len(sides) == 2
    layers = list(network.function.modules()) if isinstance(network.function, nn.Module) else []
    return any(isinstance(own, nn.Conv2d) for own in layers) and not any(isinstance(own, nn.Conv3d) for own in layers)


def _slicing(scan: Scan, source: Source, axis: int | None) -> Slicing:
    """A model for images was trained on slices as their files hold them, unless the user states an orientation."""
    turn = NO_TURN if source.states_orientation or scan.turn.is_none else scan.turn
    return Slicing(
        axis=(scan.through if turn.is_none else turn.order[scan.through]) if axis is None else axis,
        turn=turn,
        is_stated=axis is not None,
    )


def over_slices(network: Network, options: Model, source: Source) -> Network:
    """The network, set to run over each volume's slices if it takes images and the data holds volumes."""
    if options.slices is False or (options.slices is None and not _takes_images(network)):
        return network
    if (axis := None if isinstance(options.slices, bool) else options.slices) is not None:
        check_choice("axis for slices", str(axis), ("0", "1", "2"))
    scan, _ = rng.watched(source.first_scan, torch.device("cpu"))
    if scan is None or len(scan.shape) == 2:
        return network
    assert network.segmenter is not None
    size = network.preprocessing.size or network.segmenter.size
    segmenter = replace(network.segmenter, slicing=_slicing(scan, source, axis), size=size)
    return replace(network, segmenter=segmenter, preprocessing=replace(network.preprocessing, size=None))


def check_slicing(segmenter: Segmenter, scans: Sequence[Scan], source: Source) -> None:
    if (own := segmenter.slicing) and any(
        _slicing(scan, source, own.axis if own.is_stated else None) != own for scan in scans
    ):
        raise InputError(
            "The volumes are stored along different axes, so their slices would not reach the model alike. "
            "Give --orientation, such as RAS or stored, and the axis across the slices with --slices."
        )
