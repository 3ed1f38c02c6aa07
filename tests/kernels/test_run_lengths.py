import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco

from assay_kernels import run_lengths


@settings(max_examples=400)
@given(st.integers(0, 10**6))
def test_polygons_have_pycocotools_pixels(seed):
    generator = np.random.default_rng(seed)
    (width, height), lengths = generator.integers(1, 60, 2), generator.integers(3, 9, generator.integers(1, 4))
    points = (generator.uniform(-0.3, 1.3, (lengths.sum(), 2)) * (width, height)).round(seed % 3)
    ends = np.cumsum([0, *lengths])
    theirs = coco.frPyObjects([own.ravel().tolist() for own in np.split(points, ends[1:-1])], height, width)
    (code,) = run_lengths.from_polygons(points, ends, np.array([0, len(lengths)]), np.array([[width, height]]))
    np.testing.assert_array_equal(run_lengths.to_bitmap(code, height, width), coco.decode(coco.merge(theirs)))


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.002, 0.05, 0.5, 0.99, 1]))
def test_codes_areas_and_boxes_are_pycocotools(seed, density):
    generator = np.random.default_rng(seed)
    bitmap = generator.random(generator.integers(1, 90, 2)) < density
    theirs, code = coco.encode(np.asfortranarray(bitmap, np.uint8)), run_lengths.from_bitmap(bitmap)
    (area,), (box,), (pixels,) = run_lengths.extents(run_lengths.Masks.of([code]), np.array([len(bitmap)]))
    assert (code, area, pixels) == (theirs["counts"].decode(), coco.area(theirs), bitmap.size)
    assert [*box[:2], *(box[2:] - box[:2])] == coco.toBbox(theirs).tolist()
