"""The jobs that score generated images."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.facade.base import Jobs

if TYPE_CHECKING:
    from assay.results.result import Result


class GenerativeJobs(Jobs):
    def fid(
        self,
        a: Any,
        b: Any,
        *,
        network: Any = "inception",
        weights: str | Path | None = None,
        resize: str | None = None,
        kid_pairs: int = 1_000_000,
        run_id: str | None = None,
        out: str | Path | None = None,
    ) -> "Result":
        """The Fréchet distance between two sets' features, as the metric ``fid``, with ``kid`` beside it.

        Args:
            a: Images in any form that `evaluate` takes, (n, d) features (also as ``.npy``), or ``.npz`` statistics.
            b: Likewise; the forms may differ.
            network: ``"inception"``, which is FID's own; or ``"timm:NAME"``, ``"hf:REPOSITORY"``, an ONNX file,
                a module or an `assay.Model`. timm and hub models lose their heads; others must give features.
            weights: A folder that holds the published Inception file, instead of a download; or a checkpoint.
            resize: ``"pytorch-fid"`` (Inception's default), ``"clean-fid"``, or ``"model"`` (the others' default).
            kid_pairs: About how many pairs of samples KID compares. 0 leaves it out.
            run_id: Lets `out` answer for a finished run although its data or network cannot be hashed.

        Example:
            >>> import numpy as np
            >>> features = np.random.default_rng(0).normal(size=(50, 4))
            >>> round(Engine().fid(features, features + 0.5).metrics["fid"], 6)
            1.0
        """
        from assay.jobs.fid import Extraction, fid

        extraction = Extraction(network=network, weights=weights, resize=resize)
        return fid(a, b, extraction, kid_pairs, run_id, out, self._settings)

    def fid_statistics(
        self,
        data: Any,
        file: str | Path,
        *,
        network: Any = "inception",
        weights: str | Path | None = None,
        resize: str | None = None,
    ) -> list[str]:
        """Save the statistics of images or features in a new ``.npz`` file, which `fid` and pytorch-fid both read.

        The options are those of `fid`. Returns the unreadable files that `assay.Data` was told to leave out.
        """
        from assay.jobs.fid import Extraction, save_statistics

        extraction = Extraction(network=network, weights=weights, resize=resize)
        return save_statistics(data, Path(file).expanduser(), extraction, self._settings)
