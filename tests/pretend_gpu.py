"""A GPU in name only, so that the branches meant for CUDA run on any machine.

Tensors stay on the CPU. Those sent to "cuda" are marked, say that they are there, and fail as real
ones do beside CPU tensors or in NumPy. No CUDA kernel is checked: tests marked ``cuda`` do that.
"""

import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from mixzoo.models import kernel, lookups, matrices

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
READS = {"item", "tolist", "nonzero", "equal", "allclose", "__bool__", "__float__", "__int__"}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}  # by CPU tensors too
FROM_FIRST = {"copy_", "expand_as", "view_as", "new_tensor", "__deepcopy__"}  # whatever the rest
RealGenerator = torch.Generator


class Generator(RealGenerator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._named = torch.device(device)

    device = property(lambda self: self._named)


def holder(tensor):
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def is_marked(tensor):
    return getattr(holder(tensor), "on_gpu", False)


class PretendGPU(TorchFunctionMode):
    """It counts the ``waits`` of the host for the card, and the ``peak`` bytes on the card."""

    def __init__(self, capacity):
        self.capacity = capacity
        self.waits = self.used = self.peak = self.n_overflows = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        on_gpu = any(map(is_marked, tensors))
        if name == "__get__" and on_gpu:
            told = {"device": GPU, "is_cuda": True, "is_cpu": False}
            if function.__self__.__name__ in told:
                return told[function.__self__.__name__]
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        if on_gpu and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in FROM_FIRST or name in INDEXING:
            on_gpu = is_marked(args[0])
            indices = [x for x in tree_leaves(args[1:2]) if isinstance(x, Tensor)]
            if name in INDEXING and not on_gpu and any(map(is_marked, indices)):
                raise RuntimeError("indices should be on the same device as the indexed tensor")
        elif kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        elif on_gpu and any(x.dim() and not is_marked(x) for x in tensors):
            raise RuntimeError(f"{name} found tensors on two devices, cuda:0 and cpu")
        self.waits += on_gpu and name in READS
        result = function(*args, **kwargs)
        for own in tree_leaves(result) if on_gpu else ():
            if isinstance(own, Tensor):
                self.mark(own)
        return result

    def mark(self, tensor):
        if not is_marked(tensor):
            own = holder(tensor)
            size = 0 if own is tensor else own.nbytes()
            if self.used + size > self.capacity:
                self.n_overflows += 1
                raise torch.OutOfMemoryError("CUDA out of memory")
            own.on_gpu = True
            self._take(size)
            weakref.finalize(own, self._take, -size)
        return tensor

    def _take(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)

    def _moved(self, name, tensor, *args, **kwargs):
        target, dtype = {"cpu": CPU, "cuda": GPU}.get(name), tensor.dtype
        for own in (*args, *kwargs.values()):
            if isinstance(own, Tensor):
                target, dtype = GPU if is_marked(own) else CPU, own.dtype
            elif isinstance(own, torch.dtype):
                dtype = own
            elif isinstance(own, str | torch.device):
                target = torch.device(own)
        on_gpu = is_marked(tensor) if target is None else target.type == "cuda"
        crosses = on_gpu != is_marked(tensor)
        self.waits += crosses and not on_gpu
        result = tensor.to(dtype, copy=crosses or kwargs.get("copy", False))
        return self.mark(result) if on_gpu else result


@contextmanager
def pretend_gpu(capacity=1 << 34):
    gpu, backward, fork_rng = (
        PretendGPU(capacity),
        kernel._Scores.backward,
        torch.random.fork_rng,
    )

    def marked_backward(context, gradient):  # autograd runs outside any mode
        with gpu:
            return backward(context, gpu.mark(gradient))

    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "device": lambda device: nullcontext(),
        "empty_cache": lambda: None,
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda device=None: (capacity - gpu.used, capacity),
        "memory_reserved": lambda device=None: gpu.used,
        "memory_allocated": lambda device=None: gpu.used,
        "default_generators": [torch.default_generator],
    }
    with ExitStack() as stack:
        for cache in (lookups._ones, matrices.triangle):  # which would keep marked tensors
            stack.callback(cache.cache_clear)
        stack.enter_context(patch.multiple(torch.cuda, **answers))
        stack.enter_context(
            patch.object(torch.accelerator, "current_accelerator", lambda **_: None)
        )
        stack.enter_context(patch.object(torch, "Generator", Generator))
        stack.enter_context(patch.object(torch.random, "fork_rng", lambda devices: fork_rng([])))
        stack.enter_context(patch.object(kernel._Scores, "backward", marked_backward))
        yield stack.enter_context(gpu)
