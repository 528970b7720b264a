"""The start-up that the Slurm templates share: `python -m novadist.runtime.slurm train|tune|doctor [ARGUMENT...]`.

It starts Ray on the job's nodes, runs the command against it, takes Ray down, and exits as the command did.
"""

import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from novadist.environment import environment, number_from
from novadist.errors import NovadistError, explaining_disk_errors
from novadist.runtime.cluster import cluster_nodes, connected
from novadist.runtime.environment import loopback_only, ray_folder
from novadist.runtime.logs import say
from novadist.runtime.node import Head, address_towards, free_ports, head_listens
from novadist.runtime.resources import Node

START_SECONDS = 600
STOPPED = 128 + signal.SIGTERM
CORES_PER_GPU, GB_PER_GPU = 4, 16
# From Slurm 23.11, srun takes these from the job as if they were its own options. It then ignores --whole, and
# refuses to start if they disagree, as they do where a site adds cores to cover the job's memory.
_PER_TASK = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_CPUS_PER_GPU")


def _scontrol(*arguments: str) -> str:
    found = subprocess.run(["scontrol", *arguments], capture_output=True, text=True, check=False)
    if found.returncode:
        raise NovadistError(f"scontrol {' '.join(arguments)} failed: {found.stderr.strip()}")
    return found.stdout


def _choose_head(names: list[str]) -> Head:
    """The head is this node, so that the command runs beside it."""
    here, address = os.environ["SLURMD_NODENAME"], "127.0.0.1"
    if others := [name for name in names if name != here]:
        configured = re.search(r"NodeAddr=(\S+)", _scontrol("show", "node", others[0]))
        address = address_towards(socket.gethostbyname(configured[1] if configured else others[0]))
    port, dashboard_port = free_ports(2)
    return Head(here, address, port, dashboard_port, secrets.token_hex(32))


@contextmanager
def _nodes_running(head: Head, count: int) -> Iterator[subprocess.Popen[str]]:
    # One task on each node, with all that the job holds there. The run itself deals with a node that ends.
    layout = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--whole", "--overlap"]
    options = ["--input=all", "--export=ALL", "--mpi=none", "--kill-on-bad-exit=0", "--wait=0", "--no-kill"]
    command = ["srun", *layout, *options, sys.executable, "-m", "novadist.runtime.node"]
    variables = {name: value for name, value in os.environ.items() if name not in _PER_TASK}
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, env=variables) as srun:
        assert srun.stdin is not None
        try:
            srun.stdin.write(head.to_json_line())
            srun.stdin.flush()
            yield srun
        finally:
            with suppress(BrokenPipeError):
                srun.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                srun.wait(30)
            srun.terminate()  # it would wait for ever for a node that is cut off


def _await_nodes(head: Head, count: int, srun: subprocess.Popen[str]) -> list[Node]:
    deadline = time.monotonic() + START_SECONDS

    def pause() -> None:
        if srun.poll() is not None or time.monotonic() > deadline:
            raise NovadistError(f"Ray did not start on all {count} nodes. Their messages are above.")
        time.sleep(0.5)

    while not head_listens(head):
        pause()
    with environment({"RAY_LOGGER_LEVEL": "ERROR"}), connected(f"{head.address}:{head.port}"):
        while len(nodes := cluster_nodes()) < count:
            pause()
    return nodes


class _Signals:
    """Slurm sends USR1 ahead of the time limit, and TERM to cancel. Either makes the command write a checkpoint."""

    def __init__(self) -> None:
        self.command: subprocess.Popen[bytes] | None = None
        self.out_of_time = False
        signal.signal(signal.SIGUSR1, self._handle)
        signal.signal(signal.SIGTERM, self._handle)

    def _handle(self, number: int, frame: object) -> None:
        self.out_of_time |= number == signal.SIGUSR1
        if self.command:
            self.command.terminate()
        elif self.out_of_time:
            raise NovadistError("The time limit's signal came before training began. Ask sbatch for more --time.")
        else:
            raise SystemExit(STOPPED)


def _warn_if_starved(nodes: list[Node]) -> None:
    gpus, megabytes = max(node.gpus for node in nodes), int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    if any(node.cores < CORES_PER_GPU * node.gpus for node in nodes) or 0 < megabytes < 1024 * GB_PER_GPU * gpus:
        print(
            f"The job has few cores or little memory for {gpus} GPUs on a node. Give sbatch at least "
            f"--cpus-per-task={CORES_PER_GPU * gpus} --mem={GB_PER_GPU * gpus}G.",
            flush=True,
        )


def _requeue() -> None:
    most = number_from("NOVADIST_MAX_REQUEUES", 20)
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= most:
        raise NovadistError(f"Out of time after NOVADIST_MAX_REQUEUES={most:g} requeues. Submit the job again.")
    print("The time limit is near. Requeueing the job, which will continue from its checkpoint.", flush=True)
    _scontrol("requeue", os.environ["SLURM_JOB_ID"])


@explaining_disk_errors()
def run(verb: str, arguments: list[str]) -> int:
    if "SLURMD_NODENAME" not in os.environ:
        raise NovadistError("This runs inside a Slurm job. Submit it with: sbatch cluster/train.sbatch ...")
    signals = _Signals()
    names = _scontrol("show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    head = _choose_head(names)
    settings = {"RAY_ADDRESS": f"{head.address}:{head.port}"} | (loopback_only() if len(names) == 1 else {})
    with _nodes_running(head, len(names)) as srun, ray_folder(head.token) as folder, environment(settings):
        nodes = _await_nodes(head, len(names), srun)
        print(
            f"Ray runs on {', '.join(names)} with {sum(node.cores for node in nodes)} cores and "
            f"{sum(node.gpus for node in nodes)} GPUs. Its dashboard is at 127.0.0.1:{head.dashboard_port} on "
            f"{head.name}, and the token in {folder / 'token'}.",
            flush=True,
        )
        _warn_if_starved(nodes)
        # The command itself chooses among GPUs. CPU nodes were asked for to be used. The user's own value comes later.
        on_cpus = verb == "train" and not any(node.gpus for node in nodes)
        layout = [f"cluster.workers={len(nodes)}"] if on_cpus else []
        signals.command = subprocess.Popen([sys.executable, "-m", "novadist", verb, *layout, *arguments])
        status = signals.command.wait()
    status = 128 - status if status < 0 else status
    if signals.out_of_time and status == STOPPED:
        _requeue()
    return status


def main() -> int:
    try:
        if sys.argv[1:2] not in (["train"], ["tune"], ["doctor"]):
            raise NovadistError("usage: python -m novadist.runtime.slurm train|tune|doctor [ARGUMENT...]")
        return run(sys.argv[1], sys.argv[2:])
    except (NovadistError, OSError) as error:
        say(f"error: {error}", sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
