"""``assay demo``."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import assay
from assay.cli import options
from assay.cli.groups import with_groups

_MODEL = "timm:mobilenetv3_small_100.lamb_in1k"


@with_groups(output=options.Output, engine=options.clean_engine_options)
def demo(output: options.Output, engine: "assay.Engine") -> None:
    """Sweep a pretrained model over crops of two photos, and write the report."""
    from assay.cli.crops import write_demo_data

    output = replace(output, out=output.out or options.unused_folder("demo"))
    with TemporaryDirectory() as scratch:
        data = write_demo_data(Path(scratch))
        output.show("sweep", lambda: engine.sweep(_MODEL, data, ["quick", "gaussian_blur"], output.out))
