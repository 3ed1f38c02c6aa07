"""``assay sweep``."""

from typing import Annotated

from typer import Option

import assay
from assay.cli import inputs, options, parsing
from assay.cli.groups import with_groups


@with_groups(
    model=inputs.model_argument,
    data=inputs.data_argument,
    output=options.Output,
    scoring=options.scoring_options,
    attacks=options.attack_options,
    matching=options.matching_options,
    engine=options.engine_options,
)
def sweep(
    model: "assay.Model",
    data: "assay.Data",
    output: options.Output,
    engine: "assay.Engine",
    scoring: options.Scoring,
    attacks: options.Attacks,
    matching: options.Matching,
    perturbations: options.Perturbations = None,
    safe_fraction: Annotated[float, Option(help="The share of the clean value that counts as safe.")] = 0.8,
    score_weight: Annotated[list[str] | None, Option(help="A perturbation's weight, as NAME=2; repeatable.")] = None,
    targets: Annotated[str | None, Option(help="For targeted attacks: random or least_likely.")] = None,
    save_examples: Annotated[bool, Option("--save-examples", help="Save the adversarial inputs in --out.")] = False,
    perturb_at: Annotated[str, Option(help="For a detector: image, or model for after its resize.")] = "image",
    keep_scores: Annotated[bool, Option("--keep-scores", help="Keep all class scores for every condition.")] = False,
    tolerance: Annotated[float | None, Option(help="Stop once every interval is within this of its middle.")] = None,
    surface_tolerance: options.SurfaceTolerance = 1.0,
    ap_intervals: options.ApIntervals = True,
    pictures: options.Pictures = True,
) -> None:
    """Score a model under perturbations of rising strength."""
    weights = parsing.pairs(score_weight, "--score-weight")
    output.show(
        "sweep",
        lambda: output.checking(engine).sweep(
            model,
            data,
            parsing.selection(perturbations),
            output.out,
            safe_fraction=safe_fraction,
            score_weights={name: parsing.number(weight, "--score-weight") for name, weight in weights.items()},
            targets=targets,
            save_examples=save_examples,
            keep_scores=keep_scores,
            tolerance=tolerance,
            pictures=pictures,
            surface_tolerance=surface_tolerance,
            ap_intervals=ap_intervals,
            perturb_at=perturb_at,
            **scoring,
            **attacks,
            **matching,
        ),
    )
