"""What CUDA allows of tensors. One mode answers Python's questions about devices, and one checks each operation."""

from contextlib import contextmanager, suppress

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.simulated_gpu import streams

aten, GPU = torch.ops.aten, torch.device("cuda", 0)
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.equal}
_ANY_DEVICES = {aten.native_batch_norm, aten._has_compatible_shallow_copy_type, aten.set_}
_FLOATS_ONLY = {aten.mm, aten.bmm, aten.addmm, aten.convolution}
_graphs = []


@contextmanager
def suspended():
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _storage(tensor):
    with torch._C.DisableTorchFunction(), suppress(RuntimeError, NotImplementedError):
        return tensor.untyped_storage()


def storages_of(tree):
    return [_storage(tensor) for tensor in tensors_in(tree)]


def is_on_gpu(tensor):
    return getattr(_storage(tensor), "on_gpu", False)


def tagged(tensor, **tags):
    if (storage := _storage(tensor)) is not None:
        vars(storage).update(tags or {"on_gpu": True})
    return tensor


class Graph:
    """Replays the operations of a capture on the very same tensors."""

    def __init__(self):
        self.operations = []

    def replay(self):
        streams.launch([])
        with suspended():
            for function, arguments, options, result in self.operations:
                for kept, new in zip(tensors_in(result), tensors_in(function(*arguments, **options)), strict=True):
                    kept.copy_(new)


def capture(*operation):
    for graph in _graphs:
        graph.operations.append(operation)


@contextmanager
def capturing(graph, **options):
    _graphs.append(graph)
    streams.set_debug_mode("error")
    try:
        yield
    finally:
        streams.set_debug_mode("default")
        _graphs.pop()


def _check_indexing(target, indices, values=None, *rest):
    indices = tensors_in(indices)
    if not is_on_gpu(target) and any(map(is_on_gpu, indices)):
        raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
    if values is not None and values.numel() > 1 and is_on_gpu(values) != is_on_gpu(target):
        raise RuntimeError("Expected all tensors to be on the same device in index_put")
    if any(index.dtype == torch.bool or not is_on_gpu(index) for index in indices):
        streams.wait("indexing")


def _check(function, arguments, given):
    kind = function.overloadpacket
    if kind in _INDEXING:
        _check_indexing(*arguments)
    # The zeros that autograd makes for an unused output have no tag.
    elif kind not in _ANY_DEVICES and torch._C._current_graph_task_id() == -1:
        written = arguments[0] if kind.__name__.endswith("_") else None
        if any(not is_on_gpu(each) and each.numel() and (each.ndim or each is written) for each in given):
            raise RuntimeError(f"Expected all tensors to be on the same device in {function}")
    if kind in _READING or function is aten.repeat_interleave.Tensor:
        streams.wait(kind.__name__)
    if kind in _FLOATS_ONLY and not (given[0].is_floating_point() or given[0].is_complex()):
        raise RuntimeError(f"{function} is not implemented for integers on CUDA")


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        with torch._C.DisableTorchFunction():
            options, given = options or {}, tensors_in((arguments, options))
            storages = [_storage(tensor) for tensor in given]
            for stream, number in filter(None, (getattr(storage, "arrives", None) for storage in storages)):
                if number > stream.finished and not function.is_view:
                    raise RuntimeError("A copy to the host was read before it had been waited for.")
            if not any(getattr(storage, "on_gpu", False) for storage in storages):
                return function(*arguments, **options)
            if function.is_view:  # In inference mode these include operations that may copy, such as contiguous().
                return tree_map_only(torch.Tensor, tagged, function(*arguments, **options))
            if function.overloadpacket is aten.copy_:
                if is_on_gpu(given[0]) != is_on_gpu(given[1]):
                    streams.wait("copy_")
            else:
                _check(function, arguments, given)
            made, result = streams.launch(storages), function(*arguments, **options)
            capture(function, arguments, options, result)
            for tensor in tensors_in(result) if function.overloadpacket is not aten.copy_ else ():
                tagged(tensor, on_gpu=True, made=made)
            return result


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, to_gpu, non_blocking):
        context.to_gpu, made = to_gpu, streams.launch([_storage(tensor)])
        if not non_blocking:
            streams.wait("upload" if to_gpu else "download")
        with suspended():
            copy = tensor.detach().clone()
        return tagged(copy, on_gpu=True, made=made) if to_gpu else tagged(copy, arrives=made)

    @staticmethod
    def backward(context, gradient):
        return _moved(gradient, not context.to_gpu), None, None


def _moved(tensor, to_gpu, non_blocking=False):
    return tensor if is_on_gpu(tensor) == to_gpu else _Move.apply(tensor, to_gpu, non_blocking)


def _names_gpu(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


def _to(tensor, *arguments, device=None, dtype=None, non_blocking=False, **options):
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            device, dtype = GPU if is_on_gpu(argument) else "cpu", argument.dtype
        elif isinstance(argument, torch.dtype):
            dtype = argument
        elif isinstance(argument, str | torch.device):
            device = argument
    if str(device) == "meta":
        return tensor.to(device, dtype)
    moved = tensor if device is None else _moved(tensor, _names_gpu(device), non_blocking)
    return moved.to(dtype=dtype or tensor.dtype, **options)


class _Devices(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        on_gpu = bool(arguments) and isinstance(arguments[0], torch.Tensor) and is_on_gpu(arguments[0])
        if name == "__get__":
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False} if on_gpu else {}
            asked = getattr(function.__self__, "__name__", "")
            return answers[asked] if asked in answers else function(*arguments)
        if on_gpu and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if on_gpu and name == "tolist":
            streams.wait("tolist")
        if name == "pin_memory" or options.pop("pin_memory", False):
            streams.check_device_is_set()
        if name == "pin_memory":
            torch.empty_strided(arguments[0].shape, arguments[0].stride()).add_(1)  # It fails for an expanded tensor.
            return arguments[0]
        if name in ("cpu", "cuda"):
            return _moved(arguments[0], name == "cuda")
        if name == "to":
            return _to(*arguments, **options)
        if name in ("__set__", "_parse_to") or function is torch.device:
            return function(*arguments, **options)
        if _names_gpu(options.get("device")) or (name == "new_tensor" and on_gpu):
            made = function(*arguments, **options | {"device": "cpu"})
            return _moved(made, True) if name in ("tensor", "as_tensor", "new_tensor") else tagged(made)
        if on_gpu and str(options.get("device")) == "cpu":
            return _moved(function(*arguments, **options), False)
        if name == "__deepcopy__":
            with suspended():
                return tagged(function(*arguments, **options), on_gpu=on_gpu)
        return function(*arguments, **options)


@contextmanager
def enforced():
    """In this thread. The modes' own `with` would keep one record of its depth for all threads."""
    torch._C._push_on_torch_function_stack(_Devices())
    torch._C._push_on_torch_dispatch_stack(_Operations())
    try:
        yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)
        torch._C._pop_torch_function_stack()
