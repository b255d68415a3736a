"""PolyBeast's three launchers: the servers, the learner, and both."""

import os
import sys
import time
from contextlib import ExitStack
from multiprocessing.connection import wait
from typing import Any

from torchbeast_ext.cli import monobeast
from torchbeast_ext.cli.flags import add_settings
from torchbeast_ext.cli.shell import Parser, command, count
from torchbeast_ext.config import plugins
from torchbeast_ext.config.resolve import resolve, resolve_resumed, validated
from torchbeast_ext.config.settings import ENV_SETTINGS, Settings
from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.remote.addresses import Tls, numbered
from torchbeast_ext.system import processes
from torchbeast_ext.system.notices import log

BASENAME, NUM_SERVERS = "unix:/tmp/polybeast", 4
SERVER_DEFAULTS = {"env": "PongNoFrameskip-v4", "episodic_life": True}
LEARNER_DEFAULTS = {"preset": "polybeast", "savedir": "~/palaas/torchbeast"}
CONNECT_TIMEOUT, SERVER_TIMEOUT = 60.0, 20.0
OWN_FLAGS = {
    "pipes_basename",
    "num_servers",
    "num_actions",
    "connect_timeout",
    "server_timeout",
    "write_profiler_trace",
}


def serve() -> None:
    with command():
        parser = _parser("polybeast_env", serves=True, learns=False)
        add_settings(parser, {name: Settings.model_fields[name] for name in (*ENV_SETTINGS, "plugin")}, SERVER_DEFAULTS)
        flags = parser.read(sys.argv[1:])
        from torchbeast_ext.remote import servers

        processes.exit_on_signals()
        addresses = numbered(flags.pop("pipes_basename", BASENAME), flags.pop("num_servers", NUM_SERVERS), _tls(flags))
        options = _env_options(SERVER_DEFAULTS | flags)
        with servers.running(addresses, options, flags.get("plugin", ())) as children:
            ends = dict.fromkeys(map(str, (addresses[0], addresses[-1])))
            log.info("Serving %s at %s", options["env"], " to ".join(ends))
            watched: dict[Any, Any] = {child.sentinel: at for child, at in zip(children, addresses, strict=True)}
            raise TrainingError(f"the server at {watched[wait(watched)[0]]} has ended")


def learn(with_servers: bool = False) -> None:
    with command(), ExitStack() as stack:
        parser = _parser("polybeast" if with_servers else "polybeast_learner", with_servers, learns=True)
        given, defaults, mode = monobeast.read_launcher_flags(parser, LEARNER_DEFAULTS)
        if mode != "train":
            return monobeast.test(given, defaults, mode)
        from torchbeast_ext.remote import sources

        processes.exit_on_signals()
        tls, own = _tls(given), {name: given.pop(name) for name in given.keys() & OWN_FLAGS}
        timeouts = own.get("connect_timeout", CONNECT_TIMEOUT), own.get("server_timeout", SERVER_TIMEOUT)
        if not all(0 < seconds <= 86_400 for seconds in timeouts):
            raise UsageError("a timeout must be above 0 seconds, and a day at most")
        basename = own.get("pipes_basename", BASENAME + f"-{os.getpid()}" * with_servers)  # no two experiments meet
        if with_servers:
            stack.enter_context(_own_servers(basename, own.get("num_servers"), tls, given, defaults))
        elif not given.get("resume"):
            resolve({"env": "", **defaults, **given})  # report a mistake before waiting for the servers
        source = sources.connect(basename.split(","), tls, given | own, *timeouts)
        if own.get("write_profiler_trace"):
            _profile(stack)
        monobeast.train(given | source.settings, defaults, source)


def _own_servers(
    basename: str, count: int | None, tls: Tls | None, given: dict[str, Any], defaults: dict[str, Any]
) -> Any:
    """The compiled engine needs one. Other tasks get a server for each actor."""
    from torchbeast_ext.envs.factory import EnvFactory
    from torchbeast_ext.remote import servers
    from torchbeast_ext.saving.run_folder import saved_settings

    saved = saved_settings(defaults | given) if given.get("resume") else None
    values = (
        dict(resolve_resumed(saved, given))
        if saved
        else resolve({"env": SERVER_DEFAULTS["env"], **defaults, **given}).model_dump()
    )
    plugins.load(values.get("plugin", ()))
    options = _env_options(values)
    if count is None:
        count = given.get("num_actors") or NUM_SERVERS
        if EnvFactory(**options).engine == "compiled":
            count, given["num_actors"] = 1, min(given.get("num_actors", 0), 1)
    return servers.running(numbered(basename, count, tls), options, values.get("plugin", ()))


def _env_options(values: dict[str, Any]) -> dict[str, Any]:
    checked = validated(Settings, {name: values[name] for name in ENV_SETTINGS if name in values})
    return checked.model_dump(include=set(ENV_SETTINGS))


def _parser(name: str, serves: bool, learns: bool) -> Parser:
    parser = monobeast.launcher_parser(name)
    text = f"unix:PATH puts server i at PATH.i, and HOST:PORT at PORT + i. [{BASENAME}{'-PID' * (serves and learns)}]"
    parser.add_argument("--pipes_basename", metavar="ADDRESS", help=text + " Commas join several." * (not serves))
    for flag, text in {
        "cert": "This end's certificate, as PEM. Any host but loopback needs all three files.",
        "key": "Its private key.",
        "ca": "The certificate of the authority that signed the other end's.",
    }.items():
        parser.add_argument(f"--tls_{flag}", metavar="FILE", help=text)
    if serves:
        parser.add_argument("--num_servers", type=count, metavar="N", help=f"Server processes. [{NUM_SERVERS}]")
    if learns:
        parser.add_argument("--num_actions", type=count, metavar="N", help="Upstream's servers do not say. [6]")
        for flag, text in {
            "connect": f"Seconds to wait for the servers at the start. [{CONNECT_TIMEOUT:g}]",
            "server": f"Seconds without an answer after which the run saves and ends. [{SERVER_TIMEOUT:g}]",
        }.items():
            parser.add_argument(f"--{flag}_timeout", type=float, metavar="X", help=text)
        parser.add_argument("--write_profiler_trace", action="store_true", help="Write chrome-TIME.trace.gz here.")
    return parser


def _tls(flags: dict[str, Any]) -> Tls | None:
    files = [flags.pop(f"tls_{name}", None) for name in ("cert", "key", "ca")]
    if any(files) and not all(files):
        raise UsageError("TLS needs all of --tls_cert, --tls_key and --tls_ca")
    return Tls(*files) if all(files) else None


def _profile(stack: ExitStack) -> None:
    from torch.profiler import profile

    name = f"chrome-{time.strftime('%Y%m%d-%H%M%S')}.trace.gz"
    stack.enter_context(profile(on_trace_ready=lambda profiler: profiler.export_chrome_trace(name)))
