"""The options that several commands share."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import assay
from assay.cli import parsing
from assay.scripts import user_script

if TYPE_CHECKING:
    from assay import Result

Perturbations = Annotated[
    list[str] | None,
    Option("--perturbations", "-p", help="A name or suite, or NAME=STRENGTH,STRENGTH; repeatable. Default: quick."),
]
Positive = Annotated[str | None, Option(help="Of two named classes, the positive one.")]
Threshold = Annotated[float, Option(help="With two classes, the probability above which a sample is positive.")]
Pictures = Annotated[bool, Option(help="Show example images in the report.")]
ApIntervals = Annotated[bool, Option("--ap-intervals", help="Bootstrap intervals for AP too.")]
RunId = Annotated[str | None, Option(help="Lets a run resume although its model cannot be hashed.")]
Plugins = Annotated[list[Path] | None, Option(help="A Python file that calls assay.register; repeatable.")]


def run_plugins(files: list[Path] | None) -> None:
    for file in files or ():
        with redirect_stdout(sys.stderr), user_script(file):
            pass


def engine_options(
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    seed: Annotated[int, Option(help="Decides every random draw.")] = 0,
    batch_size: Annotated[int | None, Option(help="Default: from the image size and the device.")] = None,
    dtype: Annotated[str, Option(help="float32, bfloat16 or float16.")] = "float32",
    loader: Annotated[str, Option(help="auto, pillow or dali.")] = "auto",
    progress: Annotated[bool, Option(help="Show a progress bar on stderr.")] = True,
    frost_textures: Annotated[Path | None, Option(help="A folder of photographs for frost to use.")] = None,
    plugin: Plugins = None,
) -> "assay.Engine":
    run_plugins(plugin)
    return assay.Engine(device, seed, batch_size, dtype, loader, progress=progress, frost_textures=frost_textures)


def model_options(
    model: Annotated[str, Argument(help="timm:NAME, torchvision:NAME, hf:REPOSITORY, FILE.onnx or FILE.py:FUNCTION.")],
    weights: Annotated[Path | None, Option(help="A state dict to load into the model.")] = None,
    classes: Annotated[
        str | None, Option(help="Class names in output order: a,b,c or a file with one per line.")
    ] = None,
    size: Annotated[str | None, Option(help="The model's input size: 224 or HEIGHTxWIDTH.")] = None,
    resize: Annotated[str | None, Option(help="Resize the shorter side to this, then crop to --size.")] = None,
    interpolation: Annotated[str | None, Option(help="bilinear, bicubic, nearest or lanczos.")] = None,
    channels: Annotated[int | None, Option(help="The model's input channels.")] = None,
    mean: Annotated[str | None, Option(help="Normalisation of [0, 1] pixels, such as 0.485,0.456,0.406.")] = None,
    std: Annotated[str | None, Option(help="Goes with --mean.")] = None,
    outputs: Annotated[str | None, Option(help="logits (the default) or probabilities.")] = None,
    task: Annotated[str | None, Option(help="classification or detection. Default: what model or data shows.")] = None,
    nms_iou: Annotated[float | None, Option(help="For a YOLO export. Default: 0.7.")] = None,
) -> "assay.Model":
    return assay.Model(
        model,
        weights=weights,
        classes=parsing.names(classes),
        size=parsing.sides(size, "--size"),
        resize=parsing.sides(resize, "--resize"),
        interpolation=interpolation,
        channels=channels,
        mean=parsing.numbers(mean, "--mean"),
        std=parsing.numbers(std, "--std"),
        outputs=outputs,
        task=task,
        nms_iou=nms_iou,
    )


def data_options(
    data: Annotated[Path, Argument(help="Class folders, a table of paths and labels, or a YOLO, VOC or COCO set.")],
    split: Annotated[str | None, Option(help="The split to use, or 'all'.")] = None,
    column: Annotated[
        list[str] | None, Option(help="A table's own column names, as label=diagnosis; repeatable.")
    ] = None,
    root: Annotated[Path | None, Option(help="Where a table's paths start. Default: its folder.")] = None,
    annotations: Annotated[Path | None, Option(help="For a folder of images: its label files or COCO JSON.")] = None,
    truth_format: Annotated[str | None, Option(help="The layout of boxes in txt files, if it is in doubt.")] = None,
    clean: Annotated[Path | None, Option(help="For an ImageNet-C tree: the folder of clean images.")] = None,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Leave out, and list, unreadable files.")
    ] = False,
) -> "assay.Data":
    columns = parsing.pairs(column, "--column") or None
    return assay.Data(
        data,
        split=split,
        columns=columns,
        root=root,
        annotations=annotations,
        format=truth_format,
        clean=clean,
        skip_unreadable=skip_unreadable,
    )


def matching_options(
    metrics: Annotated[
        list[str] | None, Option("--metrics", "-m", help="For boxes: metrics or groups. Default: all.")
    ] = None,
    low: Annotated[float, Option(help="The least IoU at which leftover boxes are matched, by IoS.")] = 0.3,
    high: Annotated[float, Option(help="The IoU above which boxes are matched first.")] = 0.5,
    min_confidence: Annotated[float, Option(help="The matcher passes over boxes below it; AP uses all.")] = 0.25,
    max_detections: Annotated[int, Option(help="The most that AP keeps for each image and class.")] = 100,
) -> dict[str, Any]:
    names = [name.strip() for text in metrics or () for name in text.split(",")] or None
    return {
        "metrics": names,
        "low": low,
        "high": high,
        "min_confidence": min_confidence,
        "max_detections": max_detections,
    }


@dataclass(frozen=True)
class Output:
    """Where a job's result goes."""

    out: Annotated[Path | None, Option(help="The run folder to write, with the report.")] = None
    as_json: Annotated[bool, Option("--json", help="Print only the metrics, as JSON.")] = False

    def show(self, job: Callable[[], "Result"]) -> None:
        """Run a job and print its result. Whatever else prints meanwhile goes to stderr."""
        with redirect_stdout(sys.stderr):
            result = job()
        readable = sys.stderr if self.as_json else sys.stdout
        if self.as_json:
            print(json.dumps(result.metrics, indent=2))
            print(*(f"Note: {note}\n" for note in result.notes), sep="", end="", file=readable)
        else:
            print(result)
        if self.out:
            print(f"\nReport: {self.out / 'report.html'}", file=readable)
