"""`assay.Engine`: one method per job. Each imports its module in `assay.jobs`, and so torch, when it is called."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.runner.settings import Settings

if TYPE_CHECKING:
    import pandas as pd
    import torch

    from assay.results.result import Result
    from assay.runner.conditions import Selection


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


class Engine:
    """Runs Assay's jobs. Bad or ambiguous input raises `assay.InputError`.

    Args:
        device: ``"auto"`` (a GPU if there is one), ``"cpu"``, ``"cuda"`` or ``"cuda:1"``.
        seed: Decides every random draw, together with each sample's key.
        batch_size: By default chosen from the image size and the device. It changes no result.
        dtype: ``"auto"`` gives float32's predictions in the fastest way that it finds, and on a CPU is ``"float32"``,
            which is plain arithmetic with TF32 off. ``"screened"`` runs a classifier's perturbed passes in float16 on
            any device, and the close ones again in float32. ``"bfloat16"`` and ``"float16"`` run everything under
            autocast, which may change predictions.
        loader: ``"pillow"``, ``"dali"``, or ``"auto"``: DALI on a GPU where it is installed.
        distributed: Share each job between the ranks of torch.distributed, which must all make the same calls and
            all get the result. Otherwise an Engine works in its own process and waits for no other rank.
        compile: Run the model through `torch.compile`. With this or a lower `dtype`, results state their agreement
            with plain float32.
        progress: Whether to show a bar on stderr; by default only on a terminal.
        frost_textures: A folder of photographs for `frost` to use instead of its procedural ones.

    Example:
        >>> engine = Engine(seed=1)
        >>> result = engine.sweep("timm:resnet18.a1_in1k", "val/", "quick", out="runs/resnet18")  # doctest: +SKIP
    """

    def __init__(
        self,
        device: "str | torch.device" = "auto",
        seed: int = 0,
        batch_size: int | None = None,
        dtype: "str | torch.dtype" = "auto",
        loader: str = "auto",
        distributed: bool = False,
        *,
        compile: bool = False,
        progress: bool | None = None,
        frost_textures: str | Path | None = None,
    ) -> None:
        self._settings = Settings(
            wanted_device=str(device),
            seed=seed.__index__() if hasattr(seed, "__index__") else seed,
            batch_size=batch_size,
            dtype=str(dtype).removeprefix("torch."),
            loader=loader,
            distributed=bool(distributed),
            compile=bool(compile),
            progress=progress,
            frost_textures=_path(frost_textures),
        )

    @property
    def device(self) -> "torch.device":
        return self._settings.device

    def expecting(self, metrics: Sequence[str]) -> "Engine":
        """An Engine that refuses a sweep, evaluation, comparison or diff if it would lack one of `metrics`.

        They are written as in a gate, such as ``"recall/malignant.low"`` or ``"fog@3"``. A diff also gives them
        intervals where those take too long to be made unasked.
        """
        other = copy.copy(self)
        other._settings = replace(self._settings, expected=tuple(metrics))
        return other

    def sweep(
        self,
        model: Any,
        data: Any,
        perturbations: "Selection | None" = None,
        out: str | Path | None = None,
        *,
        metric: str | None = None,
        safe_fraction: float = 0.8,
        score_weights: Mapping[str, float] | None = None,
        positive: str | int | None = None,
        threshold: float = 0.5,
        per_group: str | None = None,
        samples: int | None = None,
        targets: str | Sequence[int | str] | None = None,
        attack_steps: int | None = None,
        attack_queries: int | None = None,
        save_examples: bool = False,
        metrics: str | Sequence[str] | None = None,
        low: float = 0.3,
        high: float = 0.5,
        min_confidence: float = 0.25,
        max_detections: int = 100,
        surface_tolerance: float = 1.0,
        ap_intervals: bool = True,
        perturb_at: str = "image",
        keep_scores: bool = False,
        tolerance: float | None = None,
        pictures: bool = True,
        run_id: str | None = None,
    ) -> "Result":
        """A model under perturbations of rising strength, with a row per condition.

        Args:
            model: A module or callable on float images in [0, 1], a spec such as ``"timm:NAME"``, or `assay.Model`.
            data: A folder, a table, ``(images, labels)``, a Dataset, a DataLoader, or `assay.Data`.
            perturbations: A name or suite, a list of them, or ``{name: [strengths]}``. By default ``"quick"``;
                for an ImageNet-C tree, the corruptions in it.
            out: The run folder to write. The same call carries an unfinished one on.
            metric: The headline metric: ``accuracy`` (the default), ``precision``, ``recall``, ``f1`` or ``auc``;
                for a detector ``ap`` (the default) or another of its metrics for which higher is better; for a
                segmenter ``dice`` (the default), ``iou``, ``miou``, ``pixel_accuracy`` or ``surface_dice``; for a
                multi-label model ``auc`` is the default. Or one class's, such as ``recall/malignant``.
            safe_fraction: The share of the clean value that counts as safe.
            score_weights: Each perturbation's weight in `robustness`; 1 where it is not named.
            positive: Of two named classes, the one that precision and recall are about.
            threshold: With two classes, the probability above which a sample is called positive.
            per_group: Score groups, such as patients, by their samples' ``"mean"`` or ``"max"`` probability.
            samples: Use only this many, chosen by the seed; with groups, whole ones until there are as many.
            targets: For targeted attacks: ``"random"`` (the default), ``"least_likely"``, or a class per sample.
            attack_steps: Gradient steps per budget; by default 10 for `pgd` and 100 for `apgd`.
            attack_queries: Queries per budget for `square`; by default 1,000.
            save_examples: Save the inputs that each attack ends on, under ``adversarial/`` in `out`.
            metrics: With `low`, `high`, `min_confidence` and `max_detections`: for a detector, as in `detections`.
                With `surface_tolerance`: for a segmenter, as in `masks`.
            ap_intervals: Whether AP gets intervals.
            perturb_at: ``"model"`` perturbs a detector's images after its resize, not at their own size.
            keep_scores: Keep every class's score under every condition, not only for clean data.
            tolerance: Stop once every interval reaches no further than this from its middle.
            pictures: Whether the report shows example images from the data.
            run_id: Vouches that a callable or a Dataset, which cannot be hashed, is the same as in `out`.
        """
        from assay.jobs.sweep import sweep
        from assay.runner.options import RunOptions

        options = RunOptions(
            metric=metric,
            safe_fraction=safe_fraction,
            score_weights=score_weights,
            positive=positive,
            threshold=threshold,
            per_group=per_group,
            samples=samples,
            targets=targets,
            attack_steps=attack_steps,
            attack_queries=attack_queries,
            save_examples=save_examples,
            metrics=metrics,
            low=low,
            high=high,
            min_confidence=min_confidence,
            max_detections=max_detections,
            surface_tolerance=surface_tolerance,
            ap_intervals=ap_intervals,
            perturb_at=perturb_at,
            keep_scores=keep_scores,
            tolerance=tolerance,
            pictures=pictures,
            run_id=run_id,
        )
        return sweep(model, data, perturbations, options, _path(out), self._settings)

    def evaluate(
        self,
        model: Any,
        data: Any,
        *,
        metric: str | None = None,
        positive: str | int | None = None,
        threshold: float = 0.5,
        per_group: str | None = None,
        samples: int | None = None,
        metrics: str | Sequence[str] | None = None,
        low: float = 0.3,
        high: float = 0.5,
        min_confidence: float = 0.25,
        max_detections: int = 100,
        surface_tolerance: float = 1.0,
        ap_intervals: bool = True,
        pictures: bool = True,
        run_id: str | None = None,
        out: str | Path | None = None,
    ) -> "Result":
        """A model's metrics on clean data, with a row per class. The arguments are those of `sweep`."""
        from assay.jobs.evaluate import evaluate
        from assay.runner.options import RunOptions

        options = RunOptions(
            metric=metric,
            positive=positive,
            threshold=threshold,
            per_group=per_group,
            samples=samples,
            metrics=metrics,
            low=low,
            high=high,
            min_confidence=min_confidence,
            max_detections=max_detections,
            surface_tolerance=surface_tolerance,
            ap_intervals=ap_intervals,
            pictures=pictures,
            run_id=run_id,
        )
        return evaluate(model, data, options, _path(out), self._settings)

    def compare(
        self,
        models: Mapping[str, Any] | Sequence[Any],
        data: Any,
        perturbations: "Selection | None" = None,
        out: str | Path | None = None,
        *,
        metric_weights: Mapping[str, float] | Sequence[float] | None = None,
        k: float | None = None,
        metric: str | None = None,
        safe_fraction: float = 0.8,
        score_weights: Mapping[str, float] | None = None,
        positive: str | int | None = None,
        threshold: float = 0.5,
        per_group: str | None = None,
        samples: int | None = None,
        attack_steps: int | None = None,
        attack_queries: int | None = None,
        metrics: str | Sequence[str] | None = None,
        low: float = 0.3,
        high: float = 0.5,
        min_confidence: float = 0.25,
        max_detections: int = 100,
        surface_tolerance: float = 1.0,
        perturb_at: str = "image",
        run_id: str | None = None,
    ) -> "Result":
        """Rank models of one task by quality against size, with a row each. The data is decoded once for them all.

        Classifiers are ranked by L, which blends four metrics. Segmenters and detectors are ranked by `metric`.

        Args:
            models: ``{name: model}``, or a list of specs or checkpoints, which then name them.
            perturbations: If given, each model is swept too. This and the remaining arguments are as in `sweep`.
            metric_weights: The shares of accuracy, precision, recall and AUC in L; a quarter each by default.
            k: How much their standard deviation counts against L; by default twice the least share.
        """
        from assay.jobs.compare import compare
        from assay.metrics.comparison import Blend
        from assay.runner.options import RunOptions

        options = RunOptions(
            metric=metric,
            safe_fraction=safe_fraction,
            score_weights=score_weights,
            positive=positive,
            threshold=threshold,
            per_group=per_group,
            samples=samples,
            attack_steps=attack_steps,
            attack_queries=attack_queries,
            metrics=metrics,
            low=low,
            high=high,
            min_confidence=min_confidence,
            max_detections=max_detections,
            surface_tolerance=surface_tolerance,
            perturb_at=perturb_at,
            pictures=False,
            run_id=run_id,
        )
        return compare(models, data, perturbations, options, Blend.of(metric_weights, k), _path(out), self._settings)

    def detections(
        self,
        truth: Any,
        predictions: Any,
        *,
        metrics: str | Sequence[str] | None = None,
        low: float = 0.3,
        high: float = 0.5,
        min_confidence: float = 0.25,
        max_detections: int = 100,
        images: str | Path | None = None,
        image_size: int | Sequence[int] | None = None,
        truth_format: str | None = None,
        prediction_format: str | None = None,
        confidence: str | None = None,
        truth_classes: Sequence[str] | str | Path | None = None,
        prediction_classes: Sequence[str] | str | Path | None = None,
        keep_difficult: bool = False,
        annotated_on: str | None = None,
        by: str | Sequence[str] | Mapping[str, Sequence[Any]] | None = None,
        metadata: Any = None,
        export: str | Path | None = None,
        pseudonymise: bool | None = None,
        pictures: bool = True,
        out: str | Path | None = None,
    ) -> "Result":
        """Score saved boxes against the truth, with a row per class. No model is run, and torch is not loaded.

        Args:
            truth: A folder of txt or Pascal VOC XML files, COCO JSON, or a dict for each image with ``boxes``
                (pixel xyxy), ``labels`` and optionally ``masks``, ``iscrowd`` and ``area``: in a list, or keyed by
                image.
            predictions: Any of the same forms, with confidences (``scores``).
            metrics: Names or groups: ``matching``, ``classes``, ``roc``, ``overlap``, ``errors``, ``coco``,
                ``masks``, ``voc``, ``intervals``, ``causes``, ``threshold``, ``miss_curve``; or AP at any IoU, as
                ``ap30``. By default all.
            low: The least IoU at which boxes that are left over are matched, by IoS.
            high: The IoU above which boxes are matched first.
            min_confidence: The matcher passes over predictions below it; AP uses all.
            max_detections: The most that AP keeps for each image and class.
            images: The images' folder, for their sizes and for the report.
            image_size: The side, or (height, width), of every image.
            truth_format: ``yolo``, ``xyxyn``, ``xyxy``, ``xywh`` or ``cxcywh``, where the values leave it open;
                for longer YOLO lines, ``pose`` or ``polygon``.
            prediction_format: Likewise.
            confidence: Its place in a line of text: ``"last"`` or ``"second"``.
            truth_classes: The names of numbered classes: a list, a file with one on each line, or a ``data.yaml``.
            prediction_classes: Likewise.
            keep_difficult: Count truths that are marked difficult, instead of treating them as crowds.
            annotated_on: As in `assay.Data`. It brings the truth onto the upright `images`.
            by: With `metadata`: as in `assay.Data`. For COCO JSON, it may also name a field of the images.
            export: A new folder for the matched pairs, as two txt files per image whose lines correspond.
            pseudonymise: Number the images and patients in the result. By default that is done if `metadata` has
                patients.

        Example:
            >>> truth = [{"boxes": [[0, 0, 10, 10], [20, 0, 30, 10]], "labels": [0, 0]}]
            >>> found = [{"boxes": [[0, 0, 10, 9]], "labels": [0], "scores": [0.9]}]
            >>> Engine().detections(truth, found, metrics=["miss_rate", "iou"]).metrics
            {'miss_rate': 0.5, 'iou': 0.9}
        """
        from assay.data.annotations.base import Hints
        from assay.jobs.detections import Scoring, detections
        from assay.metrics.detection import Rules

        hints = (
            Hints(role="truth", format=truth_format, classes=truth_classes, keep_difficult=keep_difficult),
            Hints(role="prediction", format=prediction_format, classes=prediction_classes, confidence=confidence),
        )
        rules = Rules(low=low, high=high, min_confidence=min_confidence, max_detections=max_detections)
        return detections(
            Scoring(
                truth=truth,
                predictions=predictions,
                hints=hints,
                metrics=metrics,
                rules=rules,
                images=images,
                image_size=image_size,
                annotated_on=annotated_on,
                by=by,
                metadata=metadata,
                seed=self._settings.seed,
                export=export,
                pseudonymise=pseudonymise,
                pictures=pictures,
                out=out,
            )
        )

    def masks(
        self,
        truth: Any,
        predictions: Any,
        *,
        metric: str | None = None,
        metrics: str | Sequence[str] | None = None,
        classes: Sequence[str] | str | Path | None = None,
        ignore: int | Sequence[int] | None = None,
        numbering: int | str | None = None,
        spacing: float | Sequence[float] | None = None,
        surface_tolerance: float = 1.0,
        groups: Sequence[Any] | None = None,
        annotated_on: str | None = None,
        only_predicted: bool = False,
        pseudonymise: bool | None = None,
        pictures: bool = True,
        out: str | Path | None = None,
    ) -> "Result":
        """Score saved masks against the truth, with a row per class. No model is run, and torch is not loaded.

        Args:
            truth: A folder of masks, one file, or arrays of class numbers: (n, ...) or a list.
            predictions: The same. Files are paired by name.
            metric: The headline metric, which gets an interval: ``dice``, ``iou``, ``miou``, ``pixel_accuracy``,
                ``surface_dice``, or one class's, such as ``dice/liver``.
            metrics: Which of those and ``hd95`` to compute; or the groups ``overlap``, ``surface`` and ``all``.
            classes: The names from class 0 on. By default they come from nnU-Net's ``dataset.json``.
            ignore: With `numbering`, `spacing`, `groups`, `annotated_on` and `pseudonymise`: as in `assay.Data`.
            surface_tolerance: How far a surface may be off and still count for surface Dice, in mm or else pixels.
            only_predicted: Leave out true masks that have no prediction, as for one fold of a cross-validation.

        Example:
            >>> Engine().masks([[[0, 1], [1, 1]]], [[[0, 0], [1, 1]]], metrics="dice").metrics["dice"]
            0.8
        """
        from assay.jobs.masks import Request, masks

        request = Request(
            truth=truth,
            predictions=predictions,
            metric=metric,
            metrics=metrics,
            classes=classes,
            ignore=ignore,
            numbering=numbering,
            spacing=spacing,
            surface_tolerance=surface_tolerance,
            groups=groups,
            annotated_on=annotated_on,
            only_predicted=only_predicted,
            pseudonymise=pseudonymise,
            pictures=pictures,
            seed=self._settings.seed,
            out=_path(out),
        )
        return masks(request)

    def fid(
        self,
        a: Any,
        b: Any,
        *,
        network: Any = "inception",
        weights: str | Path | None = None,
        resize: str | None = None,
        metrics: str | Sequence[str] | None = None,
        nearest_k: int = 5,
        samples: int | None = None,
        generator_batch: int = 32,
        kid_pairs: int = 1_000_000,
        pictures: bool = True,
        run_id: str | None = None,
        out: str | Path | None = None,
    ) -> "Result":
        """The Fréchet distance between two sets' features, as the metric ``fid``, with ``kid`` beside it.

        Args:
            a: The real set: images in any form that `evaluate` takes, (n, d) features (also as ``.npy``), or ``.npz``
                statistics.
            b: The generated set, in any of those forms; or a function that is given a number and returns that many
                new images, as (n, channels, h, w) uint8 or floats in [0, 1]. Assay seeds the global random generators
                before each call, and ranks share the calls.
            network: ``"inception"``, which is FID's own; or ``"timm:NAME"``, ``"hf:REPOSITORY"``, an ONNX file,
                a module or an `assay.Model`. timm and hub models lose their heads; others must give features.
            weights: A folder that holds the published Inception file, instead of a download; or a checkpoint.
            resize: ``"pytorch-fid"`` (Inception's default), ``"clean-fid"``, or ``"model"`` (the others' default).
            metrics: ``"all"`` adds ``precision``, ``recall``, ``density`` and ``coverage``, as prdc computes them.
            nearest_k: For those four, the neighbour that a sample's ball reaches to.
            samples: How many images a function is to make; by default, as many as the other set has.
            generator_batch: How many it is asked for at a time. Together with the seed, this decides its images.
            kid_pairs: About how many pairs of samples KID compares. 0 leaves it out.
            pictures: Whether the report shows generated images: some beside their nearest real ones, and the least
                realistic.
            run_id: Lets `out` carry a run on although its data, function or network cannot be hashed.

        Example:
            >>> import numpy as np
            >>> features = np.random.default_rng(0).normal(size=(50, 4))
            >>> round(Engine().fid(features, features + 0.5).metrics["fid"], 6)
            1.0
        """
        from assay.generative.features import Extraction
        from assay.generative.generated import Generation
        from assay.jobs.fid import Request, fid

        request = Request(
            extraction=Extraction(network=network, weights=weights, resize=resize),
            generation=Generation(samples=samples, batch=generator_batch),
            metrics=metrics,
            nearest_k=nearest_k,
            kid_pairs=kid_pairs,
            pictures=pictures,
            run_id=run_id,
            folder=_path(out),
        )
        return fid(a, b, request, self._settings)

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
            folder=_path(out),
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
        from assay.runner.ranks import on_first_rank

        order = Order(
            faces=faces,
            out=Path(out).expanduser(),
            sizes=sizes,
            occluders=occluders,
            outlines=outlines,
            weights=weights,
            face_networks=face_networks,
        )
        return on_first_rank(self._settings.distributed, lambda: build_sets(order, self._settings))

    def profile(
        self,
        model: Any,
        data: Any,
        perturbations: "Selection | None" = None,
        out: str | Path | None = None,
        *,
        samples: int | None = None,
        trace: str | Path | None = None,
        attack_steps: int | None = None,
        attack_queries: int | None = None,
    ) -> "Result":
        """Where a sweep's time goes, with a row per stage. The other arguments are those of `sweep`.

        Args:
            samples: How many to time; by default four batches for each rank.
            trace: A new file for a Chrome trace of two batches.
        """
        from assay.jobs.profile import profile
        from assay.runner.options import RunOptions

        options = RunOptions(samples=samples, attack_steps=attack_steps, attack_queries=attack_queries, pictures=False)
        return profile(model, data, perturbations, options, _path(trace), _path(out), self._settings)

    def run(self, plan: str | Path, out: str | Path | None = None, *, shard: tuple[int, int] = (0, 1)) -> "Result":
        """Sweep each model of a TOML plan on each of its data sets, and rank them. docs/clusters.md gives the format.

        A cell that fails does not stop the others: see ``metrics["failed"]`` and ``tables["cells"]``.

        Args:
            out: The folder of the cells' run folders, in place of the plan's own.
            shard: (i, n) runs only part i, from 0, of n; as for a Slurm array.
        """
        from assay.jobs.run import run

        return run(Path(plan).expanduser(), _path(out), shard, self._settings)

    def diff(
        self,
        baseline: "Result | str | Path",
        candidate: "Result | str | Path",
        out: str | Path | None = None,
        *,
        data: Any = None,
        pictures: bool = True,
    ) -> "Result":
        """What changed between two runs on the same samples, given as results or run folders. No model is run.

        Each metric ``NAME`` gives ``NAME_change``, the candidate's value less the baseline's, with the bounds
        ``NAME_change_low`` and ``NAME_change_high``. The result's `samples` are those that changed.

        Args:
            data: The runs' data, only to draw the samples that changed. A folder that has not moved is found anyway.
            pictures: Whether the report shows those samples.
        """
        from assay.jobs.diff import diff

        return diff(baseline, candidate, data, pictures, _path(out), self._settings)

    def report(self, runs: str | Path | Sequence[str | Path], out: str | Path | None = None) -> "Result":
        """Rank the run folders at or under `runs`, and mark ties; in `out` as HTML, CSV, Markdown and LaTeX."""
        from assay.jobs.report import report

        places = [Path(run).expanduser() for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
        return report(places, _path(out))

    def perturb(
        self,
        images: Any,
        name: str,
        severity: int | None = None,
        *,
        strength: float | None = None,
        keys: "Sequence[int | str] | torch.Tensor | None" = None,
        window: str | Sequence[Any] | None = None,
        spacing: float | Sequence[float] | None = None,
    ) -> "torch.Tensor":
        """Perturb images on their own device, exactly as a sweep would. The input is left alone.

        Args:
            images: (n, c, h, w), (c, h, w) or (n, c, d, h, w); uint8, uint16, or floats in [0, 1].
            name: A perturbation from `catalogue`.
            severity: 1 to 5; or give `strength`, in the perturbation's own unit.
            keys: Each image's key, a number or a relative path; by default 0, 1, 2... Equal keys give equal draws.
            window: With `spacing`, as in `assay.Data`: the images are then a scan's values, and come back as pixels.

        Returns:
            A tensor of the same shape and dtype.

        Example:
            >>> import torch
            >>> Engine().perturb(torch.ones(2, 3, 64, 64), "occlusion", strength=0.3).mean().round(decimals=1)
            tensor(0.7000)
        """
        from assay.data.options import Data
        from assay.data.scans.windows import Scaling
        from assay.jobs.perturb import perturb_images

        scaling = Scaling.of(Data(images, window=window, spacing=spacing))
        return perturb_images(images, name, severity, strength, keys, scaling, self._settings)

    def perturb_data(
        self,
        data: Any,
        out: str | Path,
        perturbations: "Selection" = "quick",
        *,
        size: int | Sequence[int] | None = None,
    ) -> "pd.DataFrame":
        """Write a perturbed copy of a data set as PNG files, in ``out/NAME/SEVERITY/`` with its labels.

        Images keep their size, unless `size` resizes them first. Returns a row per folder.
        """
        from assay.jobs.perturb_data import write_perturbed
        from assay.runner.ranks import on_first_rank

        folder, settings = Path(out).expanduser(), self._settings
        return on_first_rank(settings.distributed, lambda: write_perturbed(data, folder, perturbations, size, settings))

    def read(
        self, data: Any, size: int | Sequence[int], channels: int | None = None
    ) -> "tuple[torch.Tensor, list[Any]]":
        """A whole data set in memory, just as a model of that size would get it: float32 pixels, and the labels."""
        from assay.jobs.read import read_all

        return read_all(data, size, channels, self._settings)

    def names(self, data: Any) -> "pd.DataFrame":
        """The key to a result's pseudonyms: each ``id`` with its ``sample``, and ``group`` with its ``group_name``."""
        from assay.jobs.names import names

        return names(data)

    def catalogue(self) -> "pd.DataFrame":
        """Every perturbation and attack, with its unit, range, severities and suites."""
        from assay.jobs.catalogue import catalogue

        return catalogue()

    def close(self) -> None:
        """End the process group, if ``distributed=True`` had to begin one. Otherwise that is done as Python exits."""
        if self._settings.distributed:
            from assay.runner.ranks import leave

            leave()
