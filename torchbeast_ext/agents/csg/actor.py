"""How CSG acts: the generator picks a sub-goal whenever the last one has ended, and the navigator picks each action."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchbeast_ext.agents.base import Actor, Tensors, choose, core_state, named_core_state
from torchbeast_ext.agents.csg.settings import CsgSettings
from torchbeast_ext.agents.scout.futility import RULED_OUT, FutilityMask
from torchbeast_ext.envs.task import Task
from torchbeast_ext.models.construction import inputs_read_by, make_policy
from torchbeast_ext.system import replicas
from torchbeast_ext.worlds.minigrid import marks
from torchbeast_ext.worlds.minigrid.notes import blank_notes, take_notes
from torchbeast_ext.worlds.minigrid.sentences import sentences
from torchbeast_ext.worlds.minigrid.subgoals import ANY, COLOUR, FAR, OBJECT, SubgoalSpace

NONE = -1  # no sub-goal, or no age
PRACTICE_ODDS = 0.5
FAR_PRACTICE = 1.0  # added to the logit
GENERATOR_CORE = "generator_core"


class SubgoalGenerator(nn.Module):
    """SG(s, g₀): a policy over the sub-goals. Its logits start from the prior, and leave out those that are barred."""

    seen: Tensor

    def __init__(self, network: nn.Module, space: SubgoalSpace, settings: CsgSettings) -> None:
        super().__init__()
        self.network, self.space, self.masks = network, space, settings.subgoal_mask
        self.prior = space.log_prior() * settings.detailed_subgoals
        self.meaningful = space.meaningful()
        self.register_buffer("seen", space.nothing_seen())

    def note(self, frames: Tensor) -> None:
        """Remember which things the task has."""
        cells, seen = frames.numpy().reshape(-1, 3), self.seen.cpu()
        seen.numpy()[cells[:, 0], cells[:, 1]] = True
        seen[:, ANY] = seen.any(1)
        self.seen.copy_(replicas.total(seen.int()) > 0)

    def possible(self) -> np.ndarray:
        """The numbers of the sub-goals that the mask may allow."""
        table = self.space.table
        possible = self.meaningful & self.seen.cpu().numpy()[table[:, OBJECT], table[:, COLOUR]]
        possible[self.space.main] = True
        return possible.nonzero()[0]

    def offsets(self, views: np.ndarray) -> Tensor:
        """What is added to the logits. [N, V, V, 3] -> [N, sub-goals]."""
        if not self.masks:
            return torch.from_numpy(self.prior).expand(len(views), -1)
        possible, offsets = self.possible(), np.full((len(views), len(self.space)), RULED_OUT, np.float32)
        barred = self.space.holding(possible, views) | self.space.unfounded(possible, views)
        offsets[:, possible] = np.where(barred, RULED_OUT, self.prior[possible])
        return torch.from_numpy(offsets)

    def practice_logits(self, views: np.ndarray) -> Tensor:
        """Of random sub-goals. Far cells have more weight than in the prior, as there are so many to learn."""
        return self.offsets(views) + FAR_PRACTICE * torch.from_numpy(self.space.zone == FAR)

    def initial_state(self, batch_size: int) -> tuple[Tensor, ...]:
        return self.network.initial_state(batch_size)  # type: ignore[operator]

    def forward(self, inputs: Tensors, core_state: tuple[Tensor, ...] = ()) -> tuple[Tensors, tuple[Tensor, ...]]:
        """It gives a value at every step. Its logits count only where `inputs["decides"]`."""
        outputs, core_state = self.network(inputs, core_state)
        if not (self.masks or self.prior.any()):
            return outputs, core_state
        rows = inputs["decides"].flatten().nonzero().squeeze(1)
        logits = outputs["policy_logits"]
        offsets = self.offsets(inputs["frame"].flatten(0, 1).index_select(0, rows).cpu().numpy()).to(logits.device)
        return outputs | {"policy_logits": logits.flatten(0, 1).index_add(0, rows, offsets).view_as(logits)}, core_state


class CsgActor(Actor):
    """To impose the next sub-goal of an environment, write its number into `state["imposed"]`."""

    def __init__(self, task: Task, settings: CsgSettings) -> None:
        super().__init__()
        self.settings = settings
        self.space = SubgoalSpace(task.observation_shape[0], settings.detailed_subgoals)
        self.table = torch.from_numpy(self.space.table)
        offered: dict[str, Any] = {"with_subgoal": True, "marks_shape": marks.MARKS_SHAPE if settings.notes else None}
        navigator = make_policy(task, settings, **offered)
        self.policy = FutilityMask(navigator, task.num_actions) if settings.notes else navigator
        generator = make_policy(task, settings, settings.subgoal_policy, num_actions=len(self.space), **offered)
        self.generator = SubgoalGenerator(generator, self.space, settings)

    def sentences(self) -> list[str]:
        return sentences(self.space, has_goal_tile=bool(self.generator.seen[self.table[self.space.main, OBJECT], ANY]))

    def initial_state(self, batch_size: int) -> Tensors:
        practising = torch.arange(batch_size) < self.settings.practice_share * batch_size * self.training - 0.5
        return {
            **named_core_state(self.policy.initial_state(batch_size)),  # type: ignore[operator]
            **named_core_state(self.generator.initial_state(batch_size), GENERATOR_CORE),
            **(blank_notes(batch_size) if self.settings.notes else {}),
            "subgoal": torch.full((1, batch_size), self.space.main),
            "age": torch.zeros(1, batch_size, dtype=torch.int64),  # steps taken towards the sub-goal
            "imposed": torch.full((1, batch_size), NONE),
            "random_share": PRACTICE_ODDS * practising[None],  # of the sub-goals, drawn from the prior instead
        }

    def recurrent_state(self, state: Tensors) -> Tensors:
        return named_core_state(core_state(state)) | named_core_state(core_state(state, GENERATOR_CORE), GENERATOR_CORE)

    def observe(self, inputs: Tensors, state: Tensors, rng: torch.Generator | None) -> Tensors:
        """Adds `decides`, whether a sub-goal is due. Otherwise `pursued` and `age` tell of the one under way."""
        made = take_notes(inputs, state) if self.settings.notes else {}
        practice = state["random_share"] > 0
        if isinstance(self.policy, FutilityMask):
            made["ruled_out"] = made["futile"] = self.policy.draw(inputs["frame"], rng)
            if self.training:  # or a navigator that has never opened a door may never try
                urged = self.policy.urge(inputs["frame"], rng) & practice[..., None]
                made["ruled_out"] = torch.where(urged.any(-1, keepdim=True), ~urged, made["futile"])
                made["futile"] = made["futile"] & ~urged
        reached = self.space.reached(state["subgoal"], inputs["last_action"], inputs["frame"], won=inputs["done"])
        decides = inputs["done"] | reached | (state["age"] >= self.settings.goal_steps_max)
        return made | {
            "decides": decides,
            "pursued": state["subgoal"].masked_fill(decides, self.space.main),
            "age": state["age"].masked_fill(decides, NONE),
            "practice": practice,
        }

    def act(self, inputs: Tensors, state: Tensors, rng: torch.Generator | None) -> Tensors:
        proposed, core = self.run(self.generator, self.generator_inputs(inputs), core_state(state, GENERATOR_CORE))
        state.update(named_core_state(core, GENERATOR_CORE))
        subgoal, subgoal_log_prob = self._pick(inputs, proposed["policy_logits"], state, rng)
        state.update(subgoal=subgoal, age=inputs["age"].clamp(min=0) + 1)

        outputs, core = self.run(self.policy, self.navigator_inputs(inputs, subgoal), core_state(state))
        state.update(named_core_state(core))
        return {
            "action": choose(outputs["policy_logits"], rng),
            "policy_logits": outputs["policy_logits"],
            "navigator_baseline": outputs["baseline"],
            "subgoal": subgoal,
            "subgoal_log_prob": subgoal_log_prob,
            "baseline": proposed["baseline"],
        }

    def _pick(
        self, inputs: Tensors, logits: Tensor, state: Tensors, rng: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """The sub-goals [1, B] to pursue now, and the generator's log probability of those that are new."""
        subgoal, log_prob = inputs["pursued"].clone(), torch.zeros(inputs["decides"].shape)
        rows = inputs["decides"].numpy()[0].nonzero()[0]
        if len(rows):
            log_policy = logits[0, rows].log_softmax(-1)
            source, share = log_policy, state["random_share"].numpy()[0, rows]
            if share.any():
                at_random = torch.rand(len(rows), generator=rng) < torch.from_numpy(share)
                views = inputs["frame"].numpy()[0, rows]
                source = torch.where(at_random[:, None], self.generator.practice_logits(views), source)
            imposed = state["imposed"].numpy()[0]
            chosen = np.where(imposed[rows] == NONE, choose(source, rng).numpy(), imposed[rows])
            subgoal.numpy()[0, rows], imposed[rows] = chosen, NONE
            log_prob.numpy()[0, rows] = log_policy.numpy()[np.arange(len(rows)), chosen]
        return subgoal, log_prob

    def generator_inputs(self, inputs: Tensors) -> Tensors:
        conditioned = self._conditioned(
            self.generator.network, inputs, inputs["pursued"], inputs["age"], inputs["practice"]
        )
        return conditioned | {"frame": inputs["frame"], "decides": inputs["decides"]}

    def navigator_inputs(self, inputs: Tensors, subgoal: Tensor) -> Tensors:
        """`subgoal` [T, B] may be any: the navigator is told nothing else of the generator."""
        zeros = torch.zeros_like(subgoal)
        return self._conditioned(self.policy, inputs, subgoal, zeros, zeros.bool())

    def _conditioned(
        self, network: nn.Module, inputs: Tensors, subgoal: Tensor, age: Tensor, practice: Tensor
    ) -> Tensors:
        inputs = inputs | {"subgoal": self.table[subgoal]}
        if self.settings.notes:
            inputs["marks"] = marks.with_subgoal(inputs, age, practice)
        return inputs_read_by(network, inputs)
