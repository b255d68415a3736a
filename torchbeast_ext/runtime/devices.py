"""Decides where the networks run."""

import time
from contextlib import closing

import torch

from torchbeast_ext.agents.base import Agent
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.batch import EnvSource
from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.runtime import build, threads
from torchbeast_ext.runtime.trainer import Trainer
from torchbeast_ext.system import replicas
from torchbeast_ext.system.notices import log

GPU = "cuda"
SMALL_AGENT = 400_000  # parameters; below this the time goes into calls, and a trial would cost more than it saves
MARGIN = 1.25  # how much faster the GPU must be, so that noise seldom decides


def has_gpu() -> bool:
    """Whether every learner has one of its own."""
    return not replicas.anyone(not torch.cuda.is_available() or (replicas.count() > 1 and not _has_nccl()))


def _has_nccl() -> bool:
    return "nccl" in torch.distributed.get_backend_config()


def choose(source: EnvSource, settings: Settings, agent: Agent) -> str:
    """The device for `settings.device`. For "auto", throwaway agents like `agent` race each other."""
    if settings.device == GPU and not has_gpu():
        raise UsageError("--device cuda needs a GPU for each learner, and a CUDA build of torch")
    if settings.device != "auto":
        return settings.device
    if not has_gpu() or threads.size_of(agent.actor) < SMALL_AGENT:
        return "cpu"
    on_cpu = _seconds_per_rollout(source, settings, "cpu")
    try:
        on_gpu = _seconds_per_rollout(source, settings, GPU)
    except (UsageError, TrainingError):
        raise
    except RuntimeError as error:  # such as a lack of memory
        log.info("Staying on the CPU, as a trial on the GPU failed: %s", str(error).partition("\n")[0])
        return "cpu"
    log.info("A rollout takes %.3f s on the CPU, and %.3f s on the GPU.", on_cpu, on_gpu)
    return "cpu" if replicas.anyone(on_gpu * MARGIN > on_cpu) else GPU


def _seconds_per_rollout(source: EnvSource, settings: Settings, device: str) -> float:
    settings = settings.model_copy(update={"device": device, "policy_lag": 0})
    agent = build.make_agent(source.task, settings)
    with (
        closing(build.make_envs(source, agent, settings)) as envs,
        threads.torch_threads(threads.suitable_threads(agent.actor)),
    ):
        trainer = Trainer(agent, envs, settings)
        trainer.collector.reset()
        trainer.step()  # the first compiles and allocates
        started = time.perf_counter()
        trainer.step()
        return time.perf_counter() - started
