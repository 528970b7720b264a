"""One node of a cluster that lasts for one job: `python -m novadist.runtime.node`.

It reads a `Head` as one line from stdin, which keeps the token out of command lines and shared disks. It runs Ray
until stdin closes, so it ends with whoever started it, however they end.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from typing import NamedTuple

from novadist.runtime.environment import (
    OBJECT_STORE_BYTES,
    deaf_to_sigterm,
    kill_trees,
    loopback_only,
    private_home,
    ray_folder,
)

# Slurm kills a cancelled job after 30 s, unless the site has changed KillWait. The token must be deleted by then.
GRACE_SECONDS = 25


class Head(NamedTuple):
    """How to reach the head node."""

    name: str
    address: str
    port: int
    dashboard_port: int
    token: str

    def to_json_line(self) -> str:
        return json.dumps(self._asdict()) + "\n"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("", 0))
        return [each.getsockname()[1] for each in sockets]


def address_towards(peer: str) -> str:
    """This machine's address on the route to `peer`. Its own name may resolve to loopback. Nothing is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((peer, 9))
        return str(probe.getsockname()[0])


def _start_ray(head: Head, is_head: bool, home: dict[str, str]) -> subprocess.Popen[bytes]:
    address = head.address if is_head else address_towards(head.address)
    # Ray's fixed ports would clash with those of another job on this node. 0 lets the system choose.
    client_port, *metric_ports = free_ports(3)
    flags = {
        "node-ip-address": address,
        "temp-dir": f"{os.environ['RAY_TMPDIR']}/ray",  # Ray opens this folder to all users, so the token lies above it
        # Left to itself, Ray takes the whole machine for its own.
        "num-cpus": os.environ["SLURM_CPUS_ON_NODE"],
        "num-gpus": os.environ.get("SLURM_GPUS_ON_NODE", 0),
        "object-store-memory": OBJECT_STORE_BYTES,
        "min-worker-port": 0,
        "max-worker-port": 0,
        "dashboard-agent-listen-port": 0,
    }
    if is_head:
        flags |= {"port": head.port, "ray-client-server-port": client_port}
        flags |= {"dashboard-host": "127.0.0.1", "dashboard-port": head.dashboard_port}
    else:
        flags["address"] = f"{head.address}:{head.port}"
    metrics = dict(zip(("AUTOSCALER_METRIC_PORT", "DASHBOARD_METRIC_PORT"), map(str, metric_ports), strict=True))
    own = {"RAY_ADDRESS": f"{head.address}:{head.port}"}  # or Ray's helpers search the node, and find other jobs' too
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *["--head", "--no-monitor"] * is_head]
    own |= loopback_only() if address == "127.0.0.1" else {}
    with deaf_to_sigterm():
        return subprocess.Popen(
            command + [f"--{name}={value}" for name, value in flags.items()],
            env=os.environ | home | own | metrics,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,  # its advice is to run `ray stop`, which would end other jobs' Rays too
        )


def head_listens(head: Head) -> bool:
    with suppress(OSError), socket.create_connection((head.address, head.port), timeout=2):
        return True
    return False


def main() -> int:
    head, ended = Head(**json.loads(sys.stdin.readline())), threading.Event()
    is_head = os.environ["SLURMD_NODENAME"] == head.name

    def await_end_of_input() -> None:
        while os.read(sys.stdin.fileno(), 1024):
            pass
        ended.set()

    threading.Thread(target=await_end_of_input, daemon=True).start()
    signal.signal(signal.SIGINT, lambda *_: ended.set())
    # `scancel` signals the command too, which needs Ray for its last checkpoint.
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(GRACE_SECONDS))
    signal.signal(signal.SIGALRM, lambda *_: ended.set())
    while not (is_head or head_listens(head)):
        if ended.wait(0.5):
            return 0
    with ray_folder(head.token) as folder:
        ray = _start_ray(head, is_head, private_home(folder))
        try:
            while ray.poll() is None:
                if ended.wait(0.2):
                    return 0
            print(f"error: Ray ended on {os.environ['SLURMD_NODENAME']} with status {ray.returncode}.", file=sys.stderr)
            return 1
        finally:
            kill_trees([ray.pid])
            ray.wait()


if __name__ == "__main__":
    sys.exit(main())
