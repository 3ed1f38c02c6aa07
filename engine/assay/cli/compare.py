"""``assay compare``."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import assay
from assay.cli import inputs, options, parsing
from assay.cli.groups import with_groups
from assay.core.errors import InputError


def _models(specs: list[str], weights: list[Path], shared: "assay.Model") -> Any:
    """By name, if every spec has one."""
    if weights and len(specs) not in (1, len(weights)):
        raise InputError(f"There are {len(specs)} models and {len(weights)} --weights. Give one for each, in order.")
    specs = specs * (len(weights) // len(specs) or 1)
    named = [re.fullmatch(r"([^=/\\:]+)=(.+)", spec) for spec in specs]
    models = [
        replace(shared, module=parts[2] if parts else spec, weights=None if str(file) == "-" else file)
        for spec, parts, file in zip(specs, named, weights or [Path("-")] * len(specs), strict=True)
    ]
    if not any(named):
        return models
    if len(names := dict.fromkeys(parts[1] for parts in named if parts)) < len(models):
        raise InputError("Give every model a name of its own, as NAME=MODEL, or give none a name.")
    return dict(zip(names, models, strict=True))


@with_groups(
    shared=inputs.input_options,
    data=inputs.data_options,
    output=options.Output,
    scoring=options.scoring_options,
    attacks=options.attack_options,
    matching=options.matching_options,
    engine=options.engine_options,
)
def compare(
    models: Annotated[list[str], Argument(help=f"Each as [NAME=]MODEL: {inputs.SPECS}")],
    source: Annotated[Path, Option("--data", help=inputs.DATA)],
    shared: "assay.Model",
    data: "assay.Data",
    output: options.Output,
    engine: "assay.Engine",
    scoring: options.Scoring,
    attacks: options.Attacks,
    matching: options.Matching,
    weights: Annotated[
        list[Path] | None, Option(help="A checkpoint for each model in turn (- for none), or several for one model.")
    ] = None,
    perturbations: options.Perturbations = None,
    metric_weights: Annotated[
        str | None,
        Option(help="For classifiers: the shares of accuracy,precision,recall,AUC in the combined score, L."),
    ] = None,
    k: Annotated[float | None, Option("--k", help="How much their deviation counts against L.")] = None,
    surface_tolerance: options.SurfaceTolerance = 1.0,
    perturb_at: Annotated[
        str, Option(help="For detectors: perturb the image, or the model's input (model).")
    ] = "image",
) -> None:
    """Rank classifiers, segmenters or detectors by quality against size."""
    output.show(
        "compare",
        lambda: output.checking(engine).compare(
            _models(models, weights or [], shared),
            replace(data, source=source),
            parsing.selection(perturbations),
            output.out,
            metric_weights=parsing.numbers(metric_weights, "--metric-weights"),
            k=k,
            surface_tolerance=surface_tolerance,
            perturb_at=perturb_at,
            **scoring,
            **attacks,
            **matching,
        ),
    )
