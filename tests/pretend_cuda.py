"""A pretend CUDA device for a CPU build of torch.

Tensors hold real values, and obey CUDA's rules on mixing devices. It cannot see streams, autocast
or Triton, so a test that passes here is no proof that the code runs on a GPU.
"""

import contextlib
import threading

import torch
import torch._dynamo  # Before torch.cuda is patched: it indexes those functions on import.
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda:0")
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


def _on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value[:3] in "cpu cuda")


class PretendCuda(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        gpu = any(map(_on_gpu, tensors))
        if name == "__get__" and gpu:
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
            if (field := getattr(func.__self__, "__name__", "")) in answers:
                return answers[field]
        if name in ("numpy", "__array__") and gpu:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        # Indices may be on the host, and so may values that are assigned.
        if name in ("__getitem__", "__setitem__"):
            if gpu and not _on_gpu(args[0]) and name == "__getitem__":
                raise RuntimeError("indices should be on cpu or on the device of the tensor")
            gpu = _on_gpu(args[0])
        elif gpu and name not in _MAY_MIX and any(t.ndim and not _on_gpu(t) for t in tensors):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        by_number = name in ("div", "__truediv__") and isinstance(args[1], int | float)
        if gpu and by_number and args[0].is_floating_point() and not kwargs:
            func, args = torch.mul, (args[0], 1 / args[1])  # As CUDA's kernel does.
        kwargs.pop("pin_memory", None)
        target = "cpu" if name == "cpu" else kwargs.get("device")
        if name == "to" and len(args) > 1 and _is_device(args[1]):
            target, args = args[1], (args[0], "cpu", *args[2:])
        elif target is not None and name != "cpu":
            kwargs["device"] = "cpu"
        if name == "_parse_to":
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        if target is not None:
            gpu = str(target).startswith("cuda")
            if isinstance(result, torch.Tensor) and _on_gpu(result) != gpu:
                result = result.clone() if tensors else result
        if name not in _MAY_MIX:
            for tensor in (x for x in tree_leaves(result) if isinstance(x, torch.Tensor)):
                tensor.untyped_storage().on_gpu = gpu
        return result


@contextlib.contextmanager
def pretend_cuda(monkeypatch):
    nothing = lambda *_, **__: None  # noqa: E731
    for name, stand_in in {
        "_lazy_init": nothing, "Stream": nothing, "set_rng_state": nothing,
        "get_rng_state": nothing, "stream": lambda _: contextlib.nullcontext(),
        "mem_get_info": lambda _: (1 << 30, 1 << 30), "is_bf16_supported": lambda _: False,
        "memory_reserved": lambda _: 0, "memory_allocated": lambda _: 0,
    }.items():  # fmt: skip
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr("uq_cli.engine.plan._gpu_count", lambda: 1)
    run = threading.Thread.run

    def run_pretending(thread):  # A mode belongs to one thread.
        with PretendCuda():
            run(thread)

    monkeypatch.setattr(threading.Thread, "run", run_pretending)
    with PretendCuda():
        yield
