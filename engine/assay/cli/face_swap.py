"""``assay face-swap``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import assay
from assay.cli import options, parsing
from assay.cli.fid import Network, Resize
from assay.cli.groups import with_groups
from assay.core.errors import InputError


def face_options(
    weights: Annotated[
        Path | None, Option(help="A folder of the networks' published files. Default: download.")
    ] = None,
    face_network: Annotated[
        list[str] | None, Option(help="Your own: ROLE=FILE.onnx, ROLE=FILE.py:FUNCTION or ROLE=none; repeatable.")
    ] = None,
) -> dict[str, Any]:
    given = parsing.pairs(face_network, "--face-network")
    return {"weights": weights, "face_networks": {role: None if own == "none" else own for role, own in given.items()}}


def _named(texts: list[str]) -> dict[str, str]:
    """A folder's name may itself hold an equals sign."""
    models: dict[str, str] = {}
    for text in texts:
        name, equals, given = text.partition("=")
        if not equals or Path(text).is_dir():
            name, given = Path(text).absolute().name, text
        if name in models:
            raise InputError(f"Two models are called {name!r}. Name them, as NAME={text}.")
        models[name] = given
    return models


@with_groups(faces=face_options, engine=options.clean_engine_options, output=options.Output)
def face_swap(
    pairs: Annotated[Path, Argument(help="A table of id, set, source, template and mask; see assay face-sets.")],
    results: Annotated[list[str], Argument(help="For each model, [NAME=]FOLDER or [NAME=]FILE.py:FUNCTION.")],
    faces: dict[str, Any],
    engine: "assay.Engine",
    output: options.Output,
    root: Annotated[Path | None, Option(help="Where the table's paths start. Default: its folder.")] = None,
    network: Network = "inception",
    resize: Resize = None,
    score_weight: Annotated[list[str] | None, Option(help="SCORE=WEIGHT in the totals; repeatable.")] = None,
    expression: Annotated[str, Option(help="The landmarks' error: mse or l1.")] = "mse",
    pictures: options.Pictures = True,
    run_id: options.RunId = None,
) -> None:
    """Score face-swap models six ways, beside two baselines."""
    weights = parsing.pairs(score_weight, "--score-weight")
    output.show(
        "face_swap",
        lambda: engine.face_swap(
            pairs,
            _named(results),
            root=root,
            network=None if network == "none" else network,
            resize=resize,
            score_weights={score: parsing.number(text, "--score-weight") for score, text in weights.items()},
            expression=expression,
            pictures=pictures,
            run_id=run_id,
            out=output.out,
            **faces,
        ),
    )
