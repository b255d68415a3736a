"""A stand-in for a GPU: a second torch device that computes on the CPU, and is as strict as CUDA about mixing.

It shows that each tensor is on the right device, and says nothing of CUDA's own kernels or speed. Run as a script, it
trains each of the given settings on it, moves the run to the CPU and back, and prints the logs' paths.
"""

import json
import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import torchbeast_ext
from torchbeast_ext.runtime import devices
from torchbeast_ext.system import cores

FAR, aten = "far", torch.ops.aten


class Far(torch.Tensor):
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=f"{FAR}:0", **layout)
        tensor.held = held
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})

    def numpy(self, force=False):
        assert force, "numpy() of a tensor that is not on the CPU"
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.held.tolist()


class Routing(TorchDispatchMode):
    operations = 0  # on the far device

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})


def compute(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    reads_far, device = any(isinstance(tensor, Far) for tensor in tensors), kwargs.get("device")
    makes_far = reads_far if device is None else device.type == FAR
    if not (reads_far or makes_far):
        return operation(*args, **kwargs)
    if reads_far and operation not in (aten.copy_.default, aten.index.Tensor):
        assert all(isinstance(tensor, Far) or not tensor.dim() for tensor in tensors), f"{operation} mixes devices"
    Routing.operations += 1
    held, options = tree_map_only(Far, lambda tensor: tensor.held, (args, kwargs))
    result = operation(*held, **options | ({"device": torch.device("cpu")} if device else {}))
    if result is None or not makes_far:
        return result
    return return_and_correct_aliasing(operation, args, kwargs, tree_map_only(torch.Tensor, Far, result))


def place(agent, name, place=devices.place):
    """Parameters keep their identity, as they do on CUDA."""
    torch.__future__.set_swap_module_params_on_conversion(True)
    device = place(agent, name)
    torch.__future__.set_swap_module_params_on_conversion(False)
    return device


if __name__ == "__main__":
    _setup_privateuseone_for_python_backend(FAR)
    devices.place = place
    devices.GPU, devices.has_gpu, devices.SMALL_AGENT = FAR, lambda: True, 0
    cores.keep_to(cores.usable_cores()[-1:])  # or a second thread would act, outside `Routing`
    with Routing(), torch.autograd.set_multithreading_enabled(False):
        for settings in json.loads(sys.argv[1]):
            for index, device in enumerate(settings.pop("devices")):
                before = Routing.operations
                torchbeast_ext.train(**settings, device=device, resume=True, total_steps=32 * (index + 1))
                assert (Routing.operations > before) == (device != "cpu")
