"""Face-swap scoring. `FaceSwap.collect` takes any share of the pairs, and `result` merges shares."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from PIL import Image

from assay.core.errors import InputError, check_choice
from assay.core.hashing import digest
from assay.core.preprocessing import Preprocessing
from assay.data.batch import Batch
from assay.data.options import Data
from assay.data.sources.files import file_keys
from assay.faces.bundles import Bundles
from assay.faces.formulas import POWERS, SETS, checked_weights
from assay.faces.measuring import Measured, Measurer
from assay.faces.networks import open_face_networks
from assay.faces.pairs import MASKED_SETS, open_pairs
from assay.faces.scoring import Scores
from assay.faces.swappers import BASELINES, open_swappers
from assay.faces.totals import Example, Totals, as_arrays
from assay.generative.backbones import INCEPTION, Backbone
from assay.generative.features import HOST, Extraction
from assay.models.eval_mode import eval_mode
from assay.models.published import Unavailable
from assay.results.report.drawing import picture
from assay.results.result import Result
from assay.runner.driver import run_summing
from assay.runner.inputs import Loader
from assay.runner.loop import Loop
from assay.runner.progress import progress_bar
from assay.runner.settings import Settings
from assay.store.array_parts import ArrayParts
from assay.store.lock import run_name
from assay.store.samples import RecordedSamples
from assay.tasks.records import Record

METHOD = 1
"""Goes up whenever the same inputs would give other numbers."""

_ROLES = {
    "natural": {"detection", "landmarks", "recognition"},
    "high_res": {"detection", "landmarks"},
    "occlusion": {"detection", "landmarks"},
    "pose": {"detection", "pose"},
}


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for; see `Engine.face_swap`."""

    pairs: Any
    models: Any
    root: str | Path | None = None
    extraction: Extraction
    face_networks: Mapping[str, Any] | None = None
    score_weights: Mapping[str, float] | None = None
    expression: str = "mse"
    pictures: bool = True
    run_id: str | None = None
    out: str | Path | None = None


def _draw(worst: Mapping[tuple[str, str], Sequence[Example]], models: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "section": score,
            "heading": model,
            "caption": f"{example.value:.3g}",
            "remark": example.id,
            "jpeg": picture(Image.fromarray(example.strip.transpose(1, 2, 0)), []),
        }
        for score in SETS
        for model in models
        for example in worst.get((score, model), ())
    )


class FaceSwap:
    """The pairs, the models and the networks, opened. Use it under `isolated`."""

    def __init__(self, request: Request, settings: Settings) -> None:
        self._request, self._settings, self._started = request, settings, time.perf_counter()
        check_choice("expression error", request.expression, POWERS)
        self._weights = checked_weights(request.score_weights)
        self._pairs = pairs = open_pairs(request.pairs, request.root)
        self._swappers = open_swappers(request.models, pairs)
        columns = {role: pairs.files(role) for role in ("source", "template", "mask")}
        columns |= {swapper.column: swapper.files for swapper in self._swappers if swapper.files}
        ids, rows = pairs.rows["id"].to_numpy(object), pairs.rows
        self._source = Bundles(name=pairs.name, ids=ids, keys=file_keys(ids), columns=columns, pixels=1)
        self._unmasked = set(rows["set"][rows["mask"] == ""]) & set(MASKED_SETS)
        roles = set().union(*(_ROLES[name] for name in rows["set"].unique()), ["segmentation"] * bool(self._unmasked))
        self._faces = open_face_networks(
            roles, request.face_networks or {}, request.extraction.weights, settings.device
        )
        self._backbone, no_backbone = self._open_backbone()
        self._lacking = self._find_lacking(no_backbone)

    def __len__(self) -> int:
        return len(self._pairs)

    def _open_backbone(self) -> tuple[Backbone | None, str | None]:
        extraction = self._request.extraction
        if extraction.network is None or self._pairs.rows["set"].isin(MASKED_SETS).all():
            return None, "FID's network was turned off"
        try:
            backbone = extraction.opener(self._settings.device)()
        except Unavailable as error:
            return None, f"there is no network for FID: {error}"
        if backbone.network.preprocessing.size is None:
            raise InputError("FID's network needs a size here: assay.Model(network, size=...).")
        return backbone, None

    def _find_lacking(self, no_backbone: str | None) -> dict[str, str]:
        lacking = self._faces.lacking
        reasons = {"identity": lacking("detection", "recognition"), "expression": lacking("detection", "landmarks")}
        for name in ("natural", "high_res"):
            reasons |= {f"{name}_fid": no_backbone, f"{name}_eye_fid": no_backbone or reasons["expression"]}
        for name in self._unmasked:
            if reason := lacking("segmentation", "detection", *["landmarks"] * (name == "occlusion")):
                reasons[name] = f"some pairs have no mask file, and {reason}"
        return {name: reason for name, reason in reasons.items() if reason}

    def _loader(self, pixels: int) -> Loader:
        source = replace(self._source, pixels=pixels)
        return Loader.of(source, Data(source), Preprocessing(channels=3), self._settings)

    @cached_property
    def identity(self) -> dict[str, Any]:
        request, backbone = self._request, self._backbone
        hashes = {**self._faces.hashes, **{swapper.column: swapper.digest() for swapper in self._swappers}}
        preprocessing: dict[str, Any] = {role: own.describe() for role, own in self._faces.networks.items()}
        if backbone:
            hashes["fid"], preprocessing["fid"] = backbone.content_digest(), backbone.describe()
        return {
            "job": "face_swap",
            "method": METHOD,
            "weights": digest([repr(hashes)]),
            "data": digest([repr(self._pairs.rows.to_numpy().tolist()), self._source.content_digest()]),
            "run_id": run_name(request.run_id, hashes.values()),
            "models": [swapper.name for swapper in self._swappers],
            "preprocessing": preprocessing,
            "decoder": self._loader(1).reading.loader,
            "score_weights": self._weights,
            "expression": request.expression,
            "pictures": request.pictures,
            "seed": self._settings.seed,
            "dtype": self._settings.dtype,
        }

    def restore(self, parts: Iterable[dict[str, np.ndarray]]) -> Totals:
        totals = Totals()
        for part in parts:
            totals.add(part, self._settings.device)
        return totals

    def collect(self, indices: np.ndarray, parts: ArrayParts) -> Totals:
        """What any share of the pairs comes to, on the host."""
        settings, backbone, totals = self._settings, self._backbone, Totals()
        with ExitStack() as held:
            roles = held.enter_context(self._faces.running(settings.device))
            dtype = getattr(torch, settings.dtype)
            extract = held.enter_context(backbone.running(settings.device, dtype)) if backbone else None
            for swapper in self._swappers:
                if swapper.function is not None:
                    held.enter_context(eval_mode(swapper.function, settings.device))(False)
            advance = held.enter_context(progress_bar("face swap", len(indices), 0, settings.progress))
            for name, rows in self._pairs.rows.iloc[np.sort(np.asarray(indices, np.int64))].groupby("set"):
                measurer = Measurer(
                    set_name=name,
                    roles=roles,
                    backbone=backbone,
                    extract=extract,
                    swappers=self._swappers,
                    has_masks=name in MASKED_SETS and name not in self._lacking,
                    norm=self._request.expression,
                    pictures=self._request.pictures,
                )
                self._run(measurer, rows.index.to_numpy(), totals, parts, advance)
        return totals.to(HOST)

    def _run(self, measurer: Measurer, indices: np.ndarray, totals: Totals, parts: ArrayParts, advance: Any) -> None:
        ids, waiting = self._source.ids, list[Measured]()
        templates = self._source.columns["template"]
        loader = self._loader(replace(templates, ids=templates.ids[indices]).typical_pixels())

        def step(batch: Batch) -> Iterator[Record]:
            # Only the sink adds to the totals, so a batch that runs out of memory and is split counts once.
            waiting.append(measured := measurer(ids[batch.indices].tolist(), batch.labels or ()))
            yield from (measured.pairs, *measured.models.values())

        def sink(tables: Sequence[pa.Table]) -> None:
            parts.write(arrays := as_arrays(measurer.set_name, ids, waiting, tables))
            totals.add(arrays, self._settings.device)
            waiting.clear()

        with loader.batches(indices) as batches:
            Loop(step, 1 + len(self._swappers) + len(BASELINES), loader.batch_size, sink, advance).run(batches)

    def result(self, shares: Sequence[Totals]) -> Result:
        """Merge shares, in any order, that hold each pair once between them."""
        settings, backbone, device = self._settings, self._backbone, self._settings.device
        totals, names = Totals.merged(shares, device), [swapper.name for swapper in self._swappers]
        scores = Scores(self._pairs, names, totals, self._lacking, self._weights, self._request.expression)
        notes = [*scores.notes(), *self._faces.notes, *(backbone.network.notes if backbone else ())]
        if backbone and backbone.network.name != INCEPTION:
            notes.append(f"The scale that maps FID is meant for FID's own Inception, not {backbone.network.name}.")
        triples = pa.Table.from_pandas(scores.triples(), preserve_index=False)
        return Result(
            job="face_swap",
            metrics=scores.measures.public(),
            undefined=scores.measures.reasons,
            table=scores.table,
            tables={"mapped": scores.mapped, "sets": scores.sets(), "pairs": scores.pairs},
            notes=notes,
            settings={
                "title": f"Face swap on {self._pairs.name}",
                "samples": len(self),
                "face_networks": {role: own.name for role, own in self._faces.networks.items()},
                "network": backbone and backbone.network.name,
                "resize": backbone and backbone.describe(),
                "score_weights": self._weights,
                "expression": self._request.expression,
                "loader": self.identity["decoder"],
                "seed": settings.seed,
                "dtype": settings.dtype,
                "device": str(device),
                "seconds": round(time.perf_counter() - self._started, 2),
            },
            identify=self.identity.copy,
            environment=settings.environment(),
            sample_store=RecordedSamples(triples.select(["model"]), [{}], [triples.drop_columns("model")]),
            draw_pictures=partial(_draw, dict(totals.worst), names),
        )


def face_swap(request: Request, settings: Settings) -> Result:
    if (weights := request.extraction.weights) is not None and not Path(weights).expanduser().is_dir():
        raise InputError(f"weights must be a folder of the published files, which {weights} is not.")
    return run_summing(lambda: FaceSwap(request, settings), request.out, settings)
