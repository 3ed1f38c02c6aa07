"""`Engine.perturb_data`: a perturbed copy of a data set, written losslessly with its labels."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import torch

from assay.core.errors import InputError, listing
from assay.core.hashing import digest
from assay.core.preprocessing import Preprocessing, as_size
from assay.data.annotations.arrays import gather
from assay.data.annotations.base import SHARES, Hints
from assay.data.annotations.coco import encode_coco
from assay.data.batch import Batch
from assay.data.decode.masks import is_mask
from assay.data.options import as_data
from assay.data.sources.base import Source
from assay.data.sources.registry import open_source
from assay.jobs.perturb import without_model
from assay.perturb.base import Render
from assay.perturb.draws import Draws
from assay.perturb.geometry import Motion
from assay.runner.catalogue import known
from assay.runner.conditions import Selection, conditions, select
from assay.runner.driver import run_streams
from assay.runner.isolation import isolated
from assay.runner.job import Stream
from assay.runner.loading import open_loader, probe_samples
from assay.runner.progress import progress_bar
from assay.runner.settings import Settings
from assay.runner.step import Series
from assay.store.files import write_csv
from assay.store.new_folder import new_folder
from assay.store.png import write_png
from assay.tasks.records import Record
from assay.version import __version__

_MASK = np.empty((0, 0))
"""Stands for a mask that has been written."""


def _file_names(source: Source) -> list[str]:
    """Each sample's relative path with the suffix .png; where two would collide, the old suffix stays before it."""
    paths = [
        PurePosixPath(*(part.replace("..", "__").replace("\\", "%") for part in PurePosixPath(str(name)).parts))
        for name in source.shown_ids
    ]
    short = pd.Series([str(path.with_suffix(".png")) for path in paths])
    names = short.where(~short.str.casefold().duplicated(keep=False), [f"{path}.png" for path in paths])
    if len(clashes := names[names.duplicated()]):
        raise InputError(f"Several images would be written to {listing(clashes)}. Rename them.")
    return names.tolist()


def _write_labels(
    folders: Sequence[Path], source: Source, names: Sequence[str], seen: Mapping[int, tuple[Any, torch.Size]]
) -> None:
    """``labels.csv`` in each folder, or for boxes COCO's ``labels.json``. `seen` has each sample's label and size."""
    written = sorted(seen)
    paths, (labels, sizes) = [names[index] for index in written], zip(*(seen[index] for index in written), strict=True)
    if isinstance(labels[0], Mapping):
        boxes, classes = gather(labels, Hints(role="truth", format=source.label_layout), source.shown_name)
        boxes = boxes.scaled(np.array(sizes)[:, ::-1]) if source.label_layout in SHARES else boxes
        content = encode_coco(boxes, paths, sizes, source.annotations.classes if source.annotations else classes)
        for folder in folders:
            (folder / "labels.json").write_bytes(content)
        return
    columns: dict[str, Any] = {"label": labels}
    if is_mask(labels[0]):
        columns = {"mask": [f"../../masks/{path}" for path in paths]}
    elif source.label_columns:
        columns = dict(zip(source.label_columns, np.transpose(labels), strict=True))
    groups = source.shown_groups
    table = pd.DataFrame({"path": paths, **columns, "group": None if groups is None else groups[written]})
    for folder in folders:
        write_csv(folder / "labels.csv", table.dropna(axis=1))


def _identity(source: Source, plan: Sequence[Series], size: object, settings: Settings) -> str | None:
    """A hash that lets a stopped copy resume. It is None for a user's Dataset or function, which cannot be hashed."""
    source.pin()
    versions = [series.distortion.version for series in plan]
    if source.digest is None or None in versions or any(without_model(own.distortion).is_registered for own in plan):
        return None
    method = [(series.name, series.strengths) for series in plan], versions, size, settings.seed, source.scaling
    return digest([source.digest, repr(method), repr(source.pseudonymise), __version__])


def write_perturbed(
    data: Any, out: Path, perturbations: Selection, size: int | Sequence[int] | None, settings: Settings
) -> pd.DataFrame:
    """Write ``out/NAME/SEVERITY/`` with the images and their labels, for each condition; return the conditions."""
    source = open_source(options := as_data(data))
    plan = select(perturbations, known(settings.frost_textures), source.holds_volumes)
    loader = open_loader(
        source,
        Preprocessing(size=None if size is None else as_size(size, "size")),
        settings,
        skip_unreadable=options.skip_unreadable,
    )
    chosen, table = {series.name: without_model(series.distortion) for series in plan}, conditions(plan).iloc[1:].copy()
    table["unit"] = [chosen[name].unit for name in table["perturbation"]]
    table["folder"] = table["perturbation"] + "/" + table["severity"].astype(str)
    names, seen = _file_names(source), dict[int, tuple[Any, torch.Size]]()
    moving = [name for name, own in chosen.items() if isinstance(own, Motion)]

    def step(pool: Executor, root: Path, batch: Batch) -> Iterator[Record]:
        labels, keys = batch.labels or [None] * len(batch), loader.keys(batch)
        is_annotated = isinstance(labels[0], Mapping) or is_mask(labels[0])
        if size is not None and is_annotated:
            raise InputError(f"Images with boxes or masks are copied at their own size, not {size}. Drop --size.")
        if moving and is_annotated:
            raise InputError(f"A copy cannot hold boxes or masks as {listing(moving)} would move them. Use sweep.")
        for index, mask in zip(batch.indices, labels if is_mask(labels[0]) else (), strict=False):
            write_png(root / "masks" / names[index], mask.reshape(-1, *batch.pixels.shape[2:]).numpy())
        labels = [_MASK if is_mask(label) else label for label in labels]
        seen.update(
            (index, (label, batch.pixels.shape[2:]))
            for index, label in zip(batch.indices.tolist(), labels, strict=True)
        )
        calibration = loader.calibration(batch)

        @lru_cache(1)
        def renderer(name: str) -> Render:
            return chosen[name].renderer(batch.pixels, Draws.of(settings.seed, name, keys), calibration)

        for row in table.itertuples():
            paths = [root / row.folder / names[index] for index in batch.indices]
            if not all(map(Path.exists, paths)):
                list(pool.map(write_png, paths, renderer(row.perturbation)(row.strength, None).cpu().numpy()))
            yield {}

    with (
        isolated(settings.device),
        new_folder(out, _identity(source, plan, size, settings)) as root,
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
        loader.batches(np.arange(len(source))) as batches,
        progress_bar("perturb", len(source), 0, settings.progress) as advance,
    ):
        probe_samples(loader, settings.seed)  # This seeds a Dataset that draws random numbers.
        stream = Stream(
            batches=batches,
            step=partial(step, pool, root),
            records=len(table),
            sink=lambda _: None,
            batch_size=loader.batch_size,
        )
        run_streams([stream], advance)
        source.check_unchanged()
        if not seen:
            raise loader.nothing_readable()
        _write_labels([root / folder for folder in table["folder"]], source, names, seen)
        table = table.assign(images=len(seen), seed=settings.seed).reset_index(drop=True)
        write_csv(root / "conditions.csv", table)
        if len(skipped := loader.skipped()):
            write_csv(root / "skipped.csv", skipped)
    return table
