"""Run by `torchrun`: trains each of the given settings, and saves what every learner holds at the end."""

import json
import sys

import torch

import torchbeast_ext
from torchbeast_ext.runtime import distributed
from torchbeast_ext.system import replicas

state_of_all = distributed.state_of_all


def spy(trainer):
    weights = dict(trainer.agent.named_parameters()) | trainer.agent.actor.state_dict()
    seen = trainer.collector.player.inputs["frame"]
    torch.save((weights, seen), f"{settings['savedir']}/{settings['xpid']}-{replicas.rank()}.pt")
    return state_of_all(trainer)


distributed.state_of_all = spy
with distributed.joined():
    for settings in json.loads(sys.argv[1]):
        torchbeast_ext.train(**settings)
