"""Decides where the networks run, and puts them there."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch
from torch import nn

from torchbeast_ext.agents.base import Actor, Agent
from torchbeast_ext.bonuses.base import Bonus
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.batch import EnvSource
from torchbeast_ext.errors import EnvironmentFailure, UsageError
from torchbeast_ext.runtime import build, threads
from torchbeast_ext.runtime.trainer import Trainer
from torchbeast_ext.system import replicas
from torchbeast_ext.system.notices import log
from torchbeast_ext.system.placing import CPU, moved

GPU = "cuda"  # torch's name for it
SMALL_AGENT = 400_000  # parameters; below this the time goes into calls, and a trial would cost more than it saves
MARGIN = 1.25  # how much faster the GPU must be, so that noise seldom decides


def has_gpu() -> bool:
    """Whether every learner has one of its own."""
    return not replicas.anyone(not torch.cuda.is_available() or (replicas.count() > 1 and not _has_nccl()))


def _has_nccl() -> bool:
    return "nccl" in torch.distributed.get_backend_config()


def choose(source: EnvSource, settings: Settings, agent: Agent) -> str:
    """The device for `settings.device`. For "auto", throwaway agents like `agent` race each other."""
    if settings.device == "cuda" and not has_gpu():
        raise UsageError("--device cuda needs a GPU for each learner, and a CUDA build of torch")
    if settings.device != "auto":
        return settings.device
    if not has_gpu() or threads.size_of(agent.actor) < SMALL_AGENT:
        return "cpu"
    with replicas.alone():  # so that one learner's failure leaves none of the others waiting
        on_cpu = _seconds_per_rollout(source, settings, "cpu")
        try:
            on_gpu = _seconds_per_rollout(source, settings, "cuda")
            log.info("A rollout takes %.3f s on the CPU, and %.3f s on the GPU.", on_cpu, on_gpu)
        except EnvironmentFailure:
            raise
        except Exception as error:  # such as a lack of memory, or a user's bonus that was written for the CPU
            log.info("Staying on the CPU, as a trial on the GPU failed: %s", str(error).partition("\n")[0])
            on_gpu = math.inf
    return "cpu" if replicas.anyone(on_gpu * MARGIN > on_cpu) else "cuda"


def place(agent: nn.Module, name: str) -> torch.device:
    """Move the networks to the device, and the tensors that a bonus saves, now and whenever they are loaded."""
    if name != "cuda":
        return CPU
    device = torch.empty(0, device=GPU).device  # with its index, since each thread has its own current device

    def move(agent: nn.Module, *_: object) -> None:
        for part in agent.modules():
            if isinstance(part, Actor):
                part.device = device
            for owner in part.modules() if isinstance(part, Bonus) else ():
                for attribute in getattr(owner, "saved", ()):
                    setattr(owner, attribute, moved(getattr(owner, attribute), device))

    move(agent.to(device))
    agent.register_load_state_dict_post_hook(move)
    return device


@contextmanager
def repeatable(name: str) -> Iterator[None]:
    """Ask for the GPU's deterministic algorithms. torch warns of an operation that has none."""
    if name != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _seconds_per_rollout(source: EnvSource, settings: Settings, device: str) -> float:
    settings = settings.model_copy(update={"device": device, "policy_lag": 0})
    agent = build.make_agent(source.task, settings)
    place(agent, device)
    with (
        repeatable(device),
        closing(build.make_envs(source, agent, settings)) as envs,
        threads.torch_threads(threads.suitable_threads(agent.actor)),
    ):
        trainer = Trainer(agent, envs, settings)
        trainer.collector.reset()
        trainer.step()  # the first compiles and allocates
        started = time.perf_counter()
        trainer.step()
        return time.perf_counter() - started
