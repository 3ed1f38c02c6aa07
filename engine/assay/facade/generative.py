"""The jobs that score generated images."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.facade.base import Jobs

if TYPE_CHECKING:
    import pandas as pd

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
            run_id: Lets `out` carry a run on although its data or network cannot be hashed.

        Example:
            >>> import numpy as np
            >>> features = np.random.default_rng(0).normal(size=(50, 4))
            >>> round(Engine().fid(features, features + 0.5).metrics["fid"], 6)
            1.0
        """
        from assay.generative.features import Extraction
        from assay.jobs.fid import fid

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
        from assay.generative.features import Extraction
        from assay.jobs.fid_statistics import save_statistics

        extraction = Extraction(network=network, weights=weights, resize=resize)
        return save_statistics(data, Path(file).expanduser(), extraction, self._settings)

    def face_swap(
        self,
        pairs: Any,
        models: Mapping[str, Any],
        *,
        root: str | Path | None = None,
        weights: str | Path | None = None,
        face_networks: Mapping[str, Any] | None = None,
        network: Any = "inception",
        resize: str | None = None,
        score_weights: Mapping[str, float] | None = None,
        expression: str = "mse",
        pictures: bool = True,
        run_id: str | None = None,
        out: str | Path | None = None,
    ) -> "Result":
        """Six scores for each face-swap model and for two baselines, ranked by ``balanced``.

        Args:
            pairs: A CSV or Parquet file, or a DataFrame, with ``id``, ``set``, ``source``, ``template`` and optionally
                ``mask``. The sets are ``natural``, ``high_res``, ``occlusion`` and ``pose``; `face_sets` builds them.
            models: By name, a folder with an image named after each id; or a function from batches of sources and
                templates, (n, 3, h, w) floats in [0, 1] on the device, to such a batch of results.
            root: The folder that the table's paths start from; by default its own.
            weights: A folder that holds the default networks' published files, instead of downloads.
            face_networks: Your own network for ``detection``, ``landmarks``, ``recognition``, ``pose`` or
                ``segmentation``: a module, an ONNX file or an `assay.Model`. None turns a role off.
            network: FID's network, as for `fid`. None turns it off.
            resize: As for `fid`.
            score_weights: The scores' weights in ``total`` and ``balanced``; 1 for each that is not named.
            expression: The landmarks' error, ``"mse"`` or ``"l1"``.
            pictures: Whether the report shows the worst triples.
            run_id: Lets `out` carry a run on although a function in it cannot be hashed.

        Example:
            >>> Engine().face_swap("sets/pairs.csv", {"ours": "results/ours"}, out="runs/swap")  # doctest: +SKIP
        """
        from assay.generative.features import Extraction
        from assay.jobs.face_swap import Request, face_swap

        request = Request(
            pairs=pairs,
            models=models,
            root=root,
            extraction=Extraction(network=network, weights=weights, resize=resize),
            face_networks=face_networks,
            score_weights=score_weights,
            expression=expression,
            pictures=pictures,
            run_id=run_id,
            out=out,
        )
        return face_swap(request, self._settings)

    def face_sets(
        self,
        faces: Any,
        out: str | Path,
        *,
        sizes: Mapping[str, int] | None = None,
        occluders: bool = False,
        outlines: bool = False,
        weights: str | Path | None = None,
        face_networks: Mapping[str, Any] | None = None,
    ) -> "pd.DataFrame":
        """Write the four test sets, with ``pairs.csv`` for `face_swap`. Returns a row about each set.

        Args:
            faces: A folder with a subfolder for each person, or a table whose label is the person.
            out: A new or empty folder.
            sizes: The most pairs in a set; by default 2,000 ``natural`` and ``high_res``, and 200 of the others.
            occluders: Fill the occlusion set by adding made-up occluders, with exact masks.
            outlines: Mask the pose set's faces by their landmarks' outline, instead of by segmentation.
            weights: As for `face_swap`.
            face_networks: Likewise.
        """
        from assay.jobs.face_sets import Order, build_sets
        from assay.runner.driver import on_first_rank

        order = Order(
            faces=faces,
            out=Path(out).expanduser(),
            sizes=sizes,
            occluders=occluders,
            outlines=outlines,
            weights=weights,
            face_networks=face_networks,
        )
        return on_first_rank(self._settings, lambda: build_sets(order, self._settings))
