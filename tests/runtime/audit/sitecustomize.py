"""On PYTHONPATH, this makes every Python process note the hosts that it names, and refuse all but this machine."""

import os
import socket
import sys

_LOCAL = {None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::", socket.gethostname()}


def _audit(event, details):
    if event in ("socket.connect", "socket.sendto") and isinstance(details[1], tuple):
        host = details[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = details[0]
    else:
        return
    if host not in _LOCAL:
        _note(f"outside {event} {host}")
        raise PermissionError(f"the test refuses {host}")


def _note(line):
    with open(os.environ["AUDIT_LOG"], "a") as file:  # noqa: PTH123
        file.write(f"{line}\n")


_note(f"watching {' '.join(sys.orig_argv[1:3])}")
sys.addaudithook(_audit)
