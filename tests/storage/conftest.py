"""S3 servers on loopback: a real one, SeaweedFS, and one that fails on demand."""

import json
import subprocess
import threading
from contextlib import suppress

import pytest
import tenacity
from pyarrow import fs

from novadist.storage import s3
from novadist.storage.s3 import S3Path
from tests.cluster.network import require_sandbox
from tests.runtime.runs import wait_until
from tests.storage.faulty_s3 import FaultyS3

ENDPOINT = "http://127.0.0.1:8333"
CREDENTIALS = {"accessKey": "made-up-key", "secretKey": "made-up-secret-3f9a"}


class Server:
    def __init__(self, folder):
        self.folder = folder
        user = {"name": "test", "credentials": [CREDENTIALS], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))

    def start(self):
        flags = [f"-dir={self.folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        flags += ["-s3", f"-s3.config={self.folder}/users.json", "-s3.port.iceberg=0"]
        flags += ["-master.volumeSizeLimitMB=64", "-volume.max=50"]
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(["weed", "server", *flags], stdout=log, stderr=log, cwd=self.folder)

    def kill(self):
        self.process.kill()
        self.process.wait()


def _make_bucket():
    with suppress(OSError):
        fs.S3FileSystem(endpoint_override=ENDPOINT, region="us-east-1", allow_bucket_creation=True).create_dir("test")
        return True
    return False


def _aim_at(endpoint, patch):
    for name in ("AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
        patch.delenv(name, raising=False)
    patch.setenv("AWS_ENDPOINT_URL", endpoint)
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    patch.setenv("AWS_ACCESS_KEY_ID", CREDENTIALS["accessKey"])
    patch.setenv("AWS_SECRET_ACCESS_KEY", CREDENTIALS["secretKey"])


@pytest.fixture(scope="package")
def _faulty_server():
    with FaultyS3() as made:
        threading.Thread(target=made.serve_forever, daemon=True).start()
        yield made
        made.shutdown()


@pytest.fixture
def faulty(_faulty_server, tmp_path, monkeypatch):
    """An empty server with no faults yet, an empty local cache, and hardly any wait between attempts."""
    for held in (_faulty_server.objects, _faulty_server.stored, _faulty_server.faults, _faulty_server.uploads):
        held.clear()
    s3._opened.cache_clear()
    _aim_at(f"http://127.0.0.1:{_faulty_server.server_port}", monkeypatch)
    monkeypatch.setenv("NOVADIST_CACHE", str(tmp_path / "local-cache"))
    for wait in (tenacity.wait_exponential, tenacity.wait_random):
        monkeypatch.setattr(wait, "__call__", lambda *_: 0.005)
    return _faulty_server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    require_sandbox("weed")
    made = Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        _aim_at(ENDPOINT, patch)
        made.start()
        try:
            wait_until(_make_bucket, 120, made.process, pause=0.5)
            yield made
        finally:
            made.kill()


@pytest.fixture
def bucket(server, tmp_path, monkeypatch):
    """A new folder on the server, and an empty local cache."""
    monkeypatch.setenv("NOVADIST_CACHE", str(tmp_path / "local-cache"))
    return S3Path("test") / tmp_path.name
