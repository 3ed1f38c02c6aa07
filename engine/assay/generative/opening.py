"""From what the user passed as each set to a `FeatureSet`."""

import os
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from assay.core.errors import InputError
from assay.data.options import as_data
from assay.data.paths import short_name
from assay.data.sources.array_files import ARRAY_FILES, read_array
from assay.data.sources.registry import open_source
from assay.generative.backbones import Backbone, Extractor
from assay.generative.features import ArraySet, Extraction, FeatureSet, SavedSet, check_count
from assay.generative.generated import GeneratedSet, Generation, is_generator
from assay.generative.images import ExtractedSet, ImageSet
from assay.generative.statistics import Origin, read_statistics
from assay.runner.context import Context


def _open_numbers(given: Any, device: torch.device) -> FeatureSet | None:
    """Features or statistics; None for anything else."""
    name, source = None, as_data(given).source
    if isinstance(source, str | os.PathLike) and (path := Path(source).expanduser()).suffix.lower() in ARRAY_FILES:
        name = short_name(path)
        if path.suffix.lower() == ".npy":
            given = read_array(path)
        elif statistics := read_statistics(path):
            return SavedSet(name, statistics, device)
    if not isinstance(given, np.ndarray | torch.Tensor) or given.ndim > 2:
        return None
    if given.ndim < 2 or not given.shape[1]:
        raise InputError(f"Features must have the shape (samples, dimensions), not {tuple(given.shape)}.")
    return ArraySet(name or "{:,} x {:,} features".format(*given.shape), given, device)


def _samples_to_make(generation: Generation, others: Sequence[FeatureSet]) -> int:
    counts = [generation.samples, *(side.count if isinstance(side, SavedSet) else len(side) for side in others)]
    if not any(counts):
        raise InputError("Say how many images the function is to make, with --samples (samples=...).")
    return int(next(filter(None, counts)))


def open_sets(
    given: Sequence[Any], extraction: Extraction, generation: Generation | None, context: Context
) -> list[FeatureSet]:
    """Open the sets, and the network if any holds images. Without a `generation`, their statistics are to be saved."""
    settings = context.settings
    backbone_of = cache(partial(extraction.open, settings.device))
    functions = {at: each for at, each in enumerate(given) if is_generator(each)}
    if functions and generation is None:
        raise InputError("Statistics are saved for images or features. Give a function to fid itself.")
    if generation and generation.samples is not None and not functions:
        raise InputError("samples (--samples) says how many images a function is to make, but neither set is one.")
    sets = {at: own for at, each in enumerate(given) if (own := _open_numbers(each, settings.device)) is not None}
    data = {at: as_data(each) for at, each in enumerate(given) if at not in sets and at not in functions}
    sources = {at: open_source(each) for at, each in data.items()}
    is_private = any(source.pseudonymise for source in sources.values())
    for at, source in sources.items():
        # Images that were made from patients' scans are often named after them.
        source.pseudonymise |= is_private and data[at].pseudonymise is None
        check_count(source.shown_name, len(source))
        sets[at] = ImageSet(source, backbone_of(), settings, data[at])
    for at, function in functions.items():
        assert generation is not None
        samples = _samples_to_make(generation, list(sets.values()))
        sets[at] = GeneratedSet(function, "ab"[at], samples, int(generation.batch), backbone_of(), context)
    ordered = [sets[at] for at in sorted(sets)]
    context.ranks.agree({"data": [side.kind for side in ordered], "seed": settings.seed, "dtype": settings.precision})
    if images := [side for side in ordered if isinstance(side, ExtractedSet)]:
        # Only saved statistics need the lasting hash, which reads all the weights.
        is_lasting = generation is None or any(isinstance(side, SavedSet) for side in ordered)
        _give_extractor(images, backbone_of(), context, is_lasting=is_lasting)
    for side in ordered:
        side.check_same(context.ranks)
    return ordered


def _give_extractor(sets: Sequence[ExtractedSet], backbone: Backbone, context: Context, *, is_lasting: bool) -> None:
    samples, weights = [side.probe_samples() for side in sets], backbone.lasting_digest() if is_lasting else ""
    extractor = Extractor.of(backbone, context, samples[0])
    behaviour = extractor.behaviour if backbone.network.preprocessing.size else None
    origin = Origin(network=backbone.network.name, weights=weights, resize=backbone.describe(), behaviour=behaviour)
    for side in sets:
        side.extractor, side.origin = extractor, origin
