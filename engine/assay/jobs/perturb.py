"""Perturbed images without a model: as a tensor, or as a lossless copy of a data set."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from assay.data.batch import Batch, send
from assay.data.opening import open_source
from assay.data.source import Source
from assay.errors import InputError, check_choice, listing
from assay.hashing import key_of
from assay.jobs.catalogue import known
from assay.jobs.inputs import Feed, as_data
from assay.jobs.plan import Selection, select
from assay.perturb.base import Perturbation, Scale
from assay.perturb.draws import Draws
from assay.pixels import as_pixels, as_tensor
from assay.preprocessing import Preprocessing, as_size
from assay.results.files import new_folder, write_csv
from assay.runner.guest import as_guest
from assay.runner.loop import Loop
from assay.runner.progress import progress_bar
from assay.runner.settings import Settings
from assay.tasks.base import Record


def _keys(keys: Any, count: int, device: torch.device) -> torch.Tensor:
    if keys is None:
        return torch.arange(count, device=device)
    if not isinstance(keys, torch.Tensor):
        given = [keys] if isinstance(keys, str | int) else keys
        if not all(isinstance(key, str | int | np.integer) for key in given):
            raise InputError("keys must be whole numbers, or paths as text.")
        numbers = [key_of(key) if isinstance(key, str) else int(key) for key in given]
        keys = torch.from_numpy(np.array([number % 2**64 for number in numbers], np.uint64).view(np.int64))
    if keys.shape != (count,) or keys.is_floating_point():
        raise InputError(f"{count} images need {count} whole-number keys, not {tuple(keys.shape)} of {keys.dtype}.")
    return send(keys.long(), device)


def _without_model(scale: Scale) -> Perturbation:
    if not isinstance(scale, Perturbation):
        raise InputError(f"{scale.name} is an attack, which needs a model. Use it in a sweep.")
    return scale


def perturb_images(
    images: Any, name: str, severity: int | None, strength: float | None, keys: Any, settings: Settings
) -> torch.Tensor:
    check_choice("perturbation", name, entries := known(settings.frost_textures))
    perturbation = _without_model(entries[name])
    if (severity is None) == (strength is None):
        raise InputError(f"Give {name} either a severity (1 to {len(perturbation.severities)}) or a strength.")
    amount = perturbation.at(severity) if strength is None else perturbation.checked(strength)
    given = as_tensor(images)
    pixels = as_pixels(given.unsqueeze(0) if given.ndim == 3 else given)
    with torch.autocast("cuda" if pixels.is_cuda else "cpu", enabled=False):
        result = perturbation(pixels, amount, Draws.of(settings.seed, name, _keys(keys, len(pixels), pixels.device)))
    result = result.mul(65535).round_() if given.dtype == torch.uint16 else result
    return result.to(given.dtype).reshape(given.shape)


def _file_names(source: Source) -> list[str]:
    """Each sample's relative path with the suffix .png; where two would collide, the old suffix stays before it."""
    paths = [
        PurePosixPath(*(part.replace("..", "__") for part in PurePosixPath(str(name)).parts)) for name in source.ids
    ]
    short = pd.Series([str(path.with_suffix(".png")) for path in paths])
    names = short.where(~short.str.casefold().duplicated(keep=False), [f"{path}.png" for path in paths])
    if len(clashes := names[names.duplicated()]):
        raise InputError(f"Several images would be written to {listing(clashes)}. Rename them.")
    return names.tolist()


def _write_png(path: Path, pixels: np.ndarray) -> None:
    if pixels.ndim != 3 or len(pixels) not in ((1, 3) if pixels.dtype == np.uint8 else (1,)):
        raise InputError(f"PNG holds 8-bit grey or RGB, or 16-bit grey, not {pixels.dtype} of shape {pixels.shape}.")
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels * 65535).astype(np.uint16)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels[0]) if len(pixels) == 1 else Image.merge("RGB", [*map(Image.fromarray, pixels)])
    image.save(path, compress_level=1)


def write_perturbed(
    data: Any, out: Path, perturbations: Selection, size: int | Sequence[int] | None, settings: Settings
) -> pd.DataFrame:
    """Write ``out/NAME/SEVERITY/`` with the images and their ``labels.csv``, for each condition; return those."""
    plan, options = select(perturbations, known(settings.frost_textures)), as_data(data)
    source = open_source(options)
    feed = Feed.of(source, options, Preprocessing(size=None if size is None else as_size(size, "size")), settings)
    conditions = [
        (_without_model(series.scale), *level)
        for series in plan
        for level in zip(series.severities, series.strengths, strict=True)
    ]
    folders = [f"{scale.name}/{severity}" for scale, severity, _ in conditions]
    names, labels = _file_names(source), dict[int, Any]()

    def step(pool: Executor, root: Path, batch: Batch) -> Iterator[Record]:
        labels.update(zip(batch.indices.tolist(), batch.labels or [None] * len(batch), strict=True))
        keys = feed.keys(batch)
        for folder, (scale, _, strength) in zip(folders, conditions, strict=True):
            pixels = scale(batch.pixels, strength, Draws.of(settings.seed, scale.name, keys)).cpu().numpy()
            list(pool.map(_write_png, [root / folder / names[index] for index in batch.indices], pixels))
            yield {}

    with (
        as_guest(settings.device, settings.seed),
        new_folder(out) as root,
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
        feed.batches(np.arange(len(source))) as batches,
        progress_bar("perturb", len(source), 0, settings.progress) as advance,
    ):
        Loop(lambda batch: step(pool, root, batch), len(folders), feed.batch_size, lambda tables: None, advance).run(
            batches
        )
        if not (written := sorted(labels)):
            raise InputError("None of the files can be read.")
        listed = pd.DataFrame(
            {"path": [names[index] for index in written], "label": [labels[index] for index in written]}
        )
        listed["group"] = None if source.groups is None else source.groups[written]
        for folder in folders:
            write_csv(root / folder / "labels.csv", listed.dropna(axis=1))
        rows = [(scale.name, severity, strength, scale.unit) for scale, severity, strength in conditions]
        table = pd.DataFrame(rows, columns=["perturbation", "severity", "strength", "unit"])
        table = table.assign(folder=folders, images=len(written), seed=settings.seed)
        write_csv(root / "conditions.csv", table)
        if len(skipped := feed.skipped()):
            write_csv(root / "skipped.csv", skipped)
    return table
