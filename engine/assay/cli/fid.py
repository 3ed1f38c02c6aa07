"""``assay fid``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import assay
from assay.cli import options
from assay.cli.groups import with_groups
from assay.core.errors import InputError, listing

Network = Annotated[str, Option(help="For FID: inception, timm:NAME, hf:REPOSITORY, FILE.onnx or FILE.py:FUNCTION.")]
Resize = Annotated[
    str | None, Option(help="pytorch-fid (the default for inception), clean-fid, or model (for the others).")
]


@with_groups(engine=options.engine_options, output=options.Output)
def fid(
    a: Annotated[Path, Argument(help="A folder or table of images, .npy features, or .npz statistics.")],
    engine: "assay.Engine",
    output: options.Output,
    b: Annotated[Path | None, Argument(help="The other set, in any of those forms.")] = None,
    network: Network = "inception",
    weights: Annotated[Path | None, Option(help="A folder that holds Inception's file, or a checkpoint.")] = None,
    resize: Resize = None,
    kid_pairs: Annotated[int, Option(help="About how many pairs KID compares; 0 leaves it out.")] = 1_000_000,
    save_statistics: Annotated[Path | None, Option(help="Instead of comparing, save A's to a new .npz file.")] = None,
    split: Annotated[str | None, Option(help="Of images: the split to use, or 'all'.")] = None,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Leave out, and list, unreadable files.")
    ] = False,
    run_id: options.RunId = None,
) -> None:
    """FID and KID between two sets of images."""

    def opened(path: Path) -> Any:
        is_array = path.suffix.lower() in (".npy", ".npz")
        return path if is_array else assay.Data(path, split=split, skip_unreadable=skip_unreadable)

    extraction: dict[str, Any] = {"network": network, "weights": weights, "resize": resize}
    if b is not None and save_statistics is None:
        output.show(
            "fid",
            lambda: engine.fid(opened(a), opened(b), kid_pairs=kid_pairs, run_id=run_id, out=output.out, **extraction),
        )
        return
    if b is not None or save_statistics is None or output != options.Output():
        raise InputError("Give two sets to compare, or one set and --save-statistics FILE.npz without --out or --json.")
    skipped = engine.fid_statistics(opened(a), save_statistics, **extraction)
    if options.is_first():
        print(f"Wrote {save_statistics}" + f"\nUnreadable files were left out: {listing(skipped)}" * bool(skipped))
