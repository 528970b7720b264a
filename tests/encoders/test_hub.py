"""The Hub's real client, against a server on loopback, with caches as an interrupted download leaves them."""

import hashlib
import itertools
import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants, snapshot_download

from novadist.encoders.hub import checkpoint_folder, weights_digest
from novadist.errors import NovadistError

NAME, COMMIT = "owner/model", "c" * 40
DESCRIPTIONS = {"config.json": b"{}", "preprocessor_config.json": b'{"do_normalize": false}'}


def sharded(index, *shards):
    return {index: json.dumps({"weight_map": dict(enumerate(shards))}).encode()} | {s: s.encode() for s in shards}


FP32 = sharded("model.safetensors.index.fp32.json", "model.fp32-00001-of-00001.safetensors")
SHARDS = sharded("model.safetensors.index.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")
BINS = sharded("pytorch_model.bin.index.json", "pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin")
# What a repository holds, and the files that the digests of stored runs were taken from.
REPOSITORIES = {
    "like whisper-large-v3": (
        DESCRIPTIONS | FP32 | {"model.safetensors": b"weights", "pytorch_model.bin": b"the same"},
        ["model.safetensors", "model.safetensors.index.fp32.json"],
    ),
    "sharded": (DESCRIPTIONS | SHARDS | BINS, sorted(SHARDS)),
    "sharded, of pickles": (DESCRIPTIONS | BINS, sorted(BINS)),
    "with no preprocessor": ({"config.json": b"{}", "pytorch_model.bin": b"weights"}, ["pytorch_model.bin"]),
}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        self.server.asked.append(path)
        if self.server.refusal:
            self.send_response(403)
            self.send_header("X-Error-Code", self.server.refusal)
            self.end_headers()
            return
        if "/resolve/" in path:
            body = files[path.rpartition("/")[2]]
        elif "/tree/" in path:
            listed = [{"type": "file", "path": name, "size": len(files[name]), "oid": "0" * 40} for name in files]
            body = json.dumps(listed).encode()
        else:
            body = json.dumps({"id": NAME, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}).encode()
        self.send_response(200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET


def loopback_only(host, *more, look_up=socket.getaddrinfo):
    assert host == "127.0.0.1", "the client must ask only the test's server"
    return look_up(host, *more)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.refusal, address = [], None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", REPOSITORIES)
def test_whatever_an_interruption_left_out_is_fetched_or_refused(hub, monkeypatch, kind):
    hub.files, digested = REPOSITORIES[kind]
    digest = hashlib.sha256("".join(hashlib.sha256(hub.files[name]).hexdigest() for name in digested).encode())
    folder = checkpoint_folder(NAME)
    whole = {path.name for path in folder.iterdir()}
    assert whole == {*digested, *DESCRIPTIONS} & set(hub.files)
    needed = sorted(whole - set(FP32))
    for lost in [*itertools.combinations(needed, 1), *itertools.combinations(needed, 2)]:
        for name in lost:
            (folder / name).resolve().unlink()
            (folder / name).unlink()
        with monkeypatch.context() as patch, pytest.raises(NovadistError, match=r"huggingface\.co"):
            patch.setattr(constants, "HF_HUB_OFFLINE", True)
            checkpoint_folder(NAME)
        assert {path.name for path in checkpoint_folder(NAME).iterdir()} == whole
        assert weights_digest(folder) == digest.hexdigest()
    hub.asked.clear()
    assert (checkpoint_folder(NAME), hub.asked) == (folder, [])


def test_a_cache_that_transformers_filled_gains_its_preprocessor_and_keeps_its_digest(
    hub, tmp_path, monkeypatch, caplog
):
    hub.files, cache = REPOSITORIES["like whisper-large-v3"][0], tmp_path / "hub/models--owner--model"
    (folder := cache / "snapshots" / COMMIT).mkdir(parents=True)
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text(COMMIT)
    for name in ("config.json", "model.safetensors"):
        (folder / name).write_bytes(hub.files[name])
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        digest = weights_digest(checkpoint_folder(NAME))
    assert "has no preprocessor_config.json here" in caplog.text
    assert weights_digest(checkpoint_folder(NAME)) == digest
    assert (folder / "preprocessor_config.json").read_bytes() == DESCRIPTIONS["preprocessor_config.json"]


@pytest.mark.parametrize("lost", ["model-00002-of-00002.safetensors", "preprocessor_config.json"])
def test_a_folder_whose_download_was_cut_short_is_refused(hub, tmp_path, lost):
    hub.files = DESCRIPTIONS | SHARDS
    snapshot_download(NAME, local_dir=tmp_path / "local")
    folder = shutil.copytree(tmp_path / "local", tmp_path / "copied")
    assert checkpoint_folder(str(folder)) == folder
    (folder / lost).unlink()
    with pytest.raises(NovadistError, match=f"is incomplete: .* lacks {lost}"):
        checkpoint_folder(str(folder))


@pytest.mark.parametrize(
    ("name", "refusal", "reason"),
    [(NAME, "GatedRepo", "is gated"), (NAME, "RepoNotFound", "does not exist"), ("an owner/model", None, "Repo id")],
)
def test_a_refused_download_gives_its_reason(hub, name, refusal, reason):
    hub.files, hub.refusal = {}, refusal
    with pytest.raises(NovadistError, match=rf"Could not download the encoder {name} from huggingface.co \(.*{reason}"):
        checkpoint_folder(name)
