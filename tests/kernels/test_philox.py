import numpy as np
import pytest
import torch
from scipy import stats

from assay_kernels import philox
from tests.kernels import reference
from tests.kernels.reference import KEYS, STREAM


def test_the_reference_gives_the_published_answers():
    assert reference.philox((0,) * 4, (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert reference.philox((2**32 - 1,) * 4, (2**32 - 1,) * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)


@pytest.mark.parametrize("count", [1, 6, 4099])
@pytest.mark.parametrize("stream", [0, 1, STREAM])
def test_bodies_draw_the_reference_sequence(body, count, stream):
    keys, expected = torch.tensor(KEYS, device=body), reference.words(KEYS, stream, count)
    np.testing.assert_array_equal(philox.bits(keys, stream, count).cpu().numpy().view(np.uint32), expected)
    np.testing.assert_array_equal(philox.uniform(keys, stream, count).cpu(), (expected >> 8) / 2**24)
    np.testing.assert_allclose(
        philox.normal(keys, stream, count).cpu(), reference.normals(KEYS, stream, count), atol=5e-5
    )


def test_normals_are_normal_into_the_tails(device):
    values = philox.normal(torch.arange(200, device=device), 3, 100_000).cpu().numpy().ravel()
    assert stats.kstest(values[::20], "norm").pvalue > 0.001
    assert abs(values.mean(dtype=float)) < 4 / len(values) ** 0.5
    assert abs(values.var(dtype=float) - 1) < 4 * (2 / len(values)) ** 0.5
    for edge in (3, 4, 4.75):
        for count in ((values > edge).sum(), (values < -edge).sum()):
            assert stats.binomtest(int(count), len(values), stats.norm.sf(edge)).pvalue > 0.001


def test_neighbouring_values_keys_and_streams_are_uncorrelated():
    count, keys = 200_000, torch.arange(4)
    rows = torch.cat([philox.normal(keys, stream, count + 4) for stream in (0, 1)]).numpy()
    rows = np.concatenate([rows[:, :count], [rows[0, lag : lag + count] for lag in (1, 2, 3, 4)]])
    for values in (rows, rows**2):
        assert np.abs(np.corrcoef(values) - np.eye(len(rows))).max() < 4.5 / count**0.5
