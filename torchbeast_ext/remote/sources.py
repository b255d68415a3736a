"""Finds out what the servers have, and stands in for `EnvFactory`."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import grpc
from gymnasium.spaces import Discrete

from torchbeast_ext.config.settings import ENV_SETTINGS
from torchbeast_ext.envs.batch import EnvBatch, EnvSource, Request
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.envs.fields import space_like
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import EnvironmentFailure, UsageError
from torchbeast_ext.remote import codec, direct, protocol
from torchbeast_ext.remote.addresses import Address, Tls, numbered
from torchbeast_ext.remote.batches import RemoteBatch, UpstreamBatch, decode_upstream_step
from torchbeast_ext.remote.protocol import messages
from torchbeast_ext.remote.streams import GrpcStreams, Streams, printable
from torchbeast_ext.system.notices import log

UPSTREAM_SERVERS, UPSTREAM_ACTIONS = 4, 6  # upstream's defaults
UNKNOWN_ENV = "remote"


def connect(
    basenames: Sequence[str], tls: Tls | None, given: Mapping[str, Any], wait: float, patience: float
) -> "RemoteSource | UpstreamSource":
    """Wait up to `wait` seconds for the servers. `given` has the learner's flags, which must agree with them."""
    deadline, addresses, found = time.monotonic() + wait, [], []
    for basename in basenames:
        first = _describe(numbered(basename, 1, tls)[0], deadline)
        count = given.get("num_actors") or (first.num_servers if first else UPSTREAM_SERVERS)
        if first and count > first.num_servers:
            raise UsageError(f"--num_actors is {count}, and {basename} has {first.num_servers} servers")
        addresses += (own := numbered(basename, count, tls))
        found += [first, *(_describe(address, deadline) for address in own[1:])]
    for description in filter(None, found):
        description.ClearField("num_servers")
    if any(description != found[0] for description in found):
        raise UsageError("the servers do not all have the same environment")
    try:
        source = RemoteSource(addresses, patience, found[0]) if found[0] else UpstreamSource(addresses, patience, given)
    except codec.Malformed as error:
        raise EnvironmentFailure(f"the server at {addresses[0]} sent a malformed message: {error}") from error
    for name, value in (source.settings | {"num_actions": source.task.num_actions}).items():
        if given.get(name, value) not in (value, "auto"):
            raise UsageError(f"--{name} is {given[name]!r}, and the servers have {value!r}")
    return source


def _describe(address: Address, deadline: float) -> Any:
    """A server's `Description`, or None if it speaks only upstream's messages."""
    while True:
        address.check_owner()
        with address.connect() as channel:
            try:
                data = channel.unary_unary(f"/{protocol.SERVICE}/{protocol.DESCRIBE}")(b"", timeout=10)
                return codec.parse(messages.Description, data)
            except codec.Malformed as error:
                raise EnvironmentFailure(f"the server at {address} sent a malformed message: {error}") from error
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                    return None
                if time.monotonic() > deadline:
                    cause = printable(error.details()).rpartition("last error: ")[2]
                    raise EnvironmentFailure(f"no server answers at {address} (--connect_timeout): {cause}") from None
        time.sleep(0.1)


class RemoteSource(EnvSource):
    """Our own servers. `settings` are those that describe their environment."""

    def __init__(self, addresses: Sequence[Address], patience: float, description: Any) -> None:
        self.addresses, self.patience, self.task = addresses, patience, codec.decode_task(description)
        self.engine, self.episodic_life = description.engine, description.episodic_life
        self.code = printable(description.code)
        self.settings = {name: getattr(description, name) for name in ENV_SETTINGS}
        self.settings |= {"wrapper": list(description.wrapper), "field": list(description.field)}
        self.settings |= {"view_size": description.view_size or None, "world": description.world or None}

    def batch(self, num_envs: int, request: Request) -> EnvBatch:
        """A second server would only slow the compiled engine down."""
        is_compiled = self.engine == "compiled"
        try:
            made = RemoteBatch(self._connect, 1 if is_compiled else len(self.addresses), self.task, request, num_envs)
        except codec.Malformed as error:
            raise UsageError(str(error)) from None
        made.saves_episodes = is_compiled
        return made

    def _connect(self, count: int) -> Streams:
        addresses = self.addresses[:count]
        for address in addresses:
            address.direct.check_owner()
        if all(address.direct.path and address.direct.path.is_socket() for address in addresses):
            return direct.DirectStreams(list(map(direct.connect, addresses)), addresses, self.patience)
        return GrpcStreams(addresses, self.patience)


class UpstreamSource(EnvSource):
    """Servers that do not say what they have. `--env` does, or else `--num_actions` and a first look."""

    engine, takes_seeds = "gymnasium", False

    def __init__(self, addresses: Sequence[Address], patience: float, given: Mapping[str, Any]) -> None:
        self.addresses, self.patience = addresses, patience
        self.settings: dict[str, Any] = {"env": given.get("env", UNKNOWN_ENV)}
        with closing(GrpcStreams(addresses[:1], patience, protocol.SINGLE)) as probe:
            self._sample = sample = probe.exchange([], [decode_upstream_step])[0].observation
        known = EnvFactory(**{n: given[n] for n in ENV_SETTINGS if n in given}).task if "env" in given else None
        if (
            not 1
            <= (count := known.num_actions if known else given.get("num_actions", UPSTREAM_ACTIONS))
            <= codec.MAX_ACTIONS
        ):
            raise UsageError(f"--num_actions must be from 1 to {codec.MAX_ACTIONS:,}")
        self.task = sent = Task.of(space_like(sample), Discrete(count), [sample], given.get("field", ()), ["direction"])
        if known:
            if (known.observation_shape, known.frame_dtype) != (sent.observation_shape, sent.frame_dtype):
                raise UsageError(
                    f"--env is {known}, and the servers send {sent.kind} frames of shape {sent.observation_shape}"
                )
            self.task = replace(known, in_frame=sent.in_frame, others=sent.others, on_request=sent.on_request)
        log.info(
            "The servers speak upstream's protocol: --seed does not fix the levels, and a time-out ends the return."
        )

    def check(self, request: Request) -> None:
        lacking = [name.replace("_key", "") for name in sorted(request.extras) if not self.task.offers(name)]
        hint = (
            " --count_key observation counts frames instead."
            if {"grid_key", "position_key"} & {*request.extras}
            else ""
        )
        lacking += ["fixed levels"] * bool(request.levels) + ["episodes that outlast a win"] * request.ignore_wins
        if lacking:
            raise UsageError(f"upstream's servers cannot give what this run needs: {', '.join(lacking)}.{hint}")

    def batch(self, num_envs: int, request: Request) -> EnvBatch:
        return UpstreamBatch(self.addresses, self.patience, self.task, self._sample, request, num_envs)
