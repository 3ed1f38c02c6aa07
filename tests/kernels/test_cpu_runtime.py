import multiprocessing

import pytest
import torch

from assay_kernels import philox
from assay_kernels.cpu.jit import jit


def _draw(queue):
    queue.put(int(philox.bits(torch.arange(8), 1, 200_000).numpy().sum()))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_the_kernels(threads):
    threads(2)
    context = multiprocessing.get_context("fork")
    _draw(queue := context.Queue())
    child = context.Process(target=_draw, args=(queue,), daemon=True)
    child.start()
    assert queue.get(timeout=60) == queue.get(timeout=60)


def test_it_compiles_where_no_cache_can_be_kept():
    exec(compile("def double(x): return 2 * x", "<nowhere>", "exec"), scope := {})
    assert jit(scope["double"])(4) == 8
