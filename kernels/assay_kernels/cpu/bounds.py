"""The check that float pixels lie in [0, 1].

torch would do it as fast, but its threads then spin on the cores that the next kernel needs.
"""

import numpy as np

from assay_kernels.cpu.threads import spread

_ONE = np.float32(1).view(np.uint32)


def within_unit(values: np.ndarray) -> bool:
    """For contiguous float32. As unsigned integers, NaN and everything with a minus sign exceed 1."""
    bits, highest = values.reshape(-1).view(np.uint32), [0]
    spread(lambda start, stop: highest.append(int(bits[start:stop].max())), len(bits), len(bits) / 4)
    return bool(max(highest) <= _ONE)
