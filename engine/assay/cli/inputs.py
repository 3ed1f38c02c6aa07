"""The options that describe a model and a data set."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import assay
from assay.cli import parsing
from assay.cli.groups import only, section, with_groups

SPECS = "timm:NAME, torchvision:NAME, hf:REPOSITORY, FILE.onnx, FILE.pt2, a TorchScript file or FILE.py:FUNCTION."
DATA = "Class folders, a table of paths with labels or masks, a set with boxes or masks, or tar or Parquet shards."
Ignore = Annotated[str | None, Option(help="The values in masks that are void, as 255 or 0,255.")]
By = Annotated[list[str] | None, Option(help="A table's column to break results down by; repeatable.")]
Metadata = Annotated[Path | None, Option(help="For boxes: a table with each image's patient and other columns.")]
AnnotatedOn = Annotated[
    str | None, Option(help="What boxes or masks were drawn on, if it is in doubt: upright, stored or stated.")
]


@section("The model")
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
    slices: Annotated[str | None, Option(help="Run a segmenter over volumes' slices: yes, no, or an axis.")] = None,
    sigmoid: Annotated[bool, Option("--sigmoid", help="A segmenter has an output for each structure.")] = False,
    region: Annotated[
        list[str] | None, Option(help="The mask's values that one sigmoid output covers, as 1,2,3; repeatable.")
    ] = None,
    subset: Annotated[bool, Option("--subset", help="Choose only among the classes that the data has.")] = False,
    prompt: Annotated[
        list[str] | None, Option(help="For CLIP or SigLIP: a template such as 'a photo of a {}.'; repeatable.")
    ] = None,
    nms_iou: Annotated[float | None, Option(help="For a YOLO export. Default: 0.7, and 0.6 for v5.")] = None,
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
        slices=parsing.slices(slices),
        sigmoid=[parsing.whole_numbers(own, "--region") for own in region or ()] or sigmoid or None,
        subset=subset or None,
        prompts=prompt or None,
        nms_iou=nms_iou,
    )


@section("The data")
def data_options(
    split: Annotated[str | None, Option(help="The split to use, or 'all'.")] = None,
    column: Annotated[
        list[str] | None, Option(help="A table's own column names, as label=diagnosis, or group= for none.")
    ] = None,
    unlabelled: Annotated[bool, Option("--unlabelled", help="None of the table's columns holds labels.")] = False,
    blank: Annotated[int | None, Option(help="An empty multi-label cell means 0 (absent) or -1 (unknown).")] = None,
    numbering: Annotated[str | None, Option(help="Numbered labels count from 0, from 1, or in text order.")] = None,
    root: Annotated[Path | None, Option(help="Where a table's paths start. Default: its folder.")] = None,
    annotations: Annotated[Path | None, Option(help="For a folder of images: its label files or COCO JSON.")] = None,
    masks: Annotated[Path | None, Option(help="For a folder of images: the folder of their masks.")] = None,
    ignore: Ignore = None,
    truth_format: Annotated[str | None, Option(help="The layout of the boxes, if it is in doubt.")] = None,
    annotated_on: AnnotatedOn = None,
    clean: Annotated[Path | None, Option(help="For ImageNet-C or CIFAR-C: the clean images.")] = None,
    window: Annotated[
        list[str] | None,
        Option(
            help="For scans: lung or another preset, CENTRE,WIDTH, header, minmax or percentile. Repeat for channels."
        ),
    ] = None,
    bits: Annotated[int | None, Option(help="How many of a 16-bit picture's bits are used.")] = None,
    intercept: Annotated[float | None, Option(help="Added to stored values to get Hounsfield units.")] = None,
    spacing: Annotated[
        str | None, Option(help="mm between pixels, as 0.7 or 0.7,0.7,2.5. Default: the files'.")
    ] = None,
    orientation: Annotated[
        str | None, Option(help="A volume's axes: RAS (the default), other codes, or stored.")
    ] = None,
    series: Annotated[bool, Option("--series", help="Take each folder of DICOM files as one volume.")] = False,
    by: By = None,
    metadata: Metadata = None,
    pseudonymise: Annotated[
        bool | None, Option(help="Number samples and groups in the results. Default: for scans and groups.")
    ] = None,
    text_free: Annotated[
        bool, Option("--text-free", help="No image has burnt-in text, so the report may show them.")
    ] = False,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Leave out, and list, unreadable files.")
    ] = False,
) -> "assay.Data":
    columns = {role: header or None for role, header in parsing.pairs(column, "--column").items()} or None
    return assay.Data(
        None,
        split=split,
        columns=columns,
        unlabelled=unlabelled,
        blank=blank,
        numbering=numbering,
        root=root,
        annotations=annotations,
        masks=masks,
        ignore=None if ignore is None else parsing.whole_numbers(ignore, "--ignore"),
        format=truth_format,
        annotated_on=annotated_on,
        clean=clean,
        window=parsing.window(window),
        bits=bits,
        intercept=intercept,
        spacing=parsing.numbers(spacing, "--spacing"),
        orientation=orientation,
        series=series or None,
        by=by or None,
        metadata=metadata,
        pseudonymise=pseudonymise,
        text_free=text_free,
        skip_unreadable=skip_unreadable,
    )


image_options = only(
    data_options,
    *("split", "column", "unlabelled", "root", "window", "bits", "intercept"),
    *("pseudonymise", "text_free", "skip_unreadable"),
)
"""For a command that reads images and has no use for their labels."""


@section("The model")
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
