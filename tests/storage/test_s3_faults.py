"""Whichever request fails, and however, a transfer is whole or an error, and nothing good is deleted."""

import gc
import io
import math
import os
import random
import signal
import threading
from unittest.mock import Mock

import pytest

from novadist.collectives import Collectives
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.preparation import workspace
from novadist.preparation.prepare import PrepareOptions, prepare
from novadist.runtime.launch import launch
from novadist.storage import s3
from novadist.storage.s3 import S3Path, StoreError
from tests.runtime.runs import PAPER, assert_identical, job_of, stop_after, trained
from tests.training.helpers import prepared, rows_of
from tests.training.test_cache import GAINED_WINDOWS, encoded_for, frames_of

FAILURES = ["503", "403", "reset", "200 with an error"]
OLD, NEW = b"old" * 1000, b"new" * 1000
WRITES = [(request, failure) for request in ("create", "part", "complete") for failure in [*FAILURES, "timeout"]]
WRITES += [("create", "short body"), ("complete", "short body"), ("complete", "ignored"), ("complete", "lost answer")]
WRITES += [("head", "503"), ("get", "reset")]
FILE = S3Path("test/folder/file")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").write_bytes(NEW)
    return tmp_path / "source"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("NOVADIST_S3_PATIENCE_SECONDS", "0")


@pytest.mark.parametrize(("request_", "failure"), WRITES)
def test_an_upload_that_keeps_failing_raises_and_leaves_a_whole_object(faulty, source, impatient, request_, failure):
    faulty.store("folder/file", OLD)
    # A small file may go in one PUT, or in parts.
    faulty.fail(request_ + "|put" * (request_ == "part"), failure, math.inf)
    with pytest.raises(StoreError, match="s3://test/folder/file"):
        FILE.upload(source)
    gc.collect()
    assert {content for _, content in faulty.stored} <= {OLD, NEW}


@pytest.mark.parametrize(("request_", "failure"), [fault for fault in WRITES if fault[1] != "403"])
def test_an_upload_that_fails_once_is_repeated(faulty, source, request_, failure):
    faulty.store("folder/file", OLD)
    fault = faulty.fail(request_ + "|put" * (request_ == "part"), failure)
    FILE.upload(source)
    assert (fault.hits, faulty.objects["folder/file"]) == (1, NEW)
    assert {content for _, content in faulty.stored} <= {OLD, NEW}


def test_a_refused_upload_is_not_repeated(faulty, source):
    fault = faulty.fail("put|create", "403", math.inf)
    with pytest.raises(StoreError, match="ACCESS_DENIED"):
        FILE.upload(source)
    assert fault.hits == 1


@pytest.mark.parametrize("failure", ["503", "reset", "200 with an error"])
def test_a_large_file_survives_a_failed_part_each_way(faulty, source, tmp_path, failure):
    source.write_bytes(content := random.Random(0).randbytes(21 * 2**20))
    faults = [faulty.fail("part", failure, skip=1)]
    FILE.upload(source)
    assert [stored == content for _, stored in faulty.stored] == [True]
    faults.append(faulty.fail("get", failure, skip=1))
    FILE.download(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == content
    assert [fault.hits for fault in faults] == [1, 1]


def test_a_local_file_that_cannot_be_read_to_its_end_replaces_nothing(faulty):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError(5, "Input/output error")
            return super().read(size)

    faulty.store("folder/file", OLD)
    with pytest.raises(OSError, match="Input/output"):
        FILE._write(Failing(bytes(17 * 2**20)))
    gc.collect()
    assert faulty.stored == [("folder/file", OLD)]


def test_ctrl_c_in_an_upload_stores_no_part_of_it(faulty, source):
    faulty.store("folder/file", OLD)
    faulty.fail("put|create", "none", delay=0.5)
    threading.Timer(0.25, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        FILE.upload(source)
        threading.Event().wait(5)
    gc.collect()
    assert {content for _, content in faulty.stored} <= {OLD, NEW}


READS = {
    "download": lambda folder: FILE.download(folder / "copy") or (folder / "copy").read_bytes(),
    "read_bytes": lambda _: FILE.read_bytes(),
    "read_range": lambda _: FILE.read_range(0, 5000),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize(
    ("request_", "failure"), [("get", f) for f in [*FAILURES, "short body"]] + [("head", f) for f in FAILURES[:3]]
)
def test_a_download_is_whole_or_an_error(faulty, tmp_path, monkeypatch, read, request_, failure):
    faulty.store("folder/file", NEW)
    (tmp_path / "copy").write_bytes(OLD)
    fault = faulty.fail(request_, failure, math.inf)
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setenv("NOVADIST_S3_PATIENCE_SECONDS", "0")
        READS[read](tmp_path)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("copy", OLD)]
    fault.times = fault.hits + (failure != "403")
    assert READS[read](tmp_path) == NEW


@pytest.mark.parametrize("content", [b"", b"\xa5", b"\x5a", b"a\x00", b"\xa5\x5a" * 40_000], ids=len)
def test_any_bytes_come_back_as_they_went(faulty, content):
    FILE.write_bytes(content)
    assert faulty.objects["folder/file"] == FILE.read_bytes() == content
    assert FILE.read_range(1, 3) == content[1:4]


@pytest.mark.parametrize("failure", [*FAILURES, "short body"])
def test_a_failed_listing_is_not_an_empty_folder(faulty, impatient, failure):
    faulty.store("folder/file", NEW)
    faulty.fail("list", failure, math.inf)
    for ask in (S3Path.iterdir, S3Path.exists, S3Path.remove):
        with pytest.raises(StoreError):
            ask(S3Path("test/folder"))


@pytest.mark.parametrize("key", ["folder", "folder/file"])
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_deletion_raises_or_is_repeated(faulty, monkeypatch, key, failure):
    faulty.store("folder/file", NEW)
    fault = faulty.fail("delete.*", failure, math.inf)
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setenv("NOVADIST_S3_PATIENCE_SECONDS", "0")
        (S3Path("test") / key).remove()
    fault.times = fault.hits + (failure != "403")
    (S3Path("test") / key).remove()
    assert "folder/file" not in faulty.objects


@pytest.mark.parametrize(
    "text",
    [
        "for key 'a' in bucket 'b': AWS Error NETWORK_CONNECTION during UploadPart operation: curlCode: 56, Failure "
        "when receiving data from the peer; Details: OpenSSL SSL_read: SSL_ERROR_SYSCALL, errno 0",
        "for key 'SIGNATURES/a' in bucket 'b': AWS Error SLOW_DOWN during UploadPart operation",
    ],
)
def test_a_dropped_tls_connection_is_no_refusal(faulty, text):
    errors = [OSError(text)]

    def action(store):
        if errors:
            raise errors.pop()
        return "done"

    assert FILE._request(action) == "done"


def test_patience_counts_from_the_first_failure(faulty, source, monkeypatch):
    monkeypatch.setenv("NOVADIST_S3_PATIENCE_SECONDS", "0.3")
    faulty.fail("put|part", "reset", delay=0.6)
    FILE.upload(source)
    assert faulty.objects["folder/file"] == NEW


def test_patience_is_renewed_only_by_getting_further(monkeypatch):
    patience, now = s3._Patience(), 0
    monkeypatch.setattr(s3.time, "monotonic", lambda: now)
    answers = []
    for now, sent in ((0, 10), (500, 20), (600, 20), (700, 20)):  # noqa: B007
        patience.sent(sent)
        answers.append(patience.has_run_out())
    assert answers == [False, False, False, True]


def staged(tmp_path):
    return sorted(path.name for path in (tmp_path / "local-cache").glob("uploads/*/shards/*"))


@pytest.mark.parametrize("key", ["000001.tar", "index.parquet", "dataset.json"])
def test_a_staged_dataset_outlasts_a_failed_upload(faulty, corpora, tmp_path, key):
    manifest, out = corpora / "raw/speech/manifest.csv", S3Path("test/speech")
    faulty.fail("put|part", "403", key=key)
    with pytest.raises(StoreError, match=key):
        prepare(manifest, out, PrepareOptions(workers=1))
    assert staged(tmp_path) == ["000000.tar", "000001.tar"]
    with pytest.raises(NovadistError, match="did not finish"):
        Dataset(out)
    assert prepare(manifest, out).notes == ["Uploaded what an earlier attempt had prepared."]
    local = {f"speech/{p.relative_to(corpora / 'speech')}": p for p in (corpora / "speech").rglob("*") if p.is_file()}
    assert {key: faulty.objects[key] for key in local} == {key: path.read_bytes() for key, path in local.items()}
    assert not list((tmp_path / "local-cache/uploads").iterdir())


def test_a_staged_dataset_goes_once_nothing_can_continue_it(faulty, corpora, tmp_path, monkeypatch):
    manifest = corpora / "raw/speech/manifest.csv"
    for name in ("one", "other"):
        faulty.fail("put|part", "403", key="000001.tar")
        with pytest.raises(StoreError):
            prepare(manifest, S3Path("test") / name, PrepareOptions(workers=1))
    prepare(manifest, S3Path("test/one"), PrepareOptions(workers=1, seed=1))
    assert len(staged(tmp_path)) == 2, "only the other's shards"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workspace, "_remove_staged", Mock(side_effect=KeyboardInterrupt))
        prepare(manifest, S3Path("test/other"))
    assert staged(tmp_path)
    with pytest.raises(NovadistError, match="never overwritten"):
        prepare(manifest, S3Path("test/other"))
    assert not staged(tmp_path)


def test_the_last_checkpoint_outlasts_a_failed_upload_and_a_failed_download(faulty, small_run, tmp_path, monkeypatch):
    job = job_of(PAPER, small_run(S3Path("test/run"), "run.keep_checkpoints=1"))
    stop_after(monkeypatch, 2, job)
    good = {key: content for key, content in faulty.objects.items() if "step-000000002/" in key}
    for request, failure, key in (("put|part", "403", "0010/weights"), ("get", "403", "0002/weights")):
        faulty.fail(request, failure, key=key)
        with pytest.raises(StoreError):
            launch(job)
        assert good.items() <= faulty.objects.items()
    faulty.fail("get", "200 with an error", key="0002/weights")
    faulty.fail("put|part", "503", key="0010/weights")
    faulty.fail("put|part", "reset", key="model/weights")
    launch(job)
    assert [entry.name for entry in (job.folder / "checkpoints").iterdir()] == ["step-000000010"]
    assert_identical(job.folder, trained(PAPER, small_run(tmp_path / "local")))


def test_damaged_features_on_the_store_are_computed_again_and_replaced(faulty, small_run, tmp_path, monkeypatch):
    job = job_of(PAPER, small_run(tmp_path / "run", "data.cache_dir=s3://test/cache"))
    expected, sound = frames_of(job)[0], dict(faulty.objects)
    key = next(key for key in sound if key.endswith(".frames"))
    faulty.store(key, bytes(len(sound[key])))
    faulty.stored.clear()
    monkeypatch.setenv("NOVADIST_CACHE", str(tmp_path / "another machine"))
    assert frames_of(job)[0].equal(expected)
    assert faulty.stored == [(key, sound[key])]


def test_another_machine_encodes_only_the_clips_that_the_store_lacks(faulty, small_run, corpora, tmp_path, monkeypatch):
    keys = small_run(tmp_path / "run", "data.cache_dir=s3://test/cache")
    frames_of(job_of(PAPER, [*keys, f"data.source={prepared(tmp_path / 'smaller', rows_of(corpora, 'bursts')[5:])}"]))
    monkeypatch.setenv("NOVADIST_CACHE", str(tmp_path / "another machine"))
    frames, encoded = encoded_for(Collectives(), [job_of(PAPER, keys)])
    assert encoded == GAINED_WINDOWS
    assert frames.allclose(frames_of(job_of(PAPER, [*keys, "data.cache_limit_gb=0"]))[0], atol=1e-5)


def test_a_store_that_takes_no_features_is_named_and_ends_no_run(faulty, small_run, tmp_path):
    faulty.fail("put|create", "403", math.inf)
    _, encoded, said = frames_of(job_of(PAPER, small_run(tmp_path / "run", "data.cache_dir=s3://test/cache")))
    assert encoded == 0
    assert "stay on this machine" in said[0]
    assert "ACCESS_DENIED" in said[0]
