"""Sweeps whose corrupted images already lie on disk, as those of ImageNet-C and CIFAR-C do."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from assay.core.errors import InputError, listing
from assay.data.batch import Batch
from assay.data.loader import load
from assay.data.options import Data
from assay.data.sources.cifar_c import CorruptedArrays, find_arrays
from assay.data.sources.imagenet_c import CorruptedTree, find_corruptions
from assay.metrics.corruption_error import ALEXNET, corruption_error, relative_corruption_error
from assay.metrics.measures import Measures
from assay.perturb.base import Distortion
from assay.perturb.draws import Draws
from assay.runner.catalogue import SUITES
from assay.runner.conditions import Selection, select
from assay.runner.step import FormatOf, PerturbationSeries, Series, Step
from assay_kernels.normalise import normalise

Corrupted = CorruptedTree | CorruptedArrays

_NAMES = (*SUITES["imagenet-c"], *SUITES["imagenet-c-extra"])
_OFFICIAL_IMAGES = 50_000
NO_CLEAN = "the folder holds no clean images; name them with --clean (assay.Data(clean=...))"


@dataclass(frozen=True)
class StoredSeries(PerturbationSeries):
    """A corruption that is read, not computed."""

    tree: Corrupted

    def versions(self, step: Step, batch: Batch, draws: Draws, format_of: FormatOf) -> Iterator[torch.Tensor]:
        reading = step.loader.reading
        files, preprocessing = self.tree.versions(self.name, self.severities, batch.indices, reading.preprocessing)
        reading = replace(reading, preprocessing=preprocessing, may_skip=False, skipped={})
        arrived: dict[int, torch.Tensor] = {}
        with closing(load(files, np.arange(len(files)), reading, len(batch))) as pieces:
            for start in range(0, len(files), len(batch)):
                wanted = range(start, start + len(batch))
                while not all(index in arrived for index in wanted):
                    piece = next(pieces)
                    arrived |= zip(piece.indices.tolist(), piece.pixels, strict=True)
                pixels = torch.stack(torch.broadcast_tensors(*(arrived.pop(index) for index in wanted)))
                yield normalise(pixels, format_of(pixels))


def open_tree(data: Data) -> Corrupted | None:
    """The tree that `data` names, if it names one."""
    root = Path(data.source).expanduser() if isinstance(data.source, str | os.PathLike) else None
    if root is not None and (files := find_arrays(root, _NAMES)):
        return CorruptedArrays.open(root, files)
    if root is None or not (folders := find_corruptions(root, _NAMES)):
        return None
    if data.skip_unreadable:
        raise InputError(f"The ImageNet-C tree {root} is scored whole. Drop --skip-unreadable (skip_unreadable=).")
    return CorruptedTree.open(root, folders)


def stored_plan(tree: Corrupted, selection: Selection | None) -> list[Series]:
    """By default, the common corruptions that the tree has; failing those, the others."""
    entries = {name: Distortion(name=name, measured=False) for name in _NAMES}
    plan = select(
        selection or [name for name in tree.names if name in ALEXNET] or list(tree.names), entries, lambda: False
    )
    if absent := [series.name for series in plan if series.name not in tree.names]:
        raise InputError(f"{tree.root} has no images for {listing(absent)}.")
    versions = (tree.checked_digest(series.name, series.severities) for series in plan)
    return [
        StoredSeries(replace(series.distortion, version=version), series.strengths, tree)
        for series, version in zip(plan, versions, strict=True)
    ]


def add_corruption_errors(totals: Measures, table: pd.DataFrame, tree: Corrupted) -> list[str]:
    """Add mCE, relative mCE and each corruption's CE, from a sweep's table. Returns notes."""
    if not isinstance(tree, CorruptedTree):
        return []
    if not tree.official:
        return ["The tree lacks ImageNet-C's 1,000 WordNet folders or its 224 pixels, so it has no mCE."]
    errors = 1 - table.groupby("perturbation")["accuracy"].agg(
        lambda values: values.mean() if len(values) == 5 else np.nan
    )
    errors, clean_error = errors.reindex(list(ALEXNET)), 1 - table["accuracy"].iloc[0]
    why = f"it needs all 15 corruptions at all five severities, and lacks {listing(errors.index[errors.isna()], 3)}"
    totals.add("mce", np.mean([corruption_error(*entry) for entry in errors.items()]), why)
    relative = np.mean([relative_corruption_error(name, error, clean_error) for name, error in errors.items()])
    totals.add("relative_mce", relative, why if errors.isna().any() else NO_CLEAN)
    for name, error in errors.dropna().items():
        totals.add(f"ce/{name}", corruption_error(name, error))
    if len(tree.first) == _OFFICIAL_IMAGES:
        return []
    return [
        f"The tree has {len(tree.first):,} of ImageNet-C's {_OFFICIAL_IMAGES:,} images; published mCEs use them all."
    ]
