"""GPU bodies: Triton kernels, or batched torch where that suffices."""
