import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def short_temp():
    """A TMPDIR short enough for Ray's sockets."""
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp", ignore_cleanup_errors=True) as name:
        yield Path(name)
