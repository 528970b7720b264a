"""A real S3 server, SeaweedFS, on loopback."""

import json
import subprocess
from contextlib import suppress

import pytest
from pyarrow import fs

from novadist.storage.s3 import S3Path
from tests.cluster.network import require_sandbox
from tests.runtime.runs import wait_until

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


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    require_sandbox("weed")
    made = Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        patch.setenv("AWS_ENDPOINT_URL", ENDPOINT)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", CREDENTIALS["accessKey"])
        patch.setenv("AWS_SECRET_ACCESS_KEY", CREDENTIALS["secretKey"])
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
