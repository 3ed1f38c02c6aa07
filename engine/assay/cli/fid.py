"""``assay fid``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import assay
from assay.cli import inputs, options, parsing
from assay.cli.groups import with_groups
from assay.core.errors import InputError, listing
from assay.core.scripts import names_function

Network = Annotated[str, Option(help="For FID: inception, timm:NAME, hf:REPOSITORY, FILE.onnx or FILE.py:FUNCTION.")]
Resize = Annotated[
    str | None, Option(help="pytorch-fid (the default for inception), clean-fid, or model (for the others).")
]


@with_groups(stated=inputs.image_options, engine=options.clean_engine_options, output=options.Output)
def fid(
    a: Annotated[Path, Argument(help="The real set: images, .npy features, or .npz statistics.")],
    stated: "assay.Data",
    engine: "assay.Engine",
    output: options.Output,
    b: Annotated[
        Path | None, Argument(help="The generated set, likewise; or FILE.py:FUNCTION, which makes a number of images.")
    ] = None,
    metrics: Annotated[
        list[str] | None, Option("--metrics", "-m", help="'all' adds precision, recall, density and coverage.")
    ] = None,
    nearest_k: Annotated[int, Option(help="For those four: the neighbour that a sample's ball reaches to.")] = 5,
    samples: Annotated[int | None, Option(help="How many images a function makes. Default: as many as A has.")] = None,
    generator_batch: Annotated[int, Option(help="How many images a function is asked for at a time.")] = 32,
    network: Network = "inception",
    weights: Annotated[Path | None, Option(help="A folder that holds Inception's file, or a checkpoint.")] = None,
    resize: Resize = None,
    kid_pairs: Annotated[int, Option(help="About how many pairs KID compares; 0 leaves it out.")] = 1_000_000,
    save_statistics: Annotated[Path | None, Option(help="Instead of comparing, save A's to a new .npz file.")] = None,
    pictures: options.Pictures = True,
    run_id: options.RunId = None,
) -> None:
    """How close generated images are to real ones: FID, KID, precision and recall."""

    def opened(path: Path) -> Any:
        return str(path) if names_function(str(path)) else replace(stated, source=path)

    extraction: dict[str, Any] = {"network": network, "weights": weights, "resize": resize}
    if b is not None and save_statistics is None:
        output.show(
            "fid",
            lambda: engine.fid(
                opened(a),
                opened(b),
                metrics=parsing.listed(metrics),
                nearest_k=nearest_k,
                samples=samples,
                generator_batch=generator_batch,
                kid_pairs=kid_pairs,
                pictures=pictures,
                run_id=run_id,
                out=output.out,
                **extraction,
            ),
        )
        return
    if b is not None or save_statistics is None:
        raise InputError("Give two sets to compare, or one set and --save-statistics FILE.npz.")
    if output != options.Output() or metrics or samples:
        raise InputError(
            "--save-statistics only saves, so it takes no --out, --json, --require, --log, --metrics or --samples."
        )
    skipped = engine.fid_statistics(opened(a), save_statistics, **extraction)
    if options.is_first():
        print(f"Wrote {save_statistics}" + f"\nUnreadable files were left out: {listing(skipped)}" * bool(skipped))
