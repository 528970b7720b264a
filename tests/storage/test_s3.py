"""Datasets, caches, runs and models on a real S3 server."""

import json
import threading
import time

import pytest

from novadist.cli.main import main
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.preparation.prepare import prepare
from novadist.runtime.launch import launch
from novadist.storage import lock
from novadist.storage.s3 import S3Path, StoreError
from novadist.training.inputs import Inputs
from tests.runtime.runs import (
    ON_RAY,
    PAPER,
    arguments,
    assert_identical,
    assert_same_losses,
    before_step,
    command,
    job_of,
    stop_after,
    trained,
    wait_until,
)
from tests.storage.conftest import CREDENTIALS

pytestmark = pytest.mark.slow
STREAMED = "data.cache_limit_gb=0"


@pytest.fixture(scope="module")
def stored(server, corpora):
    """The overrides for the synthetic corpora, as `novadist prepare` puts them on S3."""
    for name in ("bursts", "speech"):
        assert main(["prepare", str(corpora / "raw" / name / "manifest.csv"), f"s3://test/{name}", "--workers=1"]) == 0
    return ["data.source=s3://test/bursts", "data.target=s3://test/speech"]


def files_in(path):
    return [path] if path.is_file() else [file for entry in path.iterdir() for file in files_in(entry)]


def test_a_prepared_dataset_is_the_same_on_s3_and_is_never_overwritten(stored, corpora, capsys):
    local = [path for path in (corpora / "speech").rglob("*") if path.is_file()]
    found = {file.key.removeprefix("test/speech/"): file.read_bytes() for file in files_in(S3Path("test/speech"))}
    assert found == {str(path.relative_to(corpora / "speech")): path.read_bytes() for path in local}
    assert main(["prepare", str(corpora / "raw" / "bursts"), "s3://test/speech"]) == 1
    assert "never overwritten" in capsys.readouterr().err


def test_an_interrupted_upload_is_no_dataset_and_the_same_call_finishes_it(bucket, corpora, tmp_path, monkeypatch):
    upload, manifest = S3Path.upload, corpora / "raw/speech/manifest.csv"

    def interrupted(path, source):
        if path.name == "000001.tar":
            raise KeyboardInterrupt
        upload(path, source)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(S3Path, "upload", interrupted)
        prepare(manifest, bucket)
    with pytest.raises(NovadistError, match="did not finish"):
        Dataset(bucket)
    assert prepare(manifest, bucket).dataset.fingerprint == Dataset(corpora / "speech").fingerprint
    assert not list((tmp_path / "local-cache" / "uploads").iterdir())


def test_a_run_reads_and_resumes_across_restarts_of_the_server(
    server, stored, bucket, small_run, tmp_path, monkeypatch, capsys
):
    def restart():
        server.kill()
        threading.Timer(2, server.start).start()

    expected = trained(PAPER, small_run(tmp_path / "local", STREAMED))
    monkeypatch.setenv("NOVADIST_S3_CACHE_GB", "0")  # so that every clip comes from the server
    job = job_of(PAPER, small_run(bucket, STREAMED, *stored))
    before_step(monkeypatch, 2, restart)  # while clips are read
    stop_after(monkeypatch, 7, job)
    restart()  # before the checkpoint is read
    before_step(monkeypatch, 10, restart)  # while one is written
    launch(job)
    said = capsys.readouterr().err
    assert "No answer about s3://" in said
    assert "Continuing from the checkpoint after step 7" in said
    assert_identical(bucket, expected)


def test_a_torn_upload_of_a_checkpoint_falls_back(stored, bucket, small_run, tmp_path, monkeypatch, capsys):
    job = job_of(PAPER, small_run(bucket, *stored))
    for step in (2, 4):
        stop_after(monkeypatch, step, job)
    (bucket / "checkpoints/step-000000004/checkpoint.json").remove()
    launch(job)
    assert "Continuing from the checkpoint after step 2" in capsys.readouterr().err.partition("passed over")[2]
    assert [entry.name for entry in sorted((bucket / "checkpoints").iterdir())] == ["step-000000002", "step-000000010"]
    assert_identical(bucket, trained(PAPER, small_run(tmp_path / "local")))


def test_clips_are_fetched_once_and_a_rotten_copy_again(stored, bucket, corpora, tmp_path, monkeypatch):
    fetched, read_range = [], S3Path.read_range
    monkeypatch.setattr(S3Path, "read_range", lambda *call: fetched.append(call) or read_range(*call))
    dataset, expected = Dataset("s3://test/speech"), Dataset(corpora / "speech").read(3)
    assert (dataset.read(3) == expected).all()
    assert (dataset.read(3) == expected).all()
    assert len(fetched) == 1
    next((tmp_path / "local-cache" / "downloads").glob("*/*")).write_bytes(b"torn")
    assert (dataset.read(3) == expected).all()
    assert len(fetched) == 2


def test_a_pass_over_a_dataset_takes_few_requests(stored, corpora, monkeypatch):
    fetched, read_range = [], S3Path.read_range
    monkeypatch.setattr(S3Path, "read_range", lambda *call: fetched.append(call) or read_range(*call))
    local, read = Dataset(corpora / "bursts"), Dataset("s3://test/bursts").reader()
    assert all((read(row) == local.read(row)).all() for row in range(50))
    assert fetched == sorted(fetched)
    assert len(fetched) <= len(set(local.column("shard"))) + 1


def test_another_machine_fetches_features_and_computes_none(stored, bucket, small_run, tmp_path, monkeypatch):
    settings = [*stored, f"data.cache_dir={bucket}"]
    first = trained(PAPER, small_run(tmp_path / "first", *settings))
    monkeypatch.setenv("NOVADIST_CACHE", str(tmp_path / "another machine"))
    monkeypatch.setattr(Inputs, "_encode", lambda *_: pytest.fail("features were computed again"))
    assert_identical(trained(PAPER, small_run(tmp_path / "second", *settings)), first)


def test_two_workers_train_on_s3_and_write_no_secret(stored, bucket, small_run, tmp_path):
    with command(arguments(PAPER, small_run(bucket, *stored, *ON_RAY))) as process:
        said = "".join(process.communicate())
    assert process.returncode == 0, said
    assert_same_losses(bucket, trained(PAPER, small_run(tmp_path / "local")))
    assert b"RayTrainWorker" in (bucket / "logs/train.log").read_bytes()
    for content in [said.encode(), *(file.read_bytes() for file in files_in(bucket))]:
        assert not [secret for secret in CREDENTIALS.values() if secret.encode() in content]


def test_a_model_is_used_from_s3(stored, bucket, small_run, tmp_path, capsys):
    trained(PAPER, small_run(bucket, *stored, "train.max_steps=1"))
    capsys.readouterr()
    assert main(["evaluate", f"{bucket}/model", "s3://test/speech", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["clips"] == 25
    assert main(["predict", str(bucket), "s3://test/speech", "--format=jsonl"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 25
    assert trained(PAPER, small_run(tmp_path / "further", f"train.start_from={bucket}", "train.max_steps=1")).exists()


def test_a_lease_refuses_a_second_holder_and_outlives_no_killed_one(bucket, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.6)
    monkeypatch.setattr(lock, "EXPIRY_SECONDS", 4)
    with (
        lock.lock_folder(bucket, "first"),
        pytest.raises(NovadistError, match="second"),
        lock.lock_folder(bucket, "second"),
    ):
        pytest.fail("both hold the folder")
    assert not (bucket / ".leases").iterdir()
    (bucket / ".leases/killed").write_bytes(b"")
    began = time.monotonic()
    with lock.lock_folder(bucket, "third"):
        assert time.monotonic() - began > 3


@pytest.mark.parametrize(
    ("variables", "address", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "s3://test/bursts", "cannot be reached"),
        ({}, "s3://test/nothing", "does not exist"),
        ({}, "s3://no-such-bucket/bursts", "does not exist"),
    ],
)
def test_a_refusal_is_not_retried(stored, small_run, tmp_path, variables, address, message):
    with command(arguments(PAPER, small_run(tmp_path, f"data.source={address}")), **variables) as process:
        said = process.communicate()[1]
    assert process.returncode == 1
    assert message in said
    assert not [word for word in ("No answer", "Traceback", "wrong-secret") if word in said]


def test_a_server_that_stays_away_ends_the_run_and_costs_no_checkpoint(server, stored, bucket, small_run, monkeypatch):
    job = job_of(PAPER, small_run(bucket, *stored))
    stop_after(monkeypatch, 2, job)
    before_step(monkeypatch, 10, server.kill)
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="cannot be reached"):
        patch.setenv("NOVADIST_S3_PATIENCE_SECONDS", "1")
        launch(job)
    server.start()
    # SeaweedFS answers a moment before it has started all its parts, and may list nothing until then.
    assert [entry.name for entry in wait_until((bucket / "checkpoints").iterdir, 30)] == ["step-000000002"]
