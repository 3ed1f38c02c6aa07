"""ONNX files, run by ONNX Runtime."""

import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from assay.core.errors import InputError, import_extra
from assay.core.hashing import digest, file_digest
from assay.core.preprocessing import Preprocessing, as_size
from assay.models.adapters.yolo import yolo_detector
from assay.models.adapters.zoo import fetching
from assay.models.network import Network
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

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        array = (images.movedim(1, -1) if self._channel_last else images).detach().cpu().numpy()
        step, outputs = self._batch or len(array), []
        for at in range(0, len(array), step):
            # A fixed batch size is filled up with repeats, whose outputs are cut off below.
            rows = np.arange(at, at + step).clip(max=len(array) - 1)
            feed = {self._input.name: np.ascontiguousarray(array[rows], _DTYPES[self._input.type])}
            try:
                outputs.append(self.session.run(None, feed)[0])
            except Exception as error:  # ONNX Runtime's exceptions share no other base.
                raise RuntimeError(str(error)) from error
        return torch.from_numpy(np.concatenate(outputs)[: len(array)]).to(images.device)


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
        task="detection",
        detector=detector,
        classes=classes,
        preprocessing=Preprocessing(channels=function.channels),
    )


def open_onnx(path: Path, device: torch.device, options: Model) -> Network:
    function = OnnxFunction(path, device)
    # Large exports keep their weights in a second file beside the graph.
    files = sorted(file for file in path.parent.iterdir() if file.name.startswith(path.name) and file.is_file())
    on_cpu = device.type == "cuda" and "CUDAExecutionProvider" not in function.session.get_providers()
    network = Network(
        name=path.name,
        function=function,
        preprocessing=Preprocessing(size=None if options.patch else function.size, channels=function.channels),
        digest=digest(map(file_digest, files)),
        notes=["The ONNX model ran on the CPU. Install onnxruntime-gpu to run it on the GPU."] * on_cpu,
    )
    shape = function.session.get_outputs()[0].shape
    return _as_yolo(network, function, options) if len(shape) == 3 and shape[2] != 1 else network
