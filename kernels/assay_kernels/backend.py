"""Chooses a kernel's body from a tensor's device."""

import importlib
from types import ModuleType

import torch

LANES = 8
"""Images that share their positions lie this many abreast, so that one vector instruction serves them all."""
WHITE = {torch.uint8: 255.0, torch.float32: 1.0}


def family(tensor: torch.Tensor) -> str:
    return "gpu" if tensor.is_cuda else "cpu"


def bodies(operation: str, tensor: torch.Tensor) -> ModuleType:
    """The module that runs `operation` where `tensor` lives. Numba and Triton load on first use."""
    return importlib.import_module(f"assay_kernels.{family(tensor)}.{operation}")


def white(pixels: torch.Tensor) -> float:
    """The value of a white pixel."""
    if pixels.dtype not in WHITE:
        raise TypeError(f"pixels must be uint8 or float32, not {pixels.dtype}")
    return WHITE[pixels.dtype]
