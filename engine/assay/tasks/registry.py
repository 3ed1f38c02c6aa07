"""Tasks by name."""

from collections.abc import Callable

from assay.data.source import Source
from assay.errors import check_choice
from assay.models.network import Network
from assay.tasks.base import Task, TaskOptions
from assay.tasks.classification import Classification
from assay.tasks.detection import Detection
from assay.tasks.multilabel import Multilabel
from assay.tasks.segmentation import Segmentation

TASKS: dict[str, Callable[[Network, Source, TaskOptions], Task]] = {
    "classification": Classification,
    "detection": Detection,
    "multilabel": Multilabel,
    "segmentation": Segmentation,
}


def open_task(network: Network, source: Source, options: TaskOptions) -> Task:
    check_choice("task", name := network.task or "classification", TASKS)
    return TASKS[name](network, source, options)
