"""What a run on saved boxes writes besides its numbers: the matched pairs as text files, and pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from assay.core.overlay import Mark
from assay.store.new_folder import new_folder


def export_pairs(folder: Path, pairs: pd.DataFrame, images: Sequence[str]) -> None:
    """Two files for each image, whose lines correspond: class, xyxy box, and for a prediction its confidence."""
    with new_folder(folder) as root:
        for side, subfolder in (("truth", "truth"), ("prediction", "predictions")):
            numbers = [
                name for name in pairs if name.startswith(f"{side}_") or (side, name) == ("prediction", "confidence")
            ]
            lines: dict[str, list[str]] = {image: [] for image in images}
            for image, name, values in zip(pairs["id"], pairs[side], pairs[numbers].to_numpy().tolist(), strict=True):
                lines[image].append(" ".join([*name.split(), *map(repr, values)]) + "\n")
            for image, own in lines.items():
                path = root / subfolder / (image.lstrip("/").replace("..", "__") + ".txt")
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("x", encoding="utf-8") as file:
                    file.writelines(own)


def draw_boxes(shown: list[tuple[Path | None, np.ndarray, list[Mark], dict[str, object]]]) -> pd.DataFrame:
    from assay.results.report.backdrops import canvas, photograph
    from assay.results.report.drawing import picture

    return pd.DataFrame(
        columns | {"jpeg": picture((file and photograph(file)) or canvas(size), marks)}
        for file, size, marks, columns in shown
    )
