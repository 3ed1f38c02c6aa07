"""Tasks by name."""

from collections.abc import Callable

from assay.core.errors import check_choice
from assay.data.sources.base import Source
from assay.models.network import Network
from assay.tasks.base import Task, TaskOptions
from assay.tasks.classification.multilabel import Multilabel
from assay.tasks.classification.task import Classification
from assay.tasks.detection.task import Detection
from assay.tasks.segmentation.task import Segmentation

TASKS: dict[str, Callable[[Network, Source, TaskOptions], Task]] = {
    "classification": Classification,
    "detection": Detection,
    "multilabel": Multilabel,
    "segmentation": Segmentation,
}


def open_task(network: Network, source: Source, options: TaskOptions) -> Task:
    check_choice("task", name := network.task or "classification", TASKS)
    return TASKS[name](network, source, options)
