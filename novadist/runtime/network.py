"""The network interface through which a worker's collectives go."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from novadist.errors import NovadistError

GLOO, NCCL = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
ADVICE = (
    f"Check that the nodes reach each other on all ports, and that {NCCL} (or {GLOO}, on CPUs) names the right "
    "interface. NCCL_DEBUG=INFO logs more, and `novadist doctor` tries the network alone."
)


def interface_with(address: str) -> str | None:
    """None if the address is not this machine's own, as behind a NAT."""
    with suppress(socket.gaierror):
        wanted = {found[4][0] for found in socket.getaddrinfo(address, None)}
        for name, owned in psutil.net_if_addrs().items():
            if wanted & {each.address for each in owned}:
                return str(name)
    return None


def _in_nccl_files() -> str | None:
    """A site's choice, which a variable would override."""
    for file in (os.environ.get("NCCL_CONF_FILE") or Path.home() / ".nccl.conf", "/etc/nccl.conf"):
        with suppress(OSError):
            for line in Path(file).read_text(errors="replace").splitlines():
                if line.startswith(f"{NCCL}="):
                    return line.partition("=")[2]
    return None


def choose_interfaces(address: str) -> None:
    """Unless the user or the site has chosen, take the interface by which Ray reaches this node.

    Left alone, gloo takes the host name's address, which may be loopback. NCCL takes the first interface that it
    finds, which may be a bridge that leads nowhere. InfiniBand and NVLink carry NCCL's data whatever is chosen here.
    """
    if name := interface_with(address):
        os.environ.setdefault(GLOO, name)
        os.environ.setdefault(NCCL, _in_nccl_files() or f"={name}")  # without the sign, eth1 would also match eth10


def check_interface(variable: str) -> None:
    """The other workers would wait for one whose interface is missing. NCCL takes prefixes, and ^ to leave out."""
    chosen, names = os.environ.get(variable, "").lstrip("="), sorted(psutil.net_if_addrs())
    prefixes = tuple(each.partition(":")[0] for each in chosen.split(","))
    if not chosen.startswith("^") and not any(name.startswith(prefixes) for name in names):
        raise NovadistError(f"{variable} names {chosen}, but the node's interfaces are {', '.join(names)}.")
