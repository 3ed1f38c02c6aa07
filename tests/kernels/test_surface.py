import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from assay_kernels.surface import surface_distances


@given(st.lists(st.integers(1, 14), min_size=2, max_size=3), st.floats(0.02, 0.98), st.integers(0, 10**6))
def test_against_scipy(shape, share, seed):
    generator = np.random.default_rng(seed)
    masks, spacing = (
        (2 * (generator.random((2, *shape)) < share)).astype(np.uint8),
        generator.uniform(0.2, 5, len(shape)),
    )
    masks[0].flat[0] = masks[1].flat[-1] = 2
    edges = [(mask > 0) ^ ndimage.binary_erosion(mask) for mask in masks]
    for got, own, other in zip(next(surface_distances(*masks, [2], spacing)), edges, edges[::-1], strict=True):
        np.testing.assert_allclose(got, ndimage.distance_transform_edt(~other, spacing)[own], atol=1e-9)
