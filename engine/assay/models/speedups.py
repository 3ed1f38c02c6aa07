"""Faster forms of a module. Each is a replica that shares the tensors it leaves alone, so the original is untouched.

Nothing here proves that a replica gives the original's outputs: `assay.models.prepare` tests that.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from assay_kernels.normalise import CHANNELS_LAST

_LIBRARIES = ("torch", "timm", "torchvision", "transformers")
_NORMS = ("BatchNorm2d", "BatchNormAct2d")
_AUTOCAST_LAYERS = (nn.modules.conv._ConvNd, nn.Linear, nn.MultiheadAttention)
_REGISTRIES = [name for name, value in vars(nn.Module()).items() if isinstance(value, dict | set)]
"""Where a module keeps its parameters, buffers, children and hooks."""


def has_convolutions(module: nn.Module) -> bool:
    """Whether it may gain from channels-last memory. TorchScript can hide its weights."""
    return isinstance(module, torch.jit.ScriptModule) or any(each.ndim in CHANNELS_LAST for each in module.parameters())


def can_replicate(module: nn.Module) -> bool:
    """Not if it is compiled, or if hooks watch its layers: they expect to see the layers that they were put on."""
    return not any(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or "forward" in vars(layer)
        or isinstance(layer, torch.jit.ScriptModule)
        for layer in module.modules()
    )


def can_fold(module: nn.Module) -> bool:
    """Whether it has batch norms, and is all library code, which takes the same path for every input."""
    layers = [type(layer) for layer in module.modules()]
    is_stock = all(kind.__module__.partition(".")[0] in _LIBRARIES for kind in layers)
    return is_stock and any(kind.__name__ in _NORMS for kind in layers)


def _replicate(module: nn.Module) -> nn.Module:
    """New layers with the same tensors and attributes, as DataParallel makes them."""
    replicas = {id(layer): object.__new__(type(layer)) for layer in module.modules()}
    for layer in module.modules():
        attributes = vars(replicas[id(layer)])
        attributes.update(vars(layer))
        attributes.update({name: attributes[name].copy() for name in _REGISTRIES if name in attributes})
        attributes["_modules"] = {name: replicas.get(id(child)) for name, child in layer._modules.items()}
    return replicas[id(module)]


def _convolutions_before_norms(module: nn.Module, run: Callable[[nn.Module], Any]) -> list[tuple[Any, Any]]:
    """Each convolution whose output goes straight into a batch norm when `run` calls the module, with that norm."""
    pairs, calls = [], Counter[nn.Module]()
    latest: dict[str, Any] = {}

    def seen(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        calls[layer] += 1
        if type(layer) is nn.Conv2d:
            latest.update(convolution=layer, output=output)
        elif inputs and inputs[0] is latest.pop("output", None):
            pairs.append((latest["convolution"], layer))

    with ExitStack() as hooks:
        for layer in module.modules():
            if type(layer) is nn.Conv2d or (type(layer).__name__ in _NORMS and layer.running_mean is not None):
                hooks.enter_context(layer.register_forward_hook(seen))
        run(module)
    return [pair for pair in pairs if calls[pair[0]] == calls[pair[1]] == 1]


def folded(module: nn.Module, run: Callable[[nn.Module], Any]) -> nn.Module:
    """With batch norms folded into the convolutions before them, which saves a pass over every activation."""
    replica, replacements = _replicate(module), dict[nn.Module | None, nn.Module]()
    for convolution, norm in _convolutions_before_norms(replica, run):
        replacements[convolution] = fuse_conv_bn_eval(convolution, norm)
        replacements[norm] = nn.Sequential(*norm.children())  # timm's norms hold their activation.
    for parent in list(replica.modules()):
        parent._modules = {name: replacements.get(child, child) for name, child in parent._modules.items()}
    return replica


def _converted(module: nn.Module, weights: Iterable[torch.Tensor], convert: Callable[[torch.Tensor], Any]) -> nn.Module:
    replica = _replicate(module)
    converted = {id(weight): nn.Parameter(convert(weight.detach()), requires_grad=False) for weight in weights}
    for layer in replica.modules():
        layer._parameters.update({name: converted.get(id(own), own) for name, own in layer._parameters.items()})
    return replica


def channels_last(module: nn.Module) -> nn.Module:
    """With its convolutions' weights channels-last, which spares converting them in every call."""
    weights = (weight for weight in module.parameters() if weight.ndim in CHANNELS_LAST)
    return _converted(module, weights, lambda weight: weight.to(memory_format=CHANNELS_LAST[weight.ndim]))


def cast_once(module: nn.Module, dtype: torch.dtype) -> nn.Module:
    """With those weights in `dtype` that autocast would otherwise cast in every call."""
    layers = (layer for layer in module.modules() if isinstance(layer, _AUTOCAST_LAYERS))
    weights = (weight for layer in layers for weight in layer.parameters(recurse=False) if weight.is_floating_point())
    return _converted(module, weights, lambda weight: weight.to(dtype))


class _Conv2dWithExactBias(nn.Conv2d):
    def _conv_forward(self, images: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        outputs = super()._conv_forward(images, weight, None)
        return outputs if bias is None else outputs.add_(bias.view(-1, 1, 1))


def with_exact_biases(cast: nn.Module, original: nn.Module) -> nn.Module:
    """A module that was `cast_once`, with its convolutions' biases in float32 again.

    A rounded bias is wrong in the same way at every pixel, so pooling does not average it out. In MobileNetV3 that is a
    third of float16's error. cuDNN leaves the bias to a second kernel anyway.
    """
    replica = _replicate(cast)
    for layer, own in zip(replica.modules(), original.modules(), strict=True):
        if type(layer) is nn.Conv2d:
            layer.__class__, layer._parameters["bias"] = _Conv2dWithExactBias, own._parameters["bias"]
    return replica
