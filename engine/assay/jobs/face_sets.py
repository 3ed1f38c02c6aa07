"""`Engine.face_sets`: the four face-swap test sets, written from a folder of faces by identity."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.core.errors import InputError, check_choice
from assay.core.pixels import to_dtype
from assay.core.preprocessing import Preprocessing
from assay.data.batch import Batch
from assay.data.loader import Loader
from assay.data.options import as_data
from assay.data.sources.files import FileSource
from assay.data.sources.registry import open_source
from assay.faces.bundles import Bundles
from assay.faces.formulas import NATURAL_SIDES
from assay.faces.geometry import Images
from assay.faces.measuring import covered_share
from assay.faces.networks import FaceNetworks, open_face_networks
from assay.faces.occluders import occlude
from assay.faces.pairing import choose
from assay.faces.pairs import SET_NAMES
from assay.faces.roles import SIDES, Roles
from assay.faces.scoring import CRITERIA
from assay.faces.swappers import stretched
from assay.perturb.draws import Draws
from assay.runner.driver import job_context, run_streams
from assay.runner.job import Stream
from assay.runner.loading import open_loader
from assay.runner.progress import progress_bar
from assay.runner.settings import Settings
from assay.store.files import write_csv
from assay.store.new_folder import new_folder
from assay.store.png import write_png
from assay.tasks.records import Record

SIZES = {"natural": 2000, "high_res": 2000, "occlusion": 200, "pose": 200}


@dataclass(frozen=True, kw_only=True)
class Order:
    """What the user asked for; see `Engine.face_sets`."""

    faces: Any
    out: Path
    sizes: Mapping[str, int] | None
    occluders: bool
    outlines: bool
    weights: str | Path | None
    face_networks: Mapping[str, Any] | None


def _images(batch: Batch) -> list[torch.Tensor]:
    return [bundle["image"] for bundle in batch.labels or ()]


def _path(kind: str, index: int) -> str:
    return f"{kind}/{index:06}.png"


@dataclass(frozen=True)
class _Builder:
    loader: Loader
    roles: Roles
    settings: Settings
    root: Path
    pool: Executor

    def _step(self, batch: Batch) -> Iterator[Record]:
        roles, images = self.roles, Images.of(_images(batch))
        faces = roles.detect(images)
        values = {}
        if roles.has("pose"):
            values["yaw"], values["pitch"] = roles.angles(images, faces).unbind(dim=1)
        if roles.has("landmarks", "segmentation"):
            outline = roles.landmarks(images, faces).outline(faces.frames())
            values["covered"] = covered_share(~roles.visible(images, faces), outline)
        found = {name: torch.where(faces.found, own, torch.nan) for name, own in values.items()}
        yield {"faces": faces.count, "side": torch.tensor([min(own.shape[1:]) for own in _images(batch)]), **found}

    def measure(self) -> pd.DataFrame:
        count, tables = len(self.loader.source), list[pa.Table]()
        with (
            self.loader.batches(np.arange(count)) as batches,
            progress_bar("face sets", count, 0, self.settings.progress) as advance,
        ):
            size = self.loader.batch_size
            run_streams(
                [Stream(batches=batches, step=self._step, records=1, sink=tables.extend, batch_size=size)], advance
            )
        measured = pa.concat_tables(tables).to_pandas().set_index("sample").sort_index()
        return measured.reindex(columns=["faces", "side", "yaw", "pitch", "covered"]).reset_index(drop=True)

    def _save(self, kind: str, indices: np.ndarray, images: Sequence[torch.Tensor]) -> None:
        paths = [self.root / _path(kind, index) for index in indices]
        list(self.pool.map(write_png, paths, [image.cpu().numpy() for image in images]))

    def _save_groups(self, kind: str, indices: np.ndarray, images: Images) -> None:
        for rows, pixels in images.groups:
            self._save(kind, indices[rows.tolist()], list(to_dtype(pixels, torch.uint8)))

    def write(self, kind: str, indices: np.ndarray) -> None:
        """Write one kind of file for these faces, into the folder of that name."""
        with self.loader.batches(np.unique(indices)) as batches:
            for batch in batches:
                if kind == "images":
                    self._save(kind, batch.indices, _images(batch))
                elif kind == "small":
                    sizes = (np.array(own.shape[1:]) * NATURAL_SIDES[1] / min(own.shape[1:]) for own in _images(batch))
                    rounded = (size.round().astype(int).tolist() for size in sizes)
                    self._save(kind, batch.indices, list(map(stretched, _images(batch), rounded)))
                else:
                    self._write_masks(kind, batch)

    def _write_masks(self, kind: str, batch: Batch) -> None:
        roles, images = self.roles, Images.of(_images(batch))
        faces = roles.detect(images)
        frames = faces.frames()
        if kind == "face_masks":
            return self._save_groups(kind, batch.indices, images.pasted(frames, roles.visible(images, faces)))
        outline = roles.landmarks(images, faces).outline(frames)
        if kind == "occluders":
            draws = Draws.of(self.settings.seed, "occluder", self.loader.keys(batch))
            covered, masks = occlude(images, frames, outline, draws)
            self._save_groups("occluded", batch.indices, covered)
        else:
            masks = images.pasted(frames, outline if kind == "outlines" else outline & ~roles.visible(images, faces))
        return self._save_groups(kind, batch.indices, masks)


def _files(chosen: pd.DataFrame, faces: pd.DataFrame, pose_masks: str) -> pd.DataFrame:
    """For each pair's source, template and mask, the kind of file that it is; "" for no mask."""
    kinds = {}
    for role in ("source", "template"):
        large = faces["side"].to_numpy()[chosen[role]] > NATURAL_SIDES[1]
        kinds[role] = np.where(large & (chosen["set"] == "natural"), "small", "images")
    cases = [chosen["occluder"], chosen["set"] == "occlusion", chosen["set"] == "pose"]
    kinds["mask"] = np.select(cases, ["occluders", "covered", pose_masks], "")
    return pd.DataFrame(kinds | {"template": np.where(chosen["occluder"], "occluded", kinds["template"])})


def _summary(pairs: pd.DataFrame, sizes: Mapping[str, int], networks: FaceNetworks, order: Order) -> pd.DataFrame:
    rows = []
    for name in SET_NAMES:
        own = pairs[pairs["set"] == name]
        remarks = [f"No more faces give {CRITERIA[name]}."] * (len(own) < sizes[name])
        if remarks and name == "pose" and (reason := networks.lacking("pose")):
            remarks = [f"Not built, since {reason}."]
        if remarks and name == "occlusion" and not order.occluders:
            if reason := networks.lacking("segmentation", "landmarks"):
                remarks = [f"Not built, since {reason}."]
            remarks.append("--occluders adds made-up ones.")
        if name == "pose" and (own["mask"] == "").any():
            remarks.append("These have no masks, for want of a segmentation network. --outlines draws rough ones.")
        rows.append((name, len(own), own["template_person"].nunique(), " ".join(remarks)))
    return pd.DataFrame(rows, columns=["set", "pairs", "people", "remark"])


def _open_faces(given: Any) -> FileSource:
    data = as_data(given)
    source = open_source(data)
    if not isinstance(source, FileSource) or source.labels is None or source.has_boxes:
        raise InputError(f"{source.name} must have a subfolder for each person, or be a table of path and label.")
    if data.skip_unreadable:
        raise InputError("Test sets are built from readable files only. Drop skip_unreadable, and remove the others.")
    return source


def build_sets(order: Order, settings: Settings) -> pd.DataFrame:
    """Write the sets into ``order.out``, and return how many pairs each has."""
    for name, size in (order.sizes or {}).items():
        check_choice("set", name, SET_NAMES)
        if not isinstance(size, int | np.integer) or size < 0:
            raise InputError(f"The size of {name} must be a whole number from 0 up, not {size!r}.")
    sizes, files = SIZES | dict(order.sizes or {}), _open_faces(order.faces)
    source = Bundles(
        name=files.name, ids=files.ids, keys=files.keys, columns={"image": files}, pixels=files.typical_pixels()
    )
    loader = open_loader(source, Preprocessing(channels=3), settings)
    alone = replace(settings, wanted_device=str(settings.device), distributed=False)
    with job_context(alone) as context, new_folder(order.out) as root, ThreadPoolExecutor() as pool:
        needed = set(SIDES) - {"recognition"}
        networks = open_face_networks(needed, order.face_networks or {}, order.weights, settings.device)
        if reason := networks.lacking("detection", *["landmarks"] * (order.occluders or order.outlines)):
            raise InputError(f"The sets cannot be built, since {reason}.")
        roles, _ = networks.prepare(context)
        builder = _Builder(loader, roles, settings, root, pool)
        faces = pd.DataFrame({"path": files.ids, "person": files.labels}).join(builder.measure())
        draws = Draws.of(settings.seed, "face sets", torch.from_numpy(files.keys)).uniform().numpy()
        if (chosen := choose(faces, draws, sizes, order.occluders)).empty:
            raise InputError(
                f"No pair can be made: of {len(faces):,} images, {(faces['faces'] == 1).sum():,} show exactly one "
                f"face. A natural pair needs {CRITERIA['natural'].partition(' to ')[0]} pixels or more."
            )
        kinds = _files(chosen, faces, "outlines" if order.outlines else "face_masks" * roles.has("segmentation"))
        indices = chosen[["source", "template", "template"]].to_numpy()
        for kind in sorted(set(kinds.to_numpy().ravel()) - {"", "occluded"}):
            builder.write(kind, indices[kinds.to_numpy() == kind])
        numbers = chosen.groupby("set").cumcount()
        pairs = pd.DataFrame({"id": chosen["set"] + numbers.map("-{:04}".format), "set": chosen["set"]})
        for role, own in zip(kinds, indices.T, strict=True):
            pairs[role] = [kind and _path(kind, index) for kind, index in zip(kinds[role], own, strict=True)]
        for role in ("source", "template"):
            pairs[f"{role}_person"] = faces["person"].to_numpy()[chosen[role]]
        write_csv(root / "pairs.csv", pairs)
        write_csv(root / "faces.csv", faces.reset_index(names="number"))
    return _summary(pairs, sizes, networks, order)
