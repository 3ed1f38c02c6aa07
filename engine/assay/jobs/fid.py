"""`Engine.fid`: FID and KID between two sets."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.core.errors import InputError
from assay.core.hashing import digest
from assay.data.loader import left_out
from assay.generative.features import Extraction, FeatureSet, ImageSet, SavedSet, open_sets
from assay.generative.statistics import ENOUGH
from assay.metrics.kid import kid
from assay.metrics.measures import Measures
from assay.perturb.draws import Draws
from assay.results.contents import Identifier
from assay.results.result import Result
from assay.runner.context import Context
from assay.runner.driver import run_jobs
from assay.runner.job import Job
from assay.runner.settings import Settings
from assay.store.lock import run_name
from assay.store.samples import RecordedSamples
from assay_kernels.frechet import frechet

METHOD = 2
"""Goes up whenever the same inputs would give other numbers."""

KID_SAMPLES = 5000
"""The most features of each set that are kept for KID, so that memory does not grow with the images."""


def _check_dimensions(sets: Sequence[FeatureSet], dimensions: Sequence[int | None]) -> None:
    if None not in dimensions and dimensions[0] != dimensions[1]:
        raise InputError(
            f"{sets[0].name} has features of {dimensions[0]:,} dimensions and {sets[1].name} of {dimensions[1]:,}. "
            "Both must come from the same network."
        )


def _check_alike(first: FeatureSet, second: FeatureSet) -> None:
    _check_dimensions((first, second), (first.dimensions, second.dimensions))
    if first.origin and second.origin and (option := first.origin.differs(second.origin)):
        one, other = (
            origin.resize if option == "resize" else f"{origin.network}, weights {origin.weights[:8] or 'unknown'}"
            for origin in (first.origin, second.origin)
        )
        raise InputError(
            f"The sets differ in their {option}: {first.name} has ({one}) and {second.name} has ({other}). "
            f"Give the same with --{option}, or make the statistics again."
        )


class _Fid(Job):
    name = "fid"

    def __init__(
        self, sets: Sequence[FeatureSet], kid_pairs: int, run_id: str | None, folder: Path | None, context: Context
    ) -> None:
        self.sets, self.workloads, self.folder = sets, sets, folder
        self._context, self._settings, self._kid_pairs, self._run_id = context, context.settings, kid_pairs, run_id
        _check_alike(*sets)
        self._images = [side for side in sets if isinstance(side, ImageSet)]
        self._decoders = [side.loader.source.decoder(side.loader.reading) for side in self._images]
        self._for_kid = [self._chosen(name, side) for name, side in zip("ab", sets, strict=True)]
        for side, chosen in zip(sets, self._for_kid, strict=True):
            side.keep[chosen] = True

    def identifier(self) -> Identifier:
        contents, run_id, weights = [side.digest() for side in self.sets], self._run_id, []
        known: dict[str, Any] = {"job": "fid", "method": METHOD, "behaviour": None}
        known |= {"kid_pairs": self._kid_pairs, "seed": self._settings.seed}
        if self._images:
            extractor = self._images[0].extractor
            weights.append(extractor.weights)
            known |= {
                "behaviour": extractor.behaviour.as_json(),
                "preprocessing": extractor.backbone.describe(),
                "decoder": self._decoders,
                "dtype": self._settings.precision,
            }

        def identity() -> dict[str, Any]:
            with ThreadPoolExecutor(2) as pool:
                hashes = list(pool.map(lambda hashed: hashed(), [*contents, *weights]))
            data = None if None in hashes[:2] else digest(hashes[:2])
            return known | {"weights": hashes[2] if weights else None, "data": data, "run_id": run_name(run_id, hashes)}

        return cache(identity)

    def _chosen(self, name: str, side: FeatureSet) -> np.ndarray:
        """KID's samples, in an order that their keys decide. Each set draws its own, since files often pair up."""
        if not self._kid_pairs or not all(map(len, self.sets)):
            return side.keys[:0]
        draws = Draws.of(self._settings.seed, f"kid/{name}", torch.from_numpy(side.keys))
        return np.lexsort((side.keys, draws.uniform().numpy()))[:KID_SAMPLES]

    def result(self, identify: Identifier) -> Result:
        settings, device = self._settings, self._settings.device
        moments, counts = zip(*(side.moments() for side in self.sets), strict=True)
        dimensions = [each.dimensions for each in moments]
        _check_dimensions(self.sets, dimensions)
        terms, measures = frechet(*moments), Measures()
        for name, value in {"fid": sum(terms), "mean_term": terms[0], "covariance_term": terms[1]}.items():
            measures.add(name, value)
        if self._kid_pairs:
            self._add_kid(measures)
        skipped = pd.DataFrame(
            [
                (name, str(side.ids[index]), reason)
                for name, side in zip("ab", self.sets, strict=True)
                for index, reason in sorted(side.sums.skipped.items())
            ],
            columns=["set", "id", "reason"],
        )
        origin = self.sets[0].origin or self.sets[1].origin
        table = {"set": ["a", "b"]} | {key: [getattr(side, key) for side in self.sets] for key in ("name", "kind")}
        return Result(
            job="fid",
            metrics=measures.public(),
            undefined=measures.reasons,
            table=pd.DataFrame(table | {"samples": pd.array(counts, "Int64")}),
            tables={"skipped": skipped} if len(skipped) else {},
            notes=[*left_out(skipped["id"]), *self._notes(counts, dimensions[0])],
            settings={
                "title": f"{self.sets[1].name} against {self.sets[0].name}",
                "network": origin and origin.network,
                "resize": origin and origin.resize,
                "dimensions": dimensions[0],
                "kid_pairs": self._kid_pairs or None,
                "loader": ", ".join(dict.fromkeys(self._decoders)) or None,
                "seed": settings.seed,
                "dtype": settings.precision if self._images else None,
                "device": str(device),
                "seconds": round(time.perf_counter() - self._context.started, 2),
            },
            identify=identify,
            environment=settings.environment(),
            sample_store=self._samples(),
        )

    def _add_kid(self, measures: Measures) -> None:
        rows = [
            [side.sums.kept[index] for index in chosen.tolist() if index in side.sums.kept]
            for side, chosen in zip(self.sets, self._for_kid, strict=True)
        ]
        if min(map(len, rows)) < 2:
            measures.add("kid", np.nan, "KID needs the features of both sets, which statistics do not hold")
            return
        value, error = kid(rows[0], rows[1], self._kid_pairs)
        measures.add("kid", value)
        if error is not None:
            measures.add("kid_error", error)

    def _notes(self, counts: Sequence[int | None], dimensions: int) -> list[str]:
        notes = [note for side in self.sets for note in side.notes]
        notes += self._images[0].extractor.backbone.network.notes if self._images else ()
        if (fewest := min(count or ENOUGH for count in counts)) < ENOUGH:
            singular = f", no more than the {dimensions:,} dimensions" * (fewest <= dimensions)
            notes.append(
                f"Small sample: a set has {fewest:,} samples{singular}. Below about {ENOUGH:,}, FID comes out too "
                "high, so compare it only with values at the same counts. KID has no such bias."
            )
        for side, other in (self.sets, self.sets[::-1]):
            if side.origin is None and (other.origin or isinstance(side, SavedSet)):
                notes.append(f"{side.name} records no network or resize, so nothing shows that both sets had the same.")
        return list(dict.fromkeys(notes))

    def _samples(self) -> RecordedSamples:
        ids = [np.delete(side.ids, list(side.sums.skipped)) for side in self.sets]
        named = pa.concat_arrays([pa.array(own).cast(pa.string()) for own in ids])
        sides = pa.table({"set": np.repeat(["a", "b"], list(map(len, ids)))})
        return RecordedSamples(pa.table({"id": named}), [{}], [sides])


def fid(
    a: Any, b: Any, extraction: Extraction, kid_pairs: int, run_id: str | None, folder: Path | None, settings: Settings
) -> Result:
    def open_job(context: Context) -> list[_Fid]:
        if not isinstance(kid_pairs, int | np.integer) or kid_pairs < 0:
            raise InputError(f"kid_pairs must be a whole number, or 0 for no KID, not {kid_pairs!r}.")
        context.check_folders(folder)
        context.ranks.agree({"kid_pairs": kid_pairs})
        return [_Fid(open_sets((a, b), extraction, context, to_save=False), int(kid_pairs), run_id, folder, context)]

    return run_jobs(open_job, settings)[0]
