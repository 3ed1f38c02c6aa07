"""ONNX files, run by ONNX Runtime."""

import ast
import math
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
from assay.models.adapters import ultralytics
from assay.models.adapters.exported import in_batches_of
from assay.models.adapters.yolo import LEAST_SCORE
from assay.models.adapters.zoo import fetching
from assay.models.network import Digest, Network
from assay.models.options import Model

_DTYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
_USUAL_CUT = 0.25
_ON_CPU = (
    "The ONNX model ran on the CPU. For the GPU, uninstall both onnxruntime and onnxruntime-gpu, which share their "
    "files, and then install Assay's extra onnx-gpu."
)


class OnnxFunction:
    """A session as a function on channel-first tensors, of any batch size."""

    def __init__(self, path: Path, device: torch.device) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle threads would slow the kernels.
        providers: list[object] = ["CPUExecutionProvider"]
        if device.type == "cuda" and "CUDAExecutionProvider" in runtime.get_available_providers():
            runtime.preload_dlls()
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
        self.device = device if "CUDAExecutionProvider" in self.session.get_providers() else torch.device("cpu")
        first, *others = self.session.get_outputs()
        has_prototypes = len(first.shape) == 3 and bool(others) and len(others[0].shape) == 4
        self._outputs = [own.name for own in (first, *others[:has_prototypes])]

    def _run(self, images: torch.Tensor) -> list[torch.Tensor]:
        """The session reads the tensor's own memory, and leaves its outputs on the same device."""
        kind, binding = _DTYPES[self._input.type], self.session.io_binding()
        images, place = images.to(getattr(torch, kind)).contiguous(), (self.device.type, self.device.index or 0)
        if images.is_cuda:  # The session has a stream of its own.
            torch.cuda.current_stream(self.device).synchronize()
        try:
            binding.bind_input(self._input.name, *place, np.dtype(kind).type, images.shape, images.data_ptr())
            for name in self._outputs:
                binding.bind_output(name, *place)
            self.session.run_with_iobinding(binding)
        except Exception as error:  # ONNX Runtime's exceptions share no other base.
            raise RuntimeError(str(error)) from error
        # Copied, since they would otherwise lie in memory that dies with the session.
        return [torch.from_dlpack(value).clone() for value in binding.get_outputs()]

    def __call__(self, images: torch.Tensor) -> Any:
        """The first output; for a YOLO segmentation head, with its prototypes."""
        given = (images.movedim(1, -1) if self._channel_last else images).detach().to(self.device)
        outputs = in_batches_of(self._run, given, self._batch or 1, self._batch or len(images))
        first, *others = (own.to(images.device) for own in outputs)
        return (first, *others) if others else first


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
    """A hash of the graph and its external weight files. It is None if any of them has changed since this call."""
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


def _confidence_cut(path: Path) -> float:
    """The confidence threshold of an export with NMS inside it. The metadata lacks it, so it is read from the graph."""
    onnx = import_extra("onnx", "onnx")
    graph = onnx.load(path, load_external_data=False).graph
    constants = {own.name: own for own in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    limits = (constants.get(node.input[1]) for node in graph.node if node.op_type == "Greater")
    values = (onnx.numpy_helper.to_array(own) for own in limits if own and math.prod(own.dims) == 1)
    return next((round(own.item(), 4) for own in values if own.dtype.kind == "f"), _USUAL_CUT)


def _as_ultralytics(network: Network, function: OnnxFunction, options: Model) -> Network:
    """Ultralytics writes the task, the class names and the size into the file."""
    stated = function.session.get_modelmeta().custom_metadata_map
    try:
        names, own_size, made_with = (ast.literal_eval(stated.get(key, "None")) for key in ("names", "imgsz", "args"))
    except (ValueError, SyntaxError) as error:
        raise InputError(f"The names, imgsz or args in {network.name} cannot be read: {error}") from error
    size, task = as_size(options.size or function.size or own_size or 640, "size"), stated.get("task", "detect")
    head = stated.get("head") or stated.get("description", "")
    network = ultralytics.described(network, options, task=task, head=head, names=names, size=size)
    if network.detector is None:
        return replace(network, outputs="probabilities")
    if not (made_with or {}).get("nms") or (cut := _confidence_cut(function.path)) <= LEAST_SCORE:
        return network
    note = (
        f"The export has NMS inside it, which drops boxes of confidence up to {cut:g}. AP counts those too, so it is "
        "lower than the model's own. Export without nms=True for that."
    )
    return replace(network, detector=replace(network.detector, confidence_cut=cut), notes=[*network.notes, note])


def open_onnx(path: Path, device: torch.device, options: Model) -> Network:
    function = OnnxFunction(path, device)
    network = Network(
        name=path.name,
        function=function,
        preprocessing=Preprocessing(size=function.size, channels=function.channels),
        file_digest=_digest(path),
        notes=[_ON_CPU] * (function.device != device),
    )
    shape, stated = function.session.get_outputs()[0].shape, function.session.get_modelmeta().custom_metadata_map
    is_yolo = (len(shape) == 3 and shape[2] != 1) or (stated.get("task") == "classify" and "imgsz" in stated)
    return _as_ultralytics(network, function, options) if is_yolo else network
