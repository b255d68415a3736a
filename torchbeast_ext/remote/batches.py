"""Remote environments as a batch: over our protocol, or over upstream's, with one stream for each."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from torchbeast_ext.envs.batch import EnvBatch, Request, Step, with_rows
from torchbeast_ext.envs.task import NotFinite, Observations, Task, check_finite
from torchbeast_ext.errors import EnvironmentFailure
from torchbeast_ext.remote import codec, protocol
from torchbeast_ext.remote.addresses import Address
from torchbeast_ext.remote.protocol import messages
from torchbeast_ext.remote.streams import GrpcStreams, Streams
from torchbeast_ext.worlds.minigrid.world import are_codes, coded


class RemoteBatch(EnvBatch):
    """Each of `parts` servers or workers steps a share. The results are those of the same batch in one process."""

    def __init__(self, connect: Callable[[int], Streams], parts: int, task: Task, request: Request, num_envs: int):
        self.num_envs, self._shares = num_envs, np.array_split(np.arange(num_envs), min(parts, num_envs))
        self._layouts = [codec.Layout(task, request.extras, len(share)) for share in self._shares]
        self._openings = [codec.encode_request(request, len(share)) for share in self._shares]
        self._streams, self._is_open = connect(len(self._shares)), False

    def reset(self, seed: int) -> Observations:
        pairs, self._is_open = zip(self._openings, self._shares, strict=True), True
        commands = [messages.Command(open=opening, seed=seed + int(share[0])) for opening, share in pairs]
        return _join(self._streams.exchange(commands, [layout.decode_reset for layout in self._layouts]))

    def step(self, actions: np.ndarray) -> Step:
        shares = [actions] if len(self._shares) == 1 else [actions[share] for share in self._shares]
        commands = [messages.Command(actions=some.astype("<i8", copy=False).tobytes()) for some in shares]
        steps = self._streams.exchange(commands, [layout.decode_step for layout in self._layouts])
        return steps[0] if len(steps) == 1 else Step(*map(_join, zip(*steps, strict=True)))

    def state_dict(self) -> dict[str, Any] | None:
        decoders = [
            partial(codec.decode_state, num_envs=len(s), has_episodes=self.saves_episodes) for s in self._shares
        ]
        with suppress(EnvironmentFailure):
            return _join(self._streams.exchange([messages.Command(save=True)] * len(decoders), decoders))
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        states = [state]
        if not self.saves_episodes:
            if not any(texts := state["wrappers"]):
                return
            states = [{"wrappers": [texts[copy % len(texts)] for copy in share]} for share in self._shares]
        if not self._is_open:
            self.reset(0)
        size, encoded = protocol.MAX_COMMAND_BYTES // 2, map(codec.encode_state, states)
        pieces = [[data[start : start + size] for start in range(0, len(data), size)] for data in encoded]
        for row in zip_longest(*pieces, fillvalue=b" "):  # JSON may start with spaces
            self._streams.exchange([messages.Command(restore=piece) for piece in row], [bytes] * len(row))

    def close(self) -> None:
        self._streams.close()


def _join(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], dict):
        return {name: _join([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else [item for part in parts for item in part]


class UpstreamStep(NamedTuple):
    observation: Any
    reward: float
    done: bool


def decode_upstream_step(data: bytes) -> UpstreamStep:
    step = codec.parse(messages.Step, data)
    return UpstreamStep(codec.decode_nest(step.observation), step.reward, step.done)


class UpstreamBatch(EnvBatch):
    """Upstream's messages have no seeds, and no last observation: at an episode's end the successor is not `real`.

    Every observation must be like `sample`, which `task` describes.
    """

    def __init__(
        self, addresses: Sequence[Address], patience: float, task: Task, sample: Any, request: Request, count: int
    ) -> None:
        self.num_envs, self._addresses, self._patience = count, list(islice(cycle(addresses), count)), patience
        self._task, self._form, self._extras = task, _form(sample), request.extras
        self._streams: Streams | None = None

    def reset(self, seed: int) -> Observations:
        self.close()
        self._streams = GrpcStreams(self._addresses, self._patience, protocol.SINGLE)
        return self._exchange([])[0]

    def step(self, actions: np.ndarray) -> Step:
        before, nests = self._seen, (codec.encode_array(np.array(action, "<i8")) for action in actions)
        seen, reward, done = self._exchange([messages.Action(nest_action=nest) for nest in nests])
        successor = with_rows(seen, done, {name: array[done] for name, array in before.items()}) | {"real": ~done}
        success = np.clip(reward, 0, 1) * done if self._task.is_minigrid else np.full(len(done), np.nan)
        return Step(seen, reward, done, np.zeros_like(done), successor, success)

    def close(self) -> None:
        if self._streams is not None:
            self._streams.close()

    def _exchange(self, actions: list[Any]) -> tuple[Observations, np.ndarray, np.ndarray]:
        assert self._streams is not None
        nests, rewards, done = zip(*self._streams.exchange(actions, [self._decode] * self.num_envs), strict=True)
        self._seen = self._task.observations(lambda field: list(map(field.find, nests)), self._extras)
        try:
            check_finite(self._seen | {"reward": np.array(rewards)})
        except NotFinite as error:
            raise EnvironmentFailure(str(error)) from None
        return self._seen, np.array(rewards), np.array(done)

    def _decode(self, data: bytes) -> UpstreamStep:
        step = decode_upstream_step(data)
        if _form(step.observation) != self._form:
            raise codec.Malformed("an observation differs from the first in its shapes or dtypes")
        if coded(self._task, ["frame"]) and not are_codes(self._task.in_frame[0].find(step.observation).astype("u1")):
            raise codec.Malformed("a frame holds a code that is not MiniGrid's")
        return step


def _form(nest: Any) -> Any:
    if isinstance(nest, np.ndarray):
        return nest.dtype, nest.shape
    return {name: _form(part) for name, part in nest.items()} if isinstance(nest, dict) else list(map(_form, nest))
