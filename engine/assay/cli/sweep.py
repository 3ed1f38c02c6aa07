"""``assay sweep``."""

from typing import Annotated, Any

from typer import Option

import assay
from assay.cli import options, parsing
from assay.cli.groups import with_groups


@with_groups(
    model=options.model_options,
    data=options.data_options,
    output=options.Output,
    matching=options.matching_options,
    engine=options.engine_options,
)
def sweep(
    model: "assay.Model",
    data: "assay.Data",
    output: options.Output,
    engine: "assay.Engine",
    matching: dict[str, Any],
    perturbations: options.Perturbations = None,
    metric: Annotated[str | None, Option(help="The headline metric. Default: accuracy, or AP.")] = None,
    safe_fraction: Annotated[float, Option(help="The share of the clean value that counts as safe.")] = 0.8,
    score_weight: Annotated[list[str] | None, Option(help="A perturbation's weight, as NAME=2; repeatable.")] = None,
    positive: options.Positive = None,
    threshold: options.Threshold = 0.5,
    targets: Annotated[str | None, Option(help="For targeted attacks: random or least_likely.")] = None,
    attack_steps: Annotated[int | None, Option(help="Steps per budget. Default: 10 for pgd, 100 for apgd.")] = None,
    attack_queries: Annotated[int | None, Option(help="Queries per budget for square. Default: 1000.")] = None,
    perturb_at: Annotated[str, Option(help="For a detector: image, or model for after its resize.")] = "image",
    keep_scores: Annotated[bool, Option("--keep-scores", help="Keep all class scores for every condition.")] = False,
    ap_intervals: options.ApIntervals = False,
    pictures: options.Pictures = True,
    run_id: options.RunId = None,
) -> None:
    """Score a model under perturbations of rising strength."""
    weights = parsing.pairs(score_weight, "--score-weight")
    output.show(
        lambda: engine.sweep(
            model,
            data,
            parsing.selection(perturbations),
            output.out,
            metric=metric,
            safe_fraction=safe_fraction,
            score_weights={name: parsing.number(weight, "--score-weight") for name, weight in weights.items()},
            positive=positive,
            threshold=threshold,
            targets=targets,
            attack_steps=attack_steps,
            attack_queries=attack_queries,
            keep_scores=keep_scores,
            pictures=pictures,
            run_id=run_id,
            ap_intervals=ap_intervals,
            perturb_at=perturb_at,
            **matching,
        )
    )
