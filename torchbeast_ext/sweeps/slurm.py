"""Calls functions as Slurm jobs, which save and are requeued when their time is up."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from torchbeast_ext.errors import TrainingError, UsageError, extra_module
from torchbeast_ext.sweeps.pool import SECONDS_BETWEEN_TICKS, Outcome, attempt

DEFAULTS: dict[str, Any] = {"time": 60, "cpus_per_task": 2, "job_name": "torchbeast_ext"}
SECONDS_TO_SAVE = 60
SECONDS_BETWEEN_POLLS = 5
POLLS_BETWEEN_TICKS = SECONDS_BETWEEN_TICKS // SECONDS_BETWEEN_POLLS
POLLS_FOR_RESULT = 60 // SECONDS_BETWEEN_POLLS  # NFS may hide a new file for a minute
MAX_REQUEUES = 1000
MAX_ARRAY = 1000  # Slurm's default MaxArraySize is 1001


def call_each(
    calls: Sequence[Callable[[], Any]],
    jobs: int | None,
    tick: Callable[[], None],
    options: Mapping[str, Any],
    folder: Path,
) -> Iterator[Outcome]:
    """As `pool.call_each`. `options` are sbatch's, with `time` in minutes. Leaving early cancels the jobs."""
    submitit = extra_module("submitit", "slurm")
    options = DEFAULTS | {name.replace("-", "_"): value for name, value in options.items()}
    if not str(options["time"]).isdigit() or int(options["time"]) < 3:
        raise UsageError(f"Slurm's time must be a number of minutes, from 3 up, not {options['time']!r}")
    own = {name: options.pop(name) for name in DEFAULTS}
    clusters = os.environ.get("SBATCH_CLUSTERS") or options.get("clusters") or options.get("cluster")
    where = [f"--clusters={clusters}", f"--name={own['job_name']}"] if clusters else []  # each numbers its own jobs
    # Slurm reads % and \ in a path as patterns, and submitit has no escape for its own, such as %a.
    folder = Path(*takewhile(lambda part: not re.search(r"[%\\\n]", part), folder.absolute().parts[:-1]), folder.name)
    waiting: dict[int, Any] = {}
    try:
        try:
            executor = submitit.SlurmExecutor(folder, max_num_timeout=MAX_REQUEUES)
            executor.update_parameters(
                **own | {"time": int(own["time"])},
                array_parallelism=jobs or MAX_ARRAY,
                signal_delay_s=SECONDS_TO_SAVE,
                srun_args=[f"--cpus-per-task={own['cpus_per_task']}"],  # Slurm 22.05 to 23.02 does not pass it on
                additional_parameters=options | {"requeue": True},
            )
            for first in range(0, len(calls), MAX_ARRAY):
                submitted = executor.submit_array([_Requeued(call) for call in calls[first : first + MAX_ARRAY]])
                waiting.update(enumerate(submitted, first))
        except RuntimeError as error:
            raise UsageError(f"cannot submit to Slurm: {str(error).splitlines()[0]}") from error
        yield from _outcomes(waiting, tick, where)
    finally:
        if waiting:
            _run("scancel", *where, *(job.job_id for job in waiting.values()))


def _outcomes(waiting: dict[int, Any], tick: Callable[[], None], where: list[str]) -> Iterator[Outcome]:
    """It asks squeue, since submitit's sacct needs an accounting database."""
    polls, last_listed = 0, dict.fromkeys(waiting, 0)
    while waiting:
        time.sleep(SECONDS_BETWEEN_POLLS)
        queue = _run("squeue", *where, "--me", "--all", "--array", "--noheader", "--format=%i")
        listed = set(queue.stdout.split())
        for index, job in list(waiting.items()):
            if queue.returncode or job.job_id in listed:
                last_listed[index] = polls
            elif job.paths.result_pickle.exists() or polls - last_listed[index] > POLLS_FOR_RESULT:
                del waiting[index]
                try:
                    yield index, job.result() if job.paths.result_pickle.exists() else _lost(job)
                except RuntimeError:
                    yield index, _lost(job)
        if (polls := polls + 1) % POLLS_BETWEEN_TICKS == 0:
            tick()


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    """Without the user's default filters, such as SQUEUE_PARTITION, which would hide our jobs."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, env=variables)


def _lost(job: Any) -> TrainingError:
    return TrainingError(f"the job {job.job_id} ended without a result. See {job.paths.stderr}")


class _Requeued:
    """Slurm warns with SIGUSR2, at which submitit would requeue the job at once. This lets the run save first."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call = call

    def __call__(self) -> Any:
        requeue, warnings = signal.getsignal(signal.SIGUSR2), []

        def save(number: int, _frame: object) -> None:
            warnings.append(number)
            signal.raise_signal(signal.SIGTERM)

        signal.signal(signal.SIGUSR2, save)
        try:
            return attempt(self.call)
        except SystemExit:
            if warnings and callable(requeue):
                requeue(signal.SIGUSR2, None)
            raise

    def checkpoint(self) -> Any:
        return extra_module("submitit", "slurm").helpers.DelayedSubmission(self)
