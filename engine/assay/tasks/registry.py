"""Tasks by name, and which of them a model and its data call for."""

from dataclasses import replace

import torch

from assay.core.errors import InputError, check_choice
from assay.data.sources.base import Source
from assay.data.sources.files import FileSource
from assay.models.adapters.registry import DataHints, apply_options, load_network
from assay.models.network import Network
from assay.models.options import Model
from assay.tasks.base import Task, TaskOptions
from assay.tasks.classification.multilabel import Multilabel
from assay.tasks.classification.task import Classification
from assay.tasks.classification.zero_shot import with_prompts
from assay.tasks.detection.task import Detection
from assay.tasks.segmentation.task import Segmentation

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "detection": Detection,
    "multilabel": Multilabel,
    "segmentation": Segmentation,
}


def _task_name(network: Network, stated: str | None, of_data: str | None) -> str:
    # A classifier's head can also be read as a multi-label one.
    possible = ("classification", "multilabel") if network.task == "classification" else (network.task,)
    if network.task and stated not in (None, *possible):
        raise InputError(f"{network.name} is a {network.task} model, not one for {stated}.")
    shown = None if of_data == "detection" and network.preprocessing.size else of_data
    own = None if (network.task, of_data) == ("classification", "multilabel") else network.task
    check_choice("task", name := stated or own or shown or "classification", TASKS)
    return name


def open_task(model: Model, source: Source, options: TaskOptions, device: torch.device) -> tuple[Network, Task]:
    """Open a model for the task that the user states, or that it or the data shows."""
    network, model = load_network(model, device)
    name = _task_name(network, model.task, source.task)
    hints = DataHints(
        normalised=source.normalised, from_files=isinstance(source, FileSource), has_scans=source.has_scans
    )
    network, model = TASKS[name].adapt(replace(network, task=name), model)
    if model.subset:
        raise InputError(f"subset applies only to classifiers with one label for each image, not to {name}.")
    network = with_prompts(apply_options(network, model, hints), model, source)
    network = TASKS[name].fit(network, model, source)
    return network, TASKS[name](network, source, options)
