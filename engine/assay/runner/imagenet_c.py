"""Sweeps whose corrupted images already lie on disk, as the official ImageNet-C's do."""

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
from assay.data.sources.files import FileSource
from assay.data.sources.imagenet_c import CorruptedTree, find_corruptions
from assay.metrics.corruption_error import ALEXNET, corruption_error, relative_corruption_error
from assay.metrics.measures import Measures
from assay.perturb.base import Distortion
from assay.perturb.draws import Draws
from assay.runner.catalogue import SUITES
from assay.runner.conditions import Selection, select
from assay.runner.step import FormatOf, PerturbationSeries, Series, Step
from assay_kernels.normalise import normalise

_NAMES = (*SUITES["imagenet-c"], *SUITES["imagenet-c-extra"])
_OFFICIAL_IMAGES = 50_000
NO_CLEAN = "the tree holds no clean images; name their folder with --clean (assay.Data(clean=...))"


@dataclass(frozen=True)
class StoredSeries(PerturbationSeries):
    """A corruption that is read, not computed."""

    tree: CorruptedTree

    def versions(self, step: Step, batch: Batch, draws: Draws, format_of: FormatOf) -> Iterator[torch.Tensor]:
        """The batch's images at each severity. They were cropped before they were corrupted, so they are not again."""
        first, severities, reading = self.tree.first, self.severities, step.loader.reading
        ids = np.array([f"{severity}/{name}" for severity in severities for name in first.ids[batch.indices]], object)
        files = FileSource(name=self.name, root=self.tree.folders[self.name], ids=ids, keys=np.arange(len(ids)))
        uncropped = replace(
            reading, preprocessing=replace(reading.preprocessing, resize=None), may_skip=False, skipped={}
        )
        arrived: dict[int, torch.Tensor] = {}
        with closing(load(files, np.arange(len(ids)), uncropped, len(batch))) as pieces:
            for start in range(0, len(ids), len(batch)):
                wanted = range(start, start + len(batch))
                while not all(index in arrived for index in wanted):
                    piece = next(pieces)
                    arrived |= zip(piece.indices.tolist(), piece.pixels, strict=True)
                pixels = torch.stack(torch.broadcast_tensors(*(arrived.pop(index) for index in wanted)))
                yield normalise(pixels, format_of(pixels))


def open_tree(data: Data) -> CorruptedTree | None:
    """The tree that `data` names, if it names one."""
    root = Path(data.source).expanduser() if isinstance(data.source, str | os.PathLike) else None
    if root is None or not (folders := find_corruptions(root, _NAMES)):
        return None
    if data.skip_unreadable:
        raise InputError("An ImageNet-C tree is scored whole: files cannot be skipped.")
    return CorruptedTree.open(root, folders)


def stored_plan(tree: CorruptedTree, selection: Selection | None) -> list[Series]:
    """By default, the common corruptions that the tree has; failing those, the others."""
    entries = {name: Distortion(name=name, measured=False) for name in _NAMES}
    plan = select(
        selection or [name for name in tree.folders if name in ALEXNET] or list(tree.folders), entries, lambda: False
    )
    if absent := [series.name for series in plan if series.name not in tree.folders]:
        raise InputError(f"{tree.root} has no folder for {listing(absent)}.")
    versions = (tree.checked_digest(series.name, series.severities) for series in plan)
    return [
        StoredSeries(replace(series.distortion, version=version), series.strengths, tree)
        for series, version in zip(plan, versions, strict=True)
    ]


def add_corruption_errors(totals: Measures, table: pd.DataFrame, tree: CorruptedTree) -> list[str]:
    """Add mCE, relative mCE and each corruption's CE, from a sweep's table. Returns notes."""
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
