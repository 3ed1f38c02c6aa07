"""FID and face-swap results as plain text."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from assay.results import wording

if TYPE_CHECKING:
    from assay.results.result import Result


def _fid(result: "Result") -> list[str]:
    metrics, settings = result.metrics, result.settings
    line = f"FID {metrics['fid']:.6g}"
    if metrics.get("kid") is not None:
        line += f"   KID {metrics['kid']:.4g}" + (f" ± {metrics['kid_error']:.2g}" if "kid_error" in metrics else "")
    sets = result.table.astype(object).fillna(wording.MISSING)[["name", "kind", "samples"]]
    how = f"Features of {settings['network']}. Resize {settings['resize']}." if settings["network"] else ""
    return [line, wording.aligned(sets), how]


def _face_swap(result: "Result") -> list[str]:
    table = result.table.set_index("model").loc[:, "naturalness":"balanced"]
    cells = table.map("{:.3g}".format).mask(table.isna(), wording.MISSING)
    return [
        wording.aligned(cells.reset_index())
        + "\nLower is better for the six scores, and higher for total and balanced, which ranks the models."
    ]


BODIES: dict[str, Callable[["Result"], list[str]]] = {"fid": _fid, "face_swap": _face_swap}
