"""The options that describe a model and a data set."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import assay
from assay.cli import parsing
from assay.cli.groups import with_groups

SPECS = "timm:NAME, torchvision:NAME, hf:REPOSITORY, FILE.onnx, FILE.pt2, a TorchScript file or FILE.py:FUNCTION."
DATA = "Class folders, a table of paths with labels or masks, or a YOLO, VOC or COCO set."


def input_options(
    classes: Annotated[
        str | None, Option(help="Class names in output order: a,b,c or a file with one per line.")
    ] = None,
    size: Annotated[str | None, Option(help="The model's input size: 224, HEIGHTxWIDTH, or three sides.")] = None,
    resize: Annotated[str | None, Option(help="Resize the shorter side to this, then crop to --size.")] = None,
    interpolation: Annotated[str | None, Option(help="bilinear, bicubic, nearest or lanczos.")] = None,
    channels: Annotated[int | None, Option(help="The model's input channels.")] = None,
    mean: Annotated[str | None, Option(help="Normalisation of [0, 1] pixels, such as 0.485,0.456,0.406.")] = None,
    std: Annotated[str | None, Option(help="Goes with --mean.")] = None,
    outputs: Annotated[str | None, Option(help="logits (the default) or probabilities.")] = None,
    task: Annotated[
        str | None,
        Option(help="classification, multilabel, detection or segmentation. Default: what model or data shows."),
    ] = None,
    patch: Annotated[str | None, Option(help="For a segmenter: a sliding window, as 96 or 96x96x64.")] = None,
    nms_iou: Annotated[float | None, Option(help="For a YOLO export. Default: 0.7.")] = None,
) -> "assay.Model":
    return assay.Model(
        None,
        classes=parsing.names(classes),
        size=parsing.sides(size, "--size"),
        resize=parsing.sides(resize, "--resize"),
        interpolation=interpolation,
        channels=channels,
        mean=parsing.numbers(mean, "--mean"),
        std=parsing.numbers(std, "--std"),
        outputs=outputs,
        task=task,
        patch=parsing.sides(patch, "--patch"),
        nms_iou=nms_iou,
    )


def data_options(
    split: Annotated[str | None, Option(help="The split to use, or 'all'.")] = None,
    column: Annotated[
        list[str] | None, Option(help="A table's own column names, as label=diagnosis; repeatable.")
    ] = None,
    root: Annotated[Path | None, Option(help="Where a table's paths start. Default: its folder.")] = None,
    annotations: Annotated[Path | None, Option(help="For a folder of images: its label files or COCO JSON.")] = None,
    truth_format: Annotated[str | None, Option(help="The layout of boxes in txt files, if it is in doubt.")] = None,
    clean: Annotated[Path | None, Option(help="For an ImageNet-C tree: the folder of clean images.")] = None,
    window: Annotated[
        list[str] | None,
        Option(
            help="For scans: lung or another preset, CENTRE,WIDTH, header, minmax or percentile. Repeat for channels."
        ),
    ] = None,
    intercept: Annotated[float | None, Option(help="Added to stored values to get Hounsfield units.")] = None,
    spacing: Annotated[
        str | None, Option(help="mm between pixels, as 0.7 or 0.7,0.7,2.5. Default: the files'.")
    ] = None,
    orientation: Annotated[
        str | None, Option(help="A volume's axes: RAS (the default), other codes, or stored.")
    ] = None,
    series: Annotated[bool, Option("--series", help="Take each folder of DICOM files as one volume.")] = False,
    by: Annotated[list[str] | None, Option(help="A table's column to break results down by; repeatable.")] = None,
    pseudonymise: Annotated[bool, Option("--pseudonymise", help="Number samples and groups in the results.")] = False,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Leave out, and list, unreadable files.")
    ] = False,
) -> "assay.Data":
    columns = parsing.pairs(column, "--column") or None
    return assay.Data(
        None,
        split=split,
        columns=columns,
        root=root,
        annotations=annotations,
        format=truth_format,
        clean=clean,
        window=parsing.window(window),
        intercept=intercept,
        spacing=parsing.numbers(spacing, "--spacing"),
        orientation=orientation,
        series=series or None,
        by=by or None,
        pseudonymise=pseudonymise,
        skip_unreadable=skip_unreadable,
    )


@with_groups(given=input_options)
def model_argument(
    model: Annotated[str, Argument(help=SPECS)],
    given: "assay.Model",
    weights: Annotated[Path | None, Option(help="A state dict to load into the model.")] = None,
) -> "assay.Model":
    return replace(given, module=model, weights=weights)


@with_groups(stated=data_options)
def data_argument(data: Annotated[Path, Argument(help=DATA)], stated: "assay.Data") -> "assay.Data":
    return replace(stated, source=data)
