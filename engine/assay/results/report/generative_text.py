"""FID and face-swap results as plain text."""

from collections.abc import Callable

from assay.core import formatting
from assay.results.contents import Contents
from assay.results.report import wording


def _fid(result: Contents) -> list[str]:
    metrics, settings = result.metrics, result.settings
    line = f"FID {metrics['fid']:.6g}"
    if metrics.get("kid") is not None:
        line += f"   KID {metrics['kid']:.4g}" + (f" ± {metrics['kid_error']:.2g}" if "kid_error" in metrics else "")
    sets = result.table.astype(object).fillna(formatting.MISSING)[["name", "kind", "samples"]]
    how = f"Features of {settings['network']}. Resize {settings['resize']}." if settings["network"] else ""
    return [line, wording.aligned(sets), how]


def _face_swap(result: Contents) -> list[str]:
    table = result.table.set_index("model").loc[:, "naturalness":"balanced"]
    cells = table.map("{:.3g}".format).mask(table.isna(), formatting.MISSING)
    return [
        wording.aligned(cells.reset_index())
        + "\nLower is better for the six scores, and higher for total and balanced, which ranks the models."
    ]


BODIES: dict[str, Callable[[Contents], list[str]]] = {"fid": _fid, "face_swap": _face_swap}
