"""FID and KID between two sets. `Comparison.collect` takes any share of the samples, and `result` merges shares."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.core.errors import InputError
from assay.core.hashing import digest
from assay.generative.features import Extraction, FeatureSet, ImageSet, Part, SavedSet, open_set
from assay.generative.statistics import ENOUGH
from assay.metrics.kid import kid
from assay.metrics.measures import Measures
from assay.perturb.draws import Draws
from assay.results.result import Result
from assay.runner.driver import run_summing
from assay.runner.inputs import left_out
from assay.runner.settings import Settings
from assay.store.array_parts import ArrayParts
from assay.store.lock import run_name
from assay.store.samples import RecordedSamples
from assay_kernels.frechet import frechet

METHOD = 1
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


class Comparison:
    """Two opened sets. Use it under `isolated`."""

    def __init__(
        self, a: Any, b: Any, extraction: Extraction, kid_pairs: int, run_id: str | None, settings: Settings
    ) -> None:
        if not isinstance(kid_pairs, int | np.integer) or kid_pairs < 0:
            raise InputError(f"kid_pairs must be a whole number, or 0 for no KID, not {kid_pairs!r}.")
        self._settings, self._kid_pairs, self._started = settings, int(kid_pairs), time.perf_counter()
        opener = extraction.opener(settings.device)
        self.sets = open_set(a, opener, settings), open_set(b, opener, settings)
        _check_alike(*self.sets)
        self._images = [side for side in self.sets if isinstance(side, ImageSet)]
        self._for_kid = [self._chosen(name, side) for name, side in zip("ab", self.sets, strict=True)]
        self._run_id = run_id

    def _chosen(self, name: str, side: FeatureSet) -> np.ndarray:
        """KID's samples, in an order that their keys decide. Each set draws its own, since files often pair up."""
        if not self._kid_pairs or not all(map(len, self.sets)):
            return side.keys[:0]
        draws = Draws.of(self._settings.seed, f"kid/{name}", torch.from_numpy(side.keys))
        return np.lexsort((side.keys, draws.uniform().numpy()))[:KID_SAMPLES]

    @cached_property
    def identity(self) -> dict[str, Any]:
        with ThreadPoolExecutor(2) as pool:
            contents = list(pool.map(lambda side: side.digest(), self.sets))
        identity: dict[str, Any] = {"job": "fid", "method": METHOD, "weights": None}
        hashes = list(contents)
        if self._images:
            backbone = self._images[0].backbone
            hashes.append(backbone.content_digest())
            identity |= {
                "weights": hashes[-1],
                "preprocessing": backbone.describe(),
                "decoder": [side.loader.source.decoder(side.loader.reading) for side in self._images],
                "dtype": self._settings.dtype,
            }
        return identity | {
            "data": None if None in contents else digest(contents),
            "run_id": run_name(self._run_id, hashes),
            "kid_pairs": self._kid_pairs,
            "seed": self._settings.seed,
        }

    def __len__(self) -> int:
        """The samples of the first set, then those of the second, are numbered from 0 to this."""
        return sum(map(len, self.sets))

    def _kept(self, side: int) -> np.ndarray:
        return np.isin(np.arange(len(self.sets[side])), self._for_kid[side])

    def restore(self, parts: Iterable[dict[str, np.ndarray]]) -> tuple[Part, Part]:
        sums, masks, first = (Part(), Part()), (self._kept(0), self._kept(1)), len(self.sets[0])
        for part in parts:
            side = int(part["samples"][0] >= first)
            features = torch.from_numpy(part["features"])
            sums[side].add(part["samples"] - side * first, features, masks[side], self._settings.device)
        return sums

    def collect(self, indices: np.ndarray, parts: ArrayParts) -> tuple[Part, Part]:
        """What any share of the samples comes to, in each set."""

        def of_set(side: int, start: int) -> Part:
            def save(samples: np.ndarray, features: np.ndarray) -> None:
                parts.write({"samples": samples + start, "features": features})

            own = np.sort(indices[(indices >= start) & (indices < start + len(self.sets[side]))]) - start
            return self.sets[side].collect(own, self._kept(side), save) if len(own) else Part()

        return of_set(0, 0), of_set(1, len(self.sets[0]))

    def result(self, shares: Sequence[tuple[Part, Part]]) -> Result:
        """Merge shares, in any order, that hold each sample once between them."""
        settings, device = self._settings, self._settings.device
        wholes = [Part.merged(parts, device) for parts in zip(*shares, strict=True)]
        summed = (side.moments(whole, device) for side, whole in zip(self.sets, wholes, strict=True))
        moments, counts = zip(*summed, strict=True)
        dimensions = [each.dimensions for each in moments]
        _check_dimensions(self.sets, dimensions)
        terms, measures = frechet(*moments), Measures()
        for name, value in {"fid": sum(terms), "mean_term": terms[0], "covariance_term": terms[1]}.items():
            measures.add(name, value)
        if self._kid_pairs:
            self._add_kid(measures, wholes)
        skipped = pd.DataFrame(
            [
                (name, str(side.ids[index]), reason)
                for name, side, whole in zip("ab", self.sets, wholes, strict=True)
                for index, reason in sorted(whole.skipped.items())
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
                "loader": ", ".join(dict.fromkeys(self.identity.get("decoder", ()))) or None,
                "seed": settings.seed,
                "dtype": self.identity.get("dtype"),
                "device": str(device),
                "seconds": round(time.perf_counter() - self._started, 2),
            },
            identify=self.identity.copy,
            environment=settings.environment(),
            sample_store=self._samples(wholes),
        )

    def _add_kid(self, measures: Measures, wholes: Sequence[Part]) -> None:
        rows = [
            [whole.kept[index] for index in chosen.tolist() if index in whole.kept]
            for whole, chosen in zip(wholes, self._for_kid, strict=True)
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
        notes += self._images[0].backbone.network.notes if self._images else ()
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

    def _samples(self, wholes: Sequence[Part]) -> RecordedSamples:
        ids = [np.delete(side.ids, list(whole.skipped)) for side, whole in zip(self.sets, wholes, strict=True)]
        named = pa.concat_arrays([pa.array(own).cast(pa.string()) for own in ids])
        sides = pa.table({"set": np.repeat(["a", "b"], list(map(len, ids)))})
        return RecordedSamples(pa.table({"id": named}), [{}], [sides])


def fid(
    a: Any, b: Any, extraction: Extraction, kid_pairs: int, run_id: str | None, out: Any, settings: Settings
) -> Result:
    return run_summing(lambda: Comparison(a, b, extraction, kid_pairs, run_id, settings), out, settings)
