"""`assay.Engine`: one method per job. Each job's code, and so torch, loads when the job is first called."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.errors import InputError
from assay.runner.settings import Settings

if TYPE_CHECKING:
    import pandas as pd
    import torch

    from assay.jobs.plan import Selection
    from assay.results.result import Result


def _names(given: str | Sequence[str] | None) -> tuple[str, ...] | None:
    return (given,) if isinstance(given, str) else tuple(given or ()) or None


class Engine:
    """Runs Assay's jobs. Bad or ambiguous input raises `assay.InputError`.

    Args:
        device: ``"auto"`` (a GPU if there is one), ``"cpu"``, ``"cuda"`` or ``"cuda:1"``.
        seed: Decides every random draw, together with each sample's key.
        batch_size: By default chosen from the image size and the device. It changes no result.
        dtype: ``"float32"``, with TF32 off; or ``"bfloat16"`` or ``"float16"`` to run the model under autocast.
        loader: ``"pillow"``, ``"dali"``, or ``"auto"``: DALI on a GPU where it is installed.
        distributed: Must be False. An Engine works in its own process and waits for no other rank.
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
        dtype: "str | torch.dtype" = "float32",
        loader: str = "auto",
        distributed: bool = False,
        *,
        progress: bool | None = None,
        frost_textures: str | Path | None = None,
    ) -> None:
        if distributed:
            raise InputError("This release cannot share a job between ranks. Leave distributed=False.")
        self._settings = Settings(
            wanted_device=str(device),
            seed=seed.__index__() if hasattr(seed, "__index__") else seed,
            batch_size=batch_size,
            dtype=str(dtype).removeprefix("torch."),
            loader=loader,
            progress=progress,
            frost_textures=None if frost_textures is None else Path(frost_textures).expanduser(),
        )

    @property
    def device(self) -> "torch.device":
        return self._settings.device

    def evaluate(
        self,
        model: Any,
        data: Any,
        *,
        positive: str | int | None = None,
        threshold: float = 0.5,
        metrics: str | Sequence[str] | None = None,
        low: float = 0.3,
        high: float = 0.5,
        min_confidence: float = 0.25,
        max_detections: int = 100,
        ap_intervals: bool = False,
        pictures: bool = True,
        run_id: str | None = None,
        out: str | Path | None = None,
    ) -> "Result":
        """A model's metrics on clean data, with a row per class. The arguments are those of `sweep`."""
        from assay.jobs.evaluate import evaluate
        from assay.jobs.trial import Request
        from assay.metrics.detection import Rules
        from assay.tasks.base import TaskOptions

        rules = Rules(low=low, high=high, min_confidence=min_confidence, max_detections=max_detections)
        options = TaskOptions(
            positive=positive,
            threshold=threshold,
            metrics=_names(metrics),
            rules=rules,
            ap_intervals=ap_intervals,
            all_metrics=True,
        )
        request = Request(
            job="evaluate", model=model, data=data, options=options, pictures=pictures, run_id=run_id, out=out
        )
        return evaluate(request, self._settings)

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
        targets: str | Sequence[int | str] | None = None,
        attack_steps: int | None = None,
        attack_queries: int | None = None,
        metrics: str | Sequence[str] | None = None,
        low: float = 0.3,
        high: float = 0.5,
        min_confidence: float = 0.25,
        max_detections: int = 100,
        ap_intervals: bool = False,
        perturb_at: str = "image",
        keep_scores: bool = False,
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
                for a detector ``ap`` (the default) or another of its metrics for which higher is better.
            safe_fraction: The share of the clean value that counts as safe.
            score_weights: Each perturbation's weight in `robustness`; 1 where it is not named.
            positive: Of two named classes, the one that precision and recall are about.
            threshold: With two classes, the probability above which a sample is called positive.
            targets: For targeted attacks: ``"random"`` (the default), ``"least_likely"``, or a class per sample.
            attack_steps: Gradient steps per budget; by default 10 for `pgd` and 100 for `apgd`.
            attack_queries: Queries per budget for `square`; by default 1,000.
            metrics: With `low`, `high`, `min_confidence` and `max_detections`: for a detector, as in `detections`.
            ap_intervals: Bootstrap intervals for AP too, which takes 1,000 evaluations of each condition.
            perturb_at: ``"model"`` perturbs a detector's images after its resize, not at their own size.
            keep_scores: Keep every class's score under every condition, not only for clean data.
            pictures: Whether the report shows example images from the data.
            run_id: Vouches that a callable or a Dataset, which cannot be hashed, is the same as in `out`.
        """
        from assay.attacks.arena import Effort
        from assay.jobs.sweep import sweep
        from assay.jobs.trial import Request
        from assay.metrics.detection import Rules
        from assay.tasks.base import TaskOptions

        rule, given = (targets, None) if isinstance(targets, str) else (None, targets)
        request = Request(
            job="sweep",
            model=model,
            data=data,
            options=TaskOptions(
                metric=metric,
                positive=positive,
                threshold=threshold,
                keep_scores=keep_scores,
                targets=rule,
                metrics=_names(metrics),
                rules=Rules(low=low, high=high, min_confidence=min_confidence, max_detections=max_detections),
                ap_intervals=ap_intervals,
                perturb_at=perturb_at,
            ),
            effort=Effort(steps=attack_steps, queries=attack_queries),
            attack_targets=given,
            pictures=pictures,
            run_id=run_id,
            out=out,
        )
        return sweep(request, self._settings, perturbations, safe_fraction, score_weights)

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
        export: str | Path | None = None,
        pictures: bool = True,
        out: str | Path | None = None,
    ) -> "Result":
        """Score saved boxes against the truth, with a row per class. No model is run, and torch is not loaded.

        Args:
            truth: A folder of txt or Pascal VOC XML files, COCO JSON, or a dict for each image with ``boxes``
                (pixel xyxy), ``labels`` and optionally ``iscrowd`` and ``area``: in a list, or keyed by image.
            predictions: Any of the same forms, with confidences (``scores``).
            metrics: Names or groups: ``matching``, ``classes``, ``roc``, ``overlap``, ``errors``, ``coco``,
                ``miss_curve``. By default all.
            low: The least IoU at which boxes that are left over are matched, by IoS.
            high: The IoU above which boxes are matched first.
            min_confidence: The matcher passes over predictions below it; AP uses all.
            max_detections: The most that AP keeps for each image and class.
            images: The images' folder, for their sizes and for the report.
            image_size: The side, or (height, width), of every image.
            truth_format: ``yolo``, ``xyxyn``, ``xyxy``, ``xywh`` or ``cxcywh``, where the values leave it open.
            prediction_format: Likewise.
            confidence: Its place in a line of text: ``"last"`` or ``"second"``.
            truth_classes: The names of numbered classes: a list, a file with one on each line, or a ``data.yaml``.
            prediction_classes: Likewise.
            keep_difficult: Count truths that are marked difficult, instead of treating them as crowds.
            export: A new folder for the matched pairs, as two txt files per image whose lines correspond.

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
                export=export,
                pictures=pictures,
                out=out,
            )
        )

    def perturb(
        self,
        images: Any,
        name: str,
        severity: int | None = None,
        *,
        strength: float | None = None,
        keys: "Sequence[int | str] | torch.Tensor | None" = None,
    ) -> "torch.Tensor":
        """Perturb images on their own device, exactly as a sweep would. The input is left alone.

        Args:
            images: (n, c, h, w), (c, h, w) or (n, c, d, h, w); uint8, uint16, or floats in [0, 1].
            name: A perturbation from `catalogue`.
            severity: 1 to 5; or give `strength`, in the perturbation's own unit.
            keys: Each image's key, a number or a relative path; by default 0, 1, 2... Equal keys give equal draws.

        Returns:
            A tensor of the same shape and dtype.

        Example:
            >>> import torch
            >>> Engine().perturb(torch.ones(2, 3, 64, 64), "occlusion", strength=0.3).mean().round(decimals=1)
            tensor(0.7000)
        """
        from assay.jobs.perturb import perturb_images

        return perturb_images(images, name, severity, strength, keys, self._settings)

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
        from assay.jobs.copies import write_perturbed

        return write_perturbed(data, Path(out).expanduser(), perturbations, size, self._settings)

    def catalogue(self) -> "pd.DataFrame":
        """Every perturbation and attack, with its unit, range, severities and suites."""
        from assay.jobs.catalogue import describe, known

        return describe(known(None))
