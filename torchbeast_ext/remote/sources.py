"""Finds out what the servers have, and stands in for `EnvFactory`."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import grpc

from torchbeast_ext.envs.batch import EnvBatch, EnvSource, Request, Task
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.errors import EnvironmentFailure, UsageError
from torchbeast_ext.notices import log
from torchbeast_ext.remote import codec, protocol
from torchbeast_ext.remote.addresses import Address, Tls, numbered
from torchbeast_ext.remote.batches import NestReader, RemoteBatch, SavingBatch, UpstreamBatch, decode_upstream_step
from torchbeast_ext.remote.protocol import messages
from torchbeast_ext.remote.streams import GrpcStreams, printable
from torchbeast_ext.settings import ENV_SETTINGS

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
        self.engine, self.ignores_mission = description.engine, description.ignores_mission
        self.episodic_life, self.can_save = description.episodic_life, description.can_save
        self.code = printable(description.code)
        self.settings = {name: getattr(description, name) for name in ENV_SETTINGS}
        self.settings |= {"wrapper": list(description.wrapper), "view_size": description.view_size or None}

    def batch(self, num_envs: int, request: Request, num_workers: int = 0) -> EnvBatch:
        """A second server would only slow the compiled engine down."""
        addresses = self.addresses[:1] if self.engine == "compiled" else self.addresses
        kind = SavingBatch if self.can_save and len(addresses) == 1 else RemoteBatch
        try:
            return kind(addresses, self.patience, self.task, request, num_envs)
        except codec.Malformed as error:
            raise UsageError(str(error)) from None


class UpstreamSource(EnvSource):
    """Servers that do not say what they have. `--env` does, or else `--num_actions` and a first look."""

    engine = "gymnasium"

    def __init__(self, addresses: Sequence[Address], patience: float, given: Mapping[str, Any]) -> None:
        self.addresses, self.patience = addresses, patience
        self.settings: dict[str, Any] = {"env": given.get("env", UNKNOWN_ENV)}
        with closing(GrpcStreams(addresses[:1], patience, protocol.SINGLE)) as probe:
            sample = probe.exchange([], [decode_upstream_step])[0].observation
        known = EnvFactory(**{n: given[n] for n in ENV_SETTINGS if n in given}).task if "env" in given else None
        self._read = read = NestReader(sample, allow_codes=bool(known and known.is_minigrid))
        self.task = known or Task(read.shape, given.get("num_actions", UPSTREAM_ACTIONS), read.kind)
        if (self.task.observation_shape, self.task.kind.replace("view", "cells")) != (read.shape, read.kind):
            raise UsageError(f"--env is {self.task}, and the servers send {read.kind} frames of shape {read.shape}")
        if not 1 <= self.task.num_actions <= codec.MAX_ACTIONS:
            raise UsageError(f"--num_actions must be from 1 to {codec.MAX_ACTIONS:,}")
        log.info(
            "The servers speak upstream's protocol: --seed does not fix the levels, and a time-out ends the return."
        )

    def check(self, request: Request) -> None:
        lacking = [name.replace("_key", "") for name in sorted(request.extras) if name != "frame_key"]
        hint = (
            " --count_key observation counts frames instead."
            if {"grid_key", "position_key"} & {*request.extras}
            else ""
        )
        lacking += ["fixed levels"] * bool(request.levels) + ["episodes that outlast a win"] * request.ignore_wins
        if lacking:
            raise UsageError(f"upstream's servers cannot give what this run needs: {', '.join(lacking)}.{hint}")

    def batch(self, num_envs: int, request: Request, num_workers: int = 0) -> EnvBatch:
        return UpstreamBatch(self.addresses, self.patience, self._read, request, num_envs)
