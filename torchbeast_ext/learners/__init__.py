"""Learners turn one policy's trajectories into updates."""

from torchbeast_ext.learners.base import Learner, Trajectories
from torchbeast_ext.learners.ppo import PPO
from torchbeast_ext.learners.vtrace import VTrace

__all__ = ["LEARNERS", "Learner", "Trajectories"]

LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "vtrace": VTrace}
