"""The kernels' definitions in plain NumPy and float64."""

import numpy as np


def philox(counter, key):
    """Philox4x32-10 as in Salmon et al. (2011), on Python integers."""
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * c0, 2**32), divmod(0xCD9E8D57 * c2, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def words(keys, stream, count):
    def halves(value):
        return divmod(value % 2**64, 2**32)[::-1]

    rows = [[philox((i, 0, *halves(key)), halves(stream)) for i in range(-(-count // 4))] for key in keys]
    return np.array(rows, np.uint32).reshape(len(keys), -1)[:, :count]


def normals(keys, stream, count):
    drawn = words(keys, stream, count + count % 2)
    radius = np.sqrt(-2 * np.log(((drawn[:, ::2] >> 1) + 0.5) / 2**31))
    angle = np.pi * drawn[:, 1::2].astype(np.int32) / 2**31
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=2).reshape(len(keys), -1)[:, :count]


def gaussian_noise(pixels, sigma, keys, stream):
    top = 255 if pixels.dtype == np.uint8 else 1
    noisy = np.clip(pixels + top * sigma * normals(keys, stream, pixels[0].size).reshape(pixels.shape), 0, top)
    return (np.rint(noisy) if top == 255 else noisy).astype(pixels.dtype)


def salt_and_pepper(pixels, share, keys, stream):
    drawn = words(keys, stream, pixels[0, 0].size).reshape(len(pixels), 1, *pixels.shape[2:])
    colour = (drawn & 1) * (255 if pixels.dtype == np.uint8 else 1)
    return np.where((drawn >> 2) < round(share * 2**30), colour, pixels).astype(pixels.dtype)


def occlusion(pixels, share, keys, stream):
    """Images only. Draws each cell's rectangle unshifted, in units of 1/65536, and wraps the pixel indices."""
    one, out = 65536, pixels.copy()
    narrow, wide = (max(1, round(share**power * one)) for power in (0.7, 0.3))
    for image, draws in zip(out, (words(keys, stream, 20) >> 16).reshape(-1, 5, 4).tolist(), strict=True):
        for cell, (aspect, *places, _) in enumerate(draws[:4]):
            across = narrow + aspect * (wide - narrow) // one
            sides, spans = (across, min(one, round(share * one) * one // across)), []
            for axis, size in enumerate(pixels.shape[:1:-1]):
                begin = (cell >> axis & 1) * one + places[axis] * (one - sides[axis]) // one + 2 * draws[4][axis]
                spans.append(np.arange(begin * size // (2 * one), (begin + sides[axis]) * size // (2 * one)) % size)
            image[:, spans[1][:, None], spans[0]] = 0
    return out


KEYS = [0, 7, -(2**63) + 12345]
STREAM = -0x1234_5678_9ABC_DEF1
SHAPES = [(3, 1, 1, 1), (3, 3, 37, 41), (3, 5, 2, 7), (3, 1, 67, 65)]


def random_pixels(shape, dtype):
    values = np.random.default_rng(0).uniform(0.01, 1, shape)
    return (values * 255).astype(np.uint8) if dtype == "uint8" else values.astype(np.float32)
