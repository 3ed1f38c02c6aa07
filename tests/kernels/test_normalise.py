import pytest
import torch

from assay_kernels.normalise import normalise
from tests.kernels.reference import random_pixels


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("channels", "scales"), [(3, 3), (1, 3), (1, 1), (4, 1), (4, 4)])
def test_it_is_a_multiply_add(device, dtype, channels_last, channels, scales):
    pixels = torch.tensor(random_pixels((2, channels, 13, 7), dtype), device=device)
    scale, shift = torch.linspace(0.5, 2, scales, device=device), torch.linspace(-1, 1, scales, device=device)
    got = normalise(pixels, scale, shift, channels_last=channels_last)
    torch.testing.assert_close(got, pixels * scale[:, None, None] + shift[:, None, None])
    assert got.is_contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)


def test_gradients_flow():
    pixels, scale = torch.rand(2, 3, 4, 4, requires_grad=True), torch.tensor([1.0, 2.0, 3.0])
    normalise(pixels, scale, scale, channels_last=True).sum().backward()
    assert pixels.grad[1, :, 2, 3].tolist() == [1, 2, 3]
