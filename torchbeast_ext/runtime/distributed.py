"""Several learners under `torchrun`. Each has a share of the environments and of every batch."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed as dist

from torchbeast_ext.config.settings import Settings
from torchbeast_ext.errors import UsageError
from torchbeast_ext.learners.optimizer import Optimizer
from torchbeast_ext.runtime.trainer import Trainer
from torchbeast_ext.saving import checkpoint
from torchbeast_ext.system import cores, randomness, replicas


@contextmanager
def joined() -> Iterator[None]:
    """Meet the other learners, if `torchrun` started any, and take a share of this machine's cores and GPUs."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not dist.is_torchelastic_launched() or dist.is_initialized():
        yield
        return
    here, index, usable = int(os.environ["LOCAL_WORLD_SIZE"]), int(os.environ["LOCAL_RANK"]), cores.usable_cores()
    if here == int(os.environ["WORLD_SIZE"]):
        for library in ("GLOO", "NCCL"):  # or they would listen on the network
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
    if has_gpus := torch.cuda.is_available() and torch.cuda.device_count() >= here:
        torch.cuda.set_device(index)
    dist.init_process_group("cpu:gloo,cuda:nccl" if has_gpus else "gloo")
    try:
        cores.keep_to(cores.shares(usable, here)[index])
        yield
    finally:
        cores.keep_to(usable)
        dist.destroy_process_group()


def own_share(settings: Settings) -> Settings:
    """This learner's settings."""
    sizes = {name: divmod(getattr(settings, name), replicas.count()) for name in ("num_envs", "batch_size")}
    if any(rest for _, rest in sizes.values()):
        raise UsageError(f"num_envs and batch_size must be multiples of the {replicas.count()} learners")
    return settings.model_copy(update={name: size for name, (size, _) in sizes.items()})


def state_of_all(trainer: Trainer) -> dict[str, Any]:
    """The first learner's state, and under `replicas` that of the others, less the weights and optimisers."""
    state = trainer.state_dict()
    if replicas.count() == 1:
        return state
    shared = {name for name, _ in trainer.agent.named_parameters(remove_duplicate=False)}
    shared |= {f"{name}._extra_state" for name, part in trainer.agent.named_modules() if isinstance(part, Optimizer)}
    own = state | {"agent": {name: value for name, value in state["agent"].items() if name not in shared}}
    others = replicas.each_bytes(checkpoint.encode(own | {"random": randomness.state(with_gpu=True)}))[1:]
    return state | {"replicas": [torch.load(io.BytesIO(data), weights_only=True) for data in others]}


def own_state(saved: dict[str, Any]) -> dict[str, Any]:
    """This learner's part of a checkpoint."""
    states = [saved, *saved.get("replicas", [])]
    if len(states) != replicas.count():
        raise UsageError(f"the run has {len(states)} learners, and cannot resume with {replicas.count()}")
    own = states[replicas.rank()]
    return saved | own | {"agent": saved["agent"] | own["agent"]}
