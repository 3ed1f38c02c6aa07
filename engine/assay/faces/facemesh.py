"""MediaPipe's landmark network, read from its TFLite file into torch, which takes batches and runs on a GPU."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from assay.core.errors import import_extra


class _Sum(nn.Module):
    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return first + second


class _Widen(nn.Module):
    """Appends channels of zeros."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return functional.pad(images, (0, 0, 0, 0, 0, self.channels))


def _convolution(weight: torch.Tensor, bias: torch.Tensor, groups: int, before: int, after: int) -> nn.Module:
    """The sides of the maps `before` and `after` it give stride and padding. TFLite puts odd padding at the end."""
    kernel, stride = weight.shape[2], 1 if after == 1 else math.ceil(before / after)
    padding = max(0, (after - 1) * stride + kernel - before)
    layer = nn.Conv2d(weight.shape[1] * groups, len(weight), kernel, stride, padding // 2, groups=groups, device="meta")
    layer.weight, layer.bias = nn.Parameter(weight.contiguous()), nn.Parameter(bias)
    return nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), layer) if padding % 2 else layer


class FaceMesh(nn.Module):
    """From (n, 3, 192, 192) RGB in [0, 1] to 468 points' x, y and depth. It reads this one file's kinds of layers."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        tflite = import_extra("tflite", "faces")
        model = tflite.Model.GetRootAsModel(path.read_bytes(), 0)
        graph = model.Subgraphs(0)
        constants: dict[int, torch.Tensor] = {}
        self.layers, self.wiring = nn.ModuleList(), list[tuple[list[int], int]]()
        self.first, self.last = int(graph.Inputs(0)), int(graph.Outputs(0))
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            kind = tflite.opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
            inputs, output = operator.InputsAsNumpy().tolist(), int(operator.Outputs(0))
            before, after = (graph.Tensors(at).ShapeAsNumpy().tolist() for at in (inputs[0], output))
            if kind == "DEQUANTIZE":
                halves = model.Buffers(graph.Tensors(inputs[0]).Buffer()).DataAsNumpy().view(np.float16)
                constants[output] = torch.from_numpy(halves.astype(np.float32)).view(before)
                continue
            self.layers.append(self._layer(kind, [constants[at] for at in inputs if at in constants], before, after))
            self.wiring.append((inputs if kind == "ADD" else inputs[:1], output))

    @staticmethod
    def _layer(kind: str, weights: list[torch.Tensor], before: list[int], after: list[int]) -> Any:
        """Shapes and weights are channel-last."""
        if kind == "CONV_2D":
            return _convolution(weights[0].permute(0, 3, 1, 2), weights[1], 1, before[1], after[1])
        if kind == "DEPTHWISE_CONV_2D":
            return _convolution(weights[0].permute(3, 0, 1, 2), weights[1], after[3], before[1], after[1])
        if kind == "PRELU":
            layer = nn.PReLU(after[3])
            layer.weight = nn.Parameter(weights[0].flatten())
            return layer
        return {"ADD": _Sum(), "MAX_POOL_2D": nn.MaxPool2d(2), "PAD": _Widen(after[3] - before[3])}[kind]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = {self.first: images}
        last_use = {at: step for step, (inputs, _) in enumerate(self.wiring) for at in inputs}
        for step, (layer, (inputs, output)) in enumerate(zip(self.layers, self.wiring, strict=True)):
            maps[output] = layer(*(maps.pop(at) if last_use[at] == step else maps[at] for at in inputs))
        return maps[self.last].flatten(1)
