"""Remote environments as a batch: over our protocol, or over upstream's, with one stream for each."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from torchbeast_ext.envs.batch import EnvBatch, Observations, Request, Step, Task
from torchbeast_ext.envs.frames import FrameReader, space_like
from torchbeast_ext.envs.keys import with_keys
from torchbeast_ext.envs.workers import SharedOutBatch
from torchbeast_ext.errors import EnvironmentFailure
from torchbeast_ext.remote import codec, protocol
from torchbeast_ext.remote.addresses import Address
from torchbeast_ext.remote.direct import DirectStreams
from torchbeast_ext.remote.protocol import messages
from torchbeast_ext.remote.streams import GrpcStreams, Streams


class RemoteBatch(SharedOutBatch):
    """Each server steps a share. The results are those of the same batch in one process."""

    def __init__(self, addresses: Sequence[Address], patience: float, task: Task, request: Request, num_envs: int):
        super().__init__(num_envs, len(addresses))
        self._layouts = [codec.Layout(task, request.extras, len(share)) for share in self.shares]
        self._openings = [codec.encode_request(request, len(share)) for share in self.shares]
        for address in addresses:
            address.direct.check_owner()
        is_local = all(address.direct.path and address.direct.path.is_socket() for address in addresses)
        self._streams = (DirectStreams if is_local else GrpcStreams)(addresses[: len(self.shares)], patience)

    def call(self, method: str, arguments: list[Any]) -> list[Any]:
        if method == "reset":
            pairs = zip(self._openings, arguments, strict=True)
            commands = [messages.Command(open=opening, seed=seed) for opening, seed in pairs]
            return self._streams.exchange(commands, [layout.decode_reset for layout in self._layouts])
        commands = [messages.Command(actions=some.astype("<i8", copy=False).tobytes()) for some in arguments]
        return self._streams.exchange(commands, [layout.decode_step for layout in self._layouts])

    def close(self) -> None:
        self._streams.close()


class SavingBatch(RemoteBatch):
    """On one server of the compiled engine, whose episodes go into checkpoints."""

    _started = False

    def reset(self, seed: int) -> Observations:
        self._started = True
        return super().reset(seed)

    def state_dict(self) -> dict[str, Any] | None:
        """None once the server is lost."""
        if not self._started:
            self.reset(0)
        decode = partial(codec.decode_state, num_envs=self.num_envs)
        with suppress(EnvironmentFailure):
            return self._streams.exchange([messages.Command(save=True)], [decode])[0]
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        data, size = codec.encode_state(state), protocol.MAX_COMMAND_BYTES // 2
        for start in range(0, len(data), size):
            self._streams.exchange([messages.Command(restore=data[start : start + size])], [bytes])


class UpstreamStep(NamedTuple):
    observation: Any
    reward: float
    done: bool


def decode_upstream_step(data: bytes) -> UpstreamStep:
    step = codec.parse(messages.Step, data)
    return UpstreamStep(codec.decode_nest(step.observation), step.reward, step.done)


class NestReader:
    """Makes frames of observations that are like the first."""

    def __init__(self, sample: Any, allow_codes: bool) -> None:
        self._form, self._read = _form(sample), FrameReader(_space(sample), sample, allow_codes)
        self.kind, self.shape = self._read.kind, self._read(sample).shape

    def __call__(self, data: bytes) -> UpstreamStep:
        step = decode_upstream_step(data)
        if _form(step.observation) != self._form:
            raise codec.Malformed("an observation differs from the first in its shapes or dtypes")
        try:
            return step._replace(observation=self._read(step.observation))
        except ValueError as error:
            raise codec.Malformed(str(error)) from error


class UpstreamBatch(EnvBatch):
    """Upstream's messages have no seeds, and no last observation: at an episode's end the successor is not `real`."""

    def __init__(self, addresses: Sequence[Address], patience: float, read: NestReader, request: Request, count: int):
        self.num_envs, self._addresses, self._patience = count, list(islice(cycle(addresses), count)), patience
        self._read, self._extras = read, request.extras
        self._streams: Streams | None = None

    def reset(self, seed: int) -> Observations:
        self.close()
        self._streams = GrpcStreams(self._addresses, self._patience, protocol.SINGLE)
        return self._exchange([])[0]

    def step(self, actions: np.ndarray) -> Step:
        before, nests = self._frames, (codec.encode_array(np.array(action, "<i8")) for action in actions)
        observation, reward, done = self._exchange([messages.Action(nest_action=nest) for nest in nests])
        frames = observation["frame"].copy()
        frames[done] = before[done]
        successor = with_keys({"frame": frames, "real": ~done}, self._extras)
        return Step(observation, reward, done, np.zeros_like(done), successor)

    def close(self) -> None:
        if self._streams is not None:
            self._streams.close()

    def _exchange(self, actions: list[Any]) -> tuple[Observations, np.ndarray, np.ndarray]:
        assert self._streams is not None
        self._frames, reward, done = map(
            np.array, zip(*self._streams.exchange(actions, [self._read] * self.num_envs), strict=True)
        )
        return with_keys({"frame": self._frames}, self._extras), reward, done


def _form(nest: Any) -> Any:
    if isinstance(nest, np.ndarray):
        return nest.dtype, nest.shape
    return {name: _form(part) for name, part in nest.items()} if isinstance(nest, dict) else list(map(_form, nest))


def _space(nest: Any) -> gym.Space:
    if isinstance(nest, dict):
        return gym.spaces.Dict({name: _space(part) for name, part in nest.items()})
    return space_like(nest) if isinstance(nest, np.ndarray) else gym.spaces.Tuple(map(_space, nest))
