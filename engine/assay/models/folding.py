"""Folding batch norms into the convolutions before them, which saves a pass over every activation."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.utils._pytree import tree_leaves

_LIBRARIES = ("torch", "timm", "torchvision", "transformers")
_NORMS = ("BatchNorm2d", "BatchNormAct2d")
_TOLERANCE = 1e-4
"""How far the probe's outputs may move, as a share of the largest."""


def _is_stock(module: nn.Module) -> bool:
    """Whether it is all library code, which keeps no state between calls, and nobody is watching its layers."""
    return all(
        type(part).__module__.partition(".")[0] in _LIBRARIES
        and not (part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part))
        and not isinstance(part, torch.jit.ScriptModule)
        for part in module.modules()
    )


def _observe(module: nn.Module, probe: Callable[[], Any]) -> tuple[list[tuple[Any, Any]], Any]:
    """Run the probe; return each convolution whose output went straight into a batch norm, and the probe's outputs."""
    pairs, calls = [], Counter[nn.Module]()
    latest: dict[str, Any] = {}

    def seen(part: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        calls[part] += 1
        if type(part) is nn.Conv2d:
            latest.update(convolution=part, output=output)
        elif inputs and inputs[0] is latest.pop("output", None):
            pairs.append((latest["convolution"], part))

    with ExitStack() as hooks:
        for part in module.modules():
            if type(part) is nn.Conv2d or (type(part).__name__ in _NORMS and part.running_mean is not None):
                hooks.callback(part.register_forward_hook(seen).remove)
        outputs = probe()
    return [pair for pair in pairs if calls[pair[0]] == calls[pair[1]] == 1], outputs


def _agree(before: Any, after: Any) -> bool:
    first, second = ([leaf for leaf in tree_leaves(outputs) if torch.is_tensor(leaf)] for outputs in (before, after))
    return 0 < len(first) == len(second) and all(
        a.shape == b.shape and bool(((a - b).abs() <= _TOLERANCE * a.abs().max()).all())
        for a, b in zip(first, second, strict=True)
        if a.is_floating_point() and a.numel()
    )


def fold_batch_norms(module: nn.Module, probe: Callable[[], Any], undo: ExitStack) -> None:
    """Swap folded layers in until `undo` closes, if `probe`, which runs the module, then gives the same outputs."""
    if not _is_stock(module) or not any(type(part).__name__ in _NORMS for part in module.modules()):
        return
    with ExitStack() as swaps, suppress(RuntimeError, AttributeError):
        pairs, before = _observe(module, probe)
        replacements: dict[nn.Module | None, nn.Module] = {}
        for convolution, norm in pairs:
            replacements[convolution] = fuse_conv_bn_eval(convolution, norm)
            replacements[norm] = nn.Sequential(*norm.children())  # timm's norms hold their activation.
        for parent in list(module.modules()):
            for name, child in parent._modules.items():
                if child in replacements:
                    swaps.callback(parent._modules.__setitem__, name, child)
                    parent._modules[name] = replacements[child]
        if _agree(before, probe()):
            undo.push(swaps.pop_all())
