import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix

from assay_kernels.overlaps import class_overlaps, pixel_classes


@pytest.mark.parametrize("classes", [2, 19, 300])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_pixel_classes_are_torchs(body, classes, layout):
    scores = torch.randn(5, classes, 47, 53, generator=torch.Generator().manual_seed(0)).round(decimals=1)
    scores[1, 1, 46, 52], scores[2, 0, 3, 3], scores[3, :, 9, 9], scores[4, 0] = (
        -torch.nan,
        torch.inf,
        -torch.inf,
        -torch.inf,
    )
    found, usable = pixel_classes(scores.to(body).contiguous(memory_format=layout))
    assert usable.tolist() == [True, False, False, False, True]
    assert torch.equal(found.cpu()[::4].long(), scores.argmax(1)[::4])


@pytest.mark.parametrize(("classes", "dtype"), [(5, np.uint8), (300, np.int16)])
def test_overlaps_are_the_margins_of_the_confusion_matrix(body, classes, dtype):
    generator = np.random.default_rng(0)
    truth, predicted = generator.integers(classes + 2, size=(2, 2, 601, 7)).astype(dtype).repeat(70, axis=3)
    predicted[:, ::3] = generator.integers(classes, size=predicted[:, ::3].shape)
    counts = (
        class_overlaps(torch.from_numpy(truth).to(body), torch.from_numpy(predicted).to(body), classes).cpu().numpy()
    )
    for own, *pair in zip(counts, truth, predicted, strict=True):
        cells = confusion_matrix(*(mask.ravel() for mask in pair), labels=range(classes + 2))[:classes]
        margins = cells.diagonal(), cells.sum(1), cells.sum(0)[:classes], np.append(0, cells.diagonal(-1))
        assert np.array_equal(own, np.column_stack(margins))
    assert np.array_equal(class_overlaps(truth, predicted, classes), counts)
