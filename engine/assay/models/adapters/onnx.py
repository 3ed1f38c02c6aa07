"""ONNX files, run by ONNX Runtime."""

import ast
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from assay.core.errors import InputError, import_extra
from assay.core.hashing import digest, file_digest
from assay.core.preprocessing import Preprocessing, as_size
from assay.models.adapters.exported import in_batches_of
from assay.models.adapters.yolo import yolo_detector
from assay.models.adapters.zoo import fetching
from assay.models.network import Digest, Network
from assay.models.options import Model

_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


class OnnxFunction:
    """A session as a function on channel-first tensors, of any batch size."""

    def __init__(self, path: Path, device: torch.device) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle threads would slow the kernels.
        providers: list[object] = ["CPUExecutionProvider"]
        if device.type == "cuda" and "CUDAExecutionProvider" in runtime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index, "use_tf32": 0}))
        self.path = path
        with fetching(str(path)):
            self.session = runtime.InferenceSession(path, options, providers=providers)
        self._input, *others = self.session.get_inputs()
        if others or len(self._input.shape) not in (4, 5) or self._input.type not in _DTYPES:
            inputs = ", ".join(f"{given.type} {given.shape}" for given in self.session.get_inputs())
            raise InputError(f"{path} must take one batch of float images; it takes {inputs}.")
        self._batch, *shape = (side if isinstance(side, int) and side > 0 else None for side in self._input.shape)
        self._channel_last = shape[-1] in (1, 3) and shape[0] not in (1, 3)
        self.channels, *sides = (shape[-1], *shape[:-1]) if self._channel_last else shape
        self.size = tuple(filter(None, sides)) if all(sides) else None

    def _run(self, images: torch.Tensor) -> torch.Tensor:
        array = np.ascontiguousarray(images.numpy(), _DTYPES[self._input.type])
        try:
            return torch.from_numpy(self.session.run(None, {self._input.name: array})[0])
        except Exception as error:  # ONNX Runtime's exceptions share no other base.
            raise RuntimeError(str(error)) from error

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        on_host = (images.movedim(1, -1) if self._channel_last else images).detach().cpu()
        return in_batches_of(self._run, on_host, self._batch or 1, self._batch or len(images)).to(images.device)


def _stored_tensors(message: Any) -> Iterator[Any]:
    """Every tensor in a graph, whether among its weights, its nodes' attributes, its subgraphs or its functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _stored_tensors(part)


def _digest(path: Path) -> Digest:
    """Of the graph, and of each file that it keeps weights in. None once any of them has changed."""
    opened = time.time_ns()

    def hashed() -> str | None:
        if not path.is_file():
            return None
        model = import_extra("onnx", "onnx").load(path, load_external_data=False)
        entries = (entry for tensor in _stored_tensors(model) for entry in tensor.external_data)
        files = sorted({path, *(path.parent / entry.value for entry in entries if entry.key == "location")})
        unchanged = all(file.is_file() and file.stat().st_ctime_ns <= opened for file in files)
        return digest(map(file_digest, files)) if unchanged else None

    return cache(hashed)


def _as_yolo(network: Network, function: OnnxFunction, options: Model) -> Network:
    """Ultralytics writes the task, the class names and the size into the file."""
    stated = function.session.get_modelmeta().custom_metadata_map
    if stated.get("task", "detect") != "detect":
        raise InputError(f"{network.name} is a YOLO {stated['task']} model; Assay reads detection heads.")
    try:
        names, own_size = (ast.literal_eval(stated.get(key, "None")) for key in ("names", "imgsz"))
    except (ValueError, SyntaxError) as error:
        raise InputError(f"The names or imgsz in {network.name} cannot be read: {error}") from error
    classes = [(str(names[label]),) for label in range(len(names))] if names else None
    size = as_size(options.size or function.size or own_size or 640, "size")
    detector = yolo_detector(size, len(options.classes or classes or ()) or None, options.nms_iou)
    return replace(
        network,
        knows_normalisation=True,
        task="detection",
        detector=detector,
        classes=classes,
        preprocessing=Preprocessing(channels=function.channels),
    )


def open_onnx(path: Path, device: torch.device, options: Model) -> Network:
    function = OnnxFunction(path, device)
    on_cpu = device.type == "cuda" and "CUDAExecutionProvider" not in function.session.get_providers()
    network = Network(
        name=path.name,
        function=function,
        preprocessing=Preprocessing(size=function.size, channels=function.channels),
        file_digest=_digest(path),
        notes=["The ONNX model ran on the CPU. Install onnxruntime-gpu to run it on the GPU."] * on_cpu,
    )
    shape = function.session.get_outputs()[0].shape
    return _as_yolo(network, function, options) if len(shape) == 3 and shape[2] != 1 else network
