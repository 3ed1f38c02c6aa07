"""Tasks by name."""

from collections.abc import Callable

from assay.data.source import Source
from assay.errors import check_choice
from assay.models.network import Network
from assay.tasks.base import Task, TaskOptions
from assay.tasks.classification import Classification

TASKS: dict[str, Callable[[Network, Source, TaskOptions], Task]] = {"classification": Classification}


def open_task(network: Network, source: Source, options: TaskOptions) -> Task:
    check_choice("task", network.task, TASKS)
    return TASKS[network.task](network, source, options)
