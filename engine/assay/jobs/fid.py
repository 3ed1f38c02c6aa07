"""`Engine.fid`: FID and KID between two sets, and precision, recall, density and coverage."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.core.errors import InputError, check_choice
from assay.core.formatting import count
from assay.core.hashing import digest
from assay.data.loader import left_out
from assay.generative import fidelity
from assay.generative.features import Extraction, FeatureSet, SavedSet, check_alike, check_dimensions
from assay.generative.generated import GeneratedSet, Generation
from assay.generative.images import ExtractedSet, ImageSet
from assay.generative.opening import open_sets
from assay.generative.statistics import ENOUGH
from assay.metrics.kid import LEAST_FOR_INTERVAL, kid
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

METHOD = 3
"""Goes up whenever the same inputs would give other numbers."""

KID_SAMPLES = 5000
"""The most features of each set that KID and the pictures use, so that memory does not grow with the images."""

_MOST_NEIGHBOURS = 100
_NO_FEATURES = "that takes the features of both sets, which statistics do not hold"


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for; see `Engine.fid`."""

    extraction: Extraction
    generation: Generation
    metrics: str | Sequence[str] | None
    nearest_k: int
    kid_pairs: int
    pictures: bool
    run_id: str | None
    folder: Path | None

    def check(self) -> None:
        self.generation.check()
        if not isinstance(self.kid_pairs, Integral) or self.kid_pairs < 0:
            raise InputError(f"kid_pairs must be a whole number, or 0 for no KID, not {self.kid_pairs!r}.")
        if not isinstance(self.nearest_k, Integral) or not 1 <= self.nearest_k <= _MOST_NEIGHBOURS:
            raise InputError(f"nearest_k must be a whole number from 1 to {_MOST_NEIGHBOURS}, not {self.nearest_k!r}.")

    def method(self) -> dict[str, Any]:
        """The options that decide the result. The four neighbour metrics are one computation, so any brings all."""
        names = self.metrics.split(",") if isinstance(self.metrics, str) else list(self.metrics or ())
        for name in names:
            check_choice("metric", name, ("all", "fid", "kid", *fidelity.METRICS))
        nearest_k = int(self.nearest_k) if set(names) - {"fid", "kid"} else None
        return {"kid_pairs": int(self.kid_pairs), "nearest_k": nearest_k, "pictures": bool(self.pictures)}


class _Fid(Job):
    name = "fid"

    def __init__(self, sets: Sequence[FeatureSet], request: Request, context: Context) -> None:
        self.sets, self.workloads, self.folder = sets, sets, request.folder
        self._context, self._settings, self._request = context, context.settings, request
        self._has_all, self._notes = request.method()["nearest_k"] is not None, list[str]()
        check_alike(*sets)
        self._images = [side for side in sets if isinstance(side, ExtractedSet)]
        self._decoders = [own.loader.source.decoder(own.loader.reading) for own in sets if isinstance(own, ImageSet)]
        self._has_features = all(map(len, sets))
        self._has_pictures = request.pictures and self._has_features and sets[1] in self._images and self._may_show()
        self._chosen = [self._choose(name, side) for name, side in zip("ab", sets, strict=True)]
        for side, chosen in zip(sets, self._chosen, strict=True):
            side.keep[slice(None) if self._has_all and self._has_features else chosen] = True
        sets[1].pictured = sets[1].keep & self._has_pictures

    def _may_show(self) -> bool:
        if all(side.may_show() for side in self._images):
            return True
        self._notes.append(
            "The report shows no pictures, since the images may have a patient's name burnt into them, and a generator "
            "may copy it. If they have none, --text-free (assay.Data(text_free=True)) shows them."
        )
        return False

    def _choose(self, name: str, side: FeatureSet) -> np.ndarray:
        """Some samples, in an order that their keys decide. Each set draws its own, since files often pair up."""
        if not (self._has_features and (self._request.kid_pairs or self._has_pictures)):
            return side.keys[:0]
        draws = Draws.of(self._settings.seed, f"kid/{name}", torch.from_numpy(side.keys))
        return np.lexsort((side.keys, draws.uniform().numpy()))[:KID_SAMPLES]

    def identifier(self) -> Identifier:
        contents, run_id, weights = [side.digest() for side in self.sets], self._request.run_id, []
        known: dict[str, Any] = {"job": "fid", "method": METHOD, "behaviour": None, "seed": self._settings.seed}
        known |= self._request.method() | {"pictures": self._has_pictures}
        known["pseudonymise"] = [side.is_private for side in self.sets]
        known["generator"] = [side.describe() for side in self.sets if isinstance(side, GeneratedSet)] or None
        if self._images:
            extractor = self._images[0].extractor
            weights.append(extractor.weights)
            known |= {
                "behaviour": extractor.behaviour.as_json(),
                "preprocessing": extractor.backbone.describe(),
                "decoder": self._decoders,
                "dtype": self._settings.precision,
                "compile": self._settings.compile or None,
            }

        def identity() -> dict[str, Any]:
            with ThreadPoolExecutor(2) as pool:
                hashes = list(pool.map(lambda hashed: hashed(), [*contents, *weights]))
            data = {"data": None if None in hashes[:2] else digest(hashes[:2]), "sets": hashes[:2]}
            return known | data | {"weights": hashes[2] if weights else None, "run_id": run_name(run_id, hashes)}

        return cache(identity)

    def result(self, identify: Identifier) -> Result:
        settings, method = self._settings, self._request.method()
        moments, counts = zip(*(side.moments() for side in self.sets), strict=True)
        dimensions = [each.dimensions for each in moments]
        check_dimensions(self.sets, dimensions)
        terms, measures = frechet(*moments), Measures()
        for name, value in {"fid": sum(terms), "mean_term": terms[0], "covariance_term": terms[1]}.items():
            measures.add(name, value)
        if method["kid_pairs"]:
            self._add_kid(measures, method["kid_pairs"])
        comparison = self._compare(measures)
        pictures = comparison.pictures(*self.sets) if comparison and self._has_pictures else pd.DataFrame()
        searched = [len(comparison.real), len(comparison.generated)] if comparison else None
        skipped, origin = self._skipped(), self.sets[0].origin or self.sets[1].origin
        table = {"set": ["a", "b"]} | {key: [getattr(side, key) for side in self.sets] for key in ("name", "kind")}
        generated = [side.together for side in self.sets if isinstance(side, GeneratedSet)]
        return Result(
            job="fid",
            metrics=measures.public(),
            undefined=measures.reasons,
            table=pd.DataFrame(table | {"samples": pd.array(counts, "Int64")}),
            tables={"skipped": skipped} if len(skipped) else {},
            notes=[*left_out(skipped["id"]), *self._all_notes(counts, dimensions[0])],
            settings={
                "title": f"{self.sets[1].name} against {self.sets[0].name}",
                "network": origin and origin.network,
                "resize": origin and origin.resize,
                "dimensions": dimensions[0],
                "splits": {name: side.split for name, side in zip("ab", self.sets, strict=True) if side.split} or None,
                "kid_pairs": method["kid_pairs"] or None,
                "nearest_k": method["nearest_k"],
                "pictures_from": searched if len(pictures) else None,
                "generator_batch": generated[0] if generated else None,
                "loader": ", ".join(dict.fromkeys(self._decoders)) or None,
                "seed": settings.seed,
                "dtype": settings.precision if self._images else None,
                "compile": (settings.compile and bool(self._images)) or None,
                "device": str(settings.device),
                "seconds": round(time.perf_counter() - self._context.started, 2),
            },
            identify=identify,
            environment=settings.environment(),
            sample_store=self._samples(comparison if self._has_all else None),
            draw_pictures=pictures.copy,
        )

    def _add_kid(self, measures: Measures, pairs: int) -> None:
        rows = [side.rows(chosen) for side, chosen in zip(self.sets, self._chosen, strict=True)]
        if min(map(len, rows)) < 2:
            measures.add("kid", np.nan, _NO_FEATURES)
            return
        found = kid(rows[0], rows[1], pairs)
        measures.add("kid", found.value)
        if grouped := [side.name for side in self.sets if side.has_groups]:
            self._notes.append(f"KID has no interval, since images of one patient in {grouped[0]} are not independent.")
        elif np.isnan(found.error):
            self._notes.append(f"KID has no interval, since a set has fewer than {LEAST_FOR_INTERVAL} samples.")
        else:
            measures.add("kid_error", found.error)
            measures.add_interval("kid", found.bounds)

    def _compare(self, measures: Measures) -> fidelity.Comparison | None:
        """Add the neighbour metrics if they are wanted. The pictures need the same search."""
        k, fewest = int(self._request.nearest_k), min(len(side.kept()) for side in self.sets)
        values, comparison = {}, None
        if (self._has_all and fewest > k) or (self._has_pictures and fewest > 1):
            order = self._chosen[1] if self._has_pictures else None
            comparison = fidelity.Comparison.of(self.sets[0], self.sets[1], min(k, fewest - 1), order)
            values = comparison.metrics() if fewest > k else {}
        reason = f"each set needs more than {count(k, 'sample')} (nearest_k)" if self._has_features else _NO_FEATURES
        for name in fidelity.METRICS if self._has_all else ():
            measures.add(name, values.get(name, np.nan), reason)
        return comparison

    def _skipped(self) -> pd.DataFrame:
        rows = [
            (name, str(side.ids[index]), "unreadable" if side.is_private else reason)
            for name, side in zip("ab", self.sets, strict=True)
            for index, reason in sorted(side.sums.skipped.items())
        ]
        return pd.DataFrame(rows, columns=["set", "id", "reason"])

    def _all_notes(self, counts: Sequence[int | None], dimensions: int) -> list[str]:
        notes = [note for side in self.sets for note in side.notes]
        notes += self._images[0].extractor.backbone.network.notes if self._images else ()
        if (fewest := min(own or ENOUGH for own in counts)) < ENOUGH:
            singular = f", no more than the {dimensions:,} dimensions" * (fewest <= dimensions)
            notes.append(
                f"Small sample: a set has {fewest:,} samples{singular}. Below about {ENOUGH:,}, FID comes out too "
                "high, so compare it only with values at the same counts. KID has no such bias."
            )
        for side, other in (self.sets, self.sets[::-1]):
            if side.origin is None and (other.origin or isinstance(side, SavedSet)):
                notes.append(f"{side.name} records no network or resize, so nothing shows that both sets had the same.")
        return list(dict.fromkeys(notes + self._notes))

    def _samples(self, comparison: fidelity.Comparison | None) -> RecordedSamples:
        ids = [np.delete(side.ids, list(side.sums.skipped)) for side in self.sets]
        named = pa.concat_arrays([pa.array(own).cast(pa.string()) for own in ids])
        sides = pa.table({"set": np.repeat(["a", "b"], list(map(len, ids)))})
        if comparison:
            tables = (
                pa.Table.from_pandas(own, preserve_index=False) for own in (comparison.real, comparison.generated)
            )
            sides = pa.concat_tables(tables, promote_options="default").add_column(0, "set", sides["set"])
        return RecordedSamples(pa.table({"id": named}), [{}], [sides])


def fid(a: Any, b: Any, request: Request, settings: Settings) -> Result:
    def open_job(context: Context) -> list[_Fid]:
        request.check()
        context.ranks.agree(request.method())
        context.check_folders(request.folder)
        return [_Fid(open_sets((a, b), request.extraction, request.generation, context), request, context)]

    return run_jobs(open_job, settings)[0]
