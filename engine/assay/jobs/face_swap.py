"""`Engine.face_swap`: six scores for each model and for two baselines."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from assay.core import rng
from assay.core.errors import InputError, check_choice
from assay.core.hashing import digest
from assay.core.pixels import to_float
from assay.core.preprocessing import Preprocessing
from assay.data.batch import Batch
from assay.data.sources.files import file_keys
from assay.faces.bundles import Bundles
from assay.faces.formulas import POWERS, SETS, checked_weights
from assay.faces.measuring import Measurer
from assay.faces.networks import open_face_networks
from assay.faces.pairs import MASKED_SETS, open_pairs
from assay.faces.scoring import Scores
from assay.faces.swappers import Swapper, open_swappers
from assay.faces.totals import Example, Totals
from assay.faces.workload import PairSet
from assay.generative.backbones import INCEPTION, Backbone, Extractor
from assay.generative.features import Extraction
from assay.models.probes import Summary, observe, summarise
from assay.models.published import Unavailable
from assay.results.contents import Identifier
from assay.results.report.drawing import picture
from assay.results.result import Result
from assay.runner.context import Context
from assay.runner.driver import run_jobs
from assay.runner.job import Job
from assay.runner.loading import check_same_data, open_loader
from assay.runner.settings import Settings
from assay.store.lock import run_name
from assay.store.samples import RecordedSamples

METHOD = 3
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
    folder: Path | None = None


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


def _swapped(swapper: Swapper, pair: Batch) -> Summary:
    return summarise(to_float(swapper.results(pair.labels or ())[0]), 1)


class _FaceSwap(Job):
    """The pairs, the models and the networks, opened and prepared."""

    name = "face swap"

    def __init__(self, request: Request, context: Context) -> None:
        settings = context.settings
        self._request, self._settings, self._started, self.folder = request, settings, context.started, request.folder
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
        self._loader = open_loader(self._source, Preprocessing(channels=3), settings)
        context.ranks.agree(self._method())
        check_same_data(self._source, context.ranks)
        self._prepare(context)

    def _prepare(self, context: Context) -> None:
        settings, own = context.settings, {each.column: each.weights_digest() for each in self._swappers}
        self._hashes = self._faces.hashes | {name: partial(own.get, name) for name in own}
        roles, behaviour = self._faces.prepare(context)
        extract = Extractor.of(self._backbone, context) if self._backbone else None
        if extract:
            self._hashes["fid"], behaviour["fid"] = extract.weights, extract.behaviour
        swappers = [swapper.prepared(settings.device, context.undo) for swapper in self._swappers]
        if functions := [swapper for swapper in swappers if swapper.function is not None]:
            (first,) = self._loader.again(np.arange(1)).values()
            for swapper in functions:
                behaviour[swapper.column], generators = observe(partial(_swapped, swapper, first), settings.device)
                rng.seed(generators or (), settings.seed + context.ranks.rank)
        self._behaviour = {name: each.as_json() for name, each in behaviour.items()}
        context.ranks.agree({"behaviour": self._behaviour})
        swappers = [swapper.compiled() for swapper in swappers] if settings.compile else swappers
        self._sets = []
        for name, rows in self._pairs.rows.groupby("set"):
            measurer = Measurer(
                set_name=name,
                roles=roles,
                extract=extract,
                swappers=swappers,
                has_masks=name in MASKED_SETS and name not in self._lacking,
                norm=self._request.expression,
                pictures=self._request.pictures,
            )
            self._sets.append(PairSet(self._source, rows.index.to_numpy(), measurer, settings))
        self.workloads = self._sets

    def _method(self) -> dict[str, Any]:
        """The identity, but for the files' and the weights' hashes and the probes."""
        preprocessing: dict[str, Any] = {role: own.describe() for role, own in self._faces.networks.items()}
        return {
            "job": "face_swap",
            "method": METHOD,
            "pairs": digest([repr(self._pairs.rows.to_numpy().tolist())]),
            "models": [swapper.name for swapper in self._swappers],
            "preprocessing": preprocessing | ({"fid": self._backbone.describe()} if self._backbone else {}),
            "decoder": self._loader.reading.loader,
            "score_weights": self._weights,
            "expression": self._request.expression,
            "pictures": self._request.pictures,
            "seed": self._settings.seed,
            "dtype": self._settings.precision,
            "compile": self._settings.compile or None,
        }

    def identifier(self) -> Identifier:
        known, source, run_id = self._method() | {"behaviour": self._behaviour}, self._source, self._request.run_id
        weights = self._hashes
        source.pin()

        def identity() -> dict[str, Any]:
            hashes = {name: hashed() for name, hashed in weights.items()}
            name = run_name(run_id, [source.digest, *hashes.values()])
            return known | {"weights": digest([repr(hashes)]), "data": source.digest, "run_id": name}

        return cache(identity)

    def _open_backbone(self) -> tuple[Backbone | None, str | None]:
        extraction = self._request.extraction
        if extraction.network is None or self._pairs.rows["set"].isin(MASKED_SETS).all():
            return None, "FID's network was turned off"
        try:
            backbone = extraction.open(self._settings.device)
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

    def result(self, identify: Identifier) -> Result:
        settings, backbone, device = self._settings, self._backbone, self._settings.device
        totals, names = Totals(device), [swapper.name for swapper in self._swappers]
        for pair_set in self._sets:
            totals.merge(pair_set.totals)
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
                "samples": len(self._pairs),
                "face_networks": {role: own.name for role, own in self._faces.networks.items()},
                "network": backbone and backbone.network.name,
                "resize": backbone and backbone.describe(),
                "score_weights": self._weights,
                "expression": self._request.expression,
                "loader": self._loader.reading.loader,
                **settings.describe(),
                "seconds": round(time.perf_counter() - self._started, 2),
            },
            identify=identify,
            environment=settings.environment(),
            sample_store=RecordedSamples(triples.select(["model"]), [{}], [triples.drop_columns("model")]),
            draw_pictures=partial(_draw, dict(totals.worst), names),
        )


def face_swap(request: Request, settings: Settings) -> Result:
    def open_job(context: Context) -> list[_FaceSwap]:
        if (weights := request.extraction.weights) is not None and not Path(weights).expanduser().is_dir():
            raise InputError(f"weights must be a folder of the published files, which {weights} is not.")
        context.check_folders(request.folder)
        return [_FaceSwap(request, context)]

    return run_jobs(open_job, settings)[0]
