import pytest
import torch
from torch.nn import functional

from assay_kernels.fused_convolution import Geometry, fused_convolution

ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": functional.relu,
    "relu6": functional.relu6,
    "hardswish": functional.hardswish,
    "silu": functional.silu,
}


def random(device, dtype, *shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "channels", "groups"), [(torch.float16, 24, 1), (torch.float32, 6, 2)])
def test_bodies_equal_the_steps_in_float64(body, activation, dtype, channels, groups):
    shapes = (3, 8, 13, 9), (channels, 8 // groups, 3, 3), (channels,), (3, channels, 7, 5)
    images, weight, bias, residual = random(body, dtype, *shapes)
    geometry, tolerance = Geometry([2, 2], [1, 1], [1, 1], False, [0, 0], groups), 128 * torch.finfo(dtype).eps
    plain = functional.conv2d(images.double(), weight.double(), None, 2, 1, 1, groups)
    for own_bias, own_residual in (bias, residual), (bias, None), (bias.float(), residual), (None, None):
        total = plain + (0 if own_bias is None else bias[:, None, None]) + (0 if own_residual is None else residual)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            got = fused_convolution(images, weight, geometry, own_bias, own_residual, activation)
        assert got.dtype == dtype
        torch.testing.assert_close(got.double(), ACTIVATIONS[activation](total), atol=min(tolerance, 0.03), rtol=0)


def test_a_transposed_convolution_of_volumes(body):
    images, weight, bias = random(body, torch.float16, (2, 8, 3, 4, 5), (8, 5, 2, 2, 2), (5,))
    got = fused_convolution(images, weight, Geometry([2] * 3, [0] * 3, [1] * 3, True, [0] * 3, 1), bias, None, "relu")
    expected = functional.conv_transpose3d(images.double(), weight.double(), bias.double(), 2).relu()
    torch.testing.assert_close(got.double(), expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("bias_dtype", [torch.float16, torch.float32])
def test_a_value_that_is_not_a_number_is_not_hidden(body, activation, bias_dtype):
    images, weight, bias = random(body, torch.float16, (2, 8, 4, 4), (8, 8, 1, 1), (8,))
    images[1, 3, 2, 2] = torch.nan
    geometry = Geometry([1, 1], [0, 0], [1, 1], False, [0, 0], 1)
    got = fused_convolution(images, weight, geometry, bias.to(bias_dtype), None, activation)
    assert got[1, :, 2, 2].isnan().all() and got.isnan().sum() == 8
