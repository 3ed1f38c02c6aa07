"""`Engine.fid_statistics`: saving a set's FID statistics."""

from pathlib import Path
from typing import Any

from assay.core.errors import InputError
from assay.generative.features import Extraction, SavedSet
from assay.generative.opening import open_sets
from assay.generative.statistics import Statistics
from assay.runner.driver import collect, job_context
from assay.runner.settings import Settings
from assay.store.files import atomic


def save_statistics(data: Any, path: Path, extraction: Extraction, settings: Settings) -> list[str]:
    """Write a set's mean and covariance to a new file. Returns the files that were left out as unreadable."""
    if path.suffix.lower() != ".npz":
        raise InputError(f"Statistics are saved as .npz, which {path.name} does not end in.")
    if path.exists():
        raise InputError(f"{path} exists already. Choose another name.")
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist.")
    with job_context(settings) as context:
        (side,) = open_sets([data], extraction, None, context)
        if isinstance(side, SavedSet):
            raise InputError(f"{side.name} holds statistics already. Give images or features.")
        collect([side], context, "fid")

        def write() -> list[str]:
            moments, count = side.moments()
            mean, covariance = (values.cpu().numpy() for values in moments.statistics())
            with atomic(path) as partial_path, partial_path.open("wb") as file:
                Statistics(mean=mean, covariance=covariance, count=count, origin=side.origin).write(file)
            return [str(side.ids[index]) for index in sorted(side.sums.skipped)]

        return context.ranks.first(write)
