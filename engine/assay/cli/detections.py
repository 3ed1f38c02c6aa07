"""``assay detections``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import assay
from assay.cli import inputs, options, parsing
from assay.cli.groups import with_groups

_FORMATS = "yolo, xyxyn, xyxy, xywh, cxcywh, pose or polygon. Default: what the values show."
_CLASSES = "class names in order: a,b,c, a list file or a data.yaml."


@with_groups(matching=options.matching_options, output=options.Output)
def detections(
    truth: Annotated[Path, Argument(help="A folder of YOLO txt, txt or Pascal VOC XML files, or COCO JSON.")],
    predictions: Annotated[Path, Argument(help="The same, with confidences; the format may differ.")],
    output: options.Output,
    matching: options.Matching,
    images: Annotated[Path | None, Option(help="The images, for their sizes and for the report.")] = None,
    image_size: Annotated[str | None, Option(help="The size of every image: 640 or HEIGHTxWIDTH.")] = None,
    truth_format: Annotated[str | None, Option(help=_FORMATS)] = None,
    prediction_format: Annotated[str | None, Option(help=_FORMATS)] = None,
    confidence: Annotated[str | None, Option(help="Its place in a line: last or second.")] = None,
    truth_classes: Annotated[str | None, Option(help=f"The truth's {_CLASSES}")] = None,
    prediction_classes: Annotated[str | None, Option(help=f"The predictions' {_CLASSES}")] = None,
    keep_difficult: Annotated[bool, Option("--keep-difficult", help="Count truths marked difficult.")] = False,
    annotated_on: inputs.AnnotatedOn = None,
    by: inputs.By = None,
    metadata: inputs.Metadata = None,
    export: Annotated[Path | None, Option(help="A new folder for the matched pairs, as txt files.")] = None,
    pseudonymise: Annotated[
        bool | None, Option(help="Number the images and patients in the results. Default: if there are patients.")
    ] = None,
    pictures: options.Pictures = True,
) -> None:
    """Score saved boxes or instance masks against the truth, without a model."""
    if not options.is_first():
        return
    output.show(
        "detections",
        lambda: assay.Engine().detections(
            truth,
            predictions,
            images=images,
            image_size=parsing.sides(image_size, "--image-size"),
            truth_format=truth_format,
            prediction_format=prediction_format,
            confidence=confidence,
            truth_classes=parsing.names_or_file(truth_classes),
            prediction_classes=parsing.names_or_file(prediction_classes),
            keep_difficult=keep_difficult,
            annotated_on=annotated_on,
            by=by or None,
            metadata=metadata,
            export=export,
            pseudonymise=pseudonymise,
            pictures=pictures,
            out=output.out,
            **matching,
        ),
    )
