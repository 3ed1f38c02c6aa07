"""From float32 back to a pixel."""

from numba import float32

from assay_kernels.cpu.jit import jit


@jit
def as_pixel(value: float, top: float) -> float:
    """Clamp to [0, top]. For 8-bit pixels add a half, since storing truncates."""
    return min(max(value, float32(0)), float32(top)) + (float32(0.5) if top > 1 else float32(0))
