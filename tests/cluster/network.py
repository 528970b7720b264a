"""A second node: a network namespace joined to this one by a virtual cable, with mounts of its own."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.runtime.runs import wait_until

ADDRESSES = {"n1": "10.77.0.1", "n2": "10.77.0.2"}


def require_sandbox(*programs):
    """These tests start servers and change the network, so they run only where nothing else can be reached."""
    links = {name for name, link in psutil.net_if_stats().items() if link.isup}
    if os.geteuid() or links - {"lo", "cable1"}:
        pytest.skip("needs root and a network namespace of its own; .ci/full gives it both")
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.fail(f"{', '.join(missing)} not found; .ci/full installs what these tests need")


def run(*words, **settings):
    return subprocess.run([str(word) for word in words], check=True, capture_output=True, text=True, **settings).stdout


class Network:
    def __init__(self, holder):
        self._enter = ["nsenter", f"--target={holder.pid}", "--net", "--mount", f"--wd={Path.cwd()}"]

    def on(self, node):
        """What to put before a command to run it on this node."""
        return self._enter if node == "n2" else []

    def set_cable(self, state):
        run(*self._enter, "ip", "link", "set", "cable2", state)


@contextmanager
def two_nodes():
    with subprocess.Popen(["unshare", "--net", "--mount", "sleep", "infinity"]) as holder:
        try:
            wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", process=holder)
            network = Network(holder)
            run("ip", "link", "add", "cable1", "type", "veth", "peer", "name", "cable2", "netns", holder.pid)
            for node, cable in (("n1", "cable1"), ("n2", "cable2")):
                run(*network.on(node), "ip", "address", "add", f"{ADDRESSES[node]}/24", "dev", cable)
                for link in ("lo", cable):
                    run(*network.on(node), "ip", "link", "set", link, "up")
            yield network
        finally:
            holder.kill()
