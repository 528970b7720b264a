"""Addresses and the local cache, which need no server."""

import os

import pytest

from novadist.cli.main import main
from novadist.data.shards import DownloadCache
from novadist.environment import download_limit_bytes
from novadist.errors import NovadistError
from novadist.storage.s3 import S3Path
from novadist.training.config import load_config


def test_an_address_survives_the_config(tmp_path):
    config = load_config(None, ["run.dir=s3://bucket//runs/ü 1/", "data.source=[s3://bucket/a, here]"])
    assert config.run.dir == S3Path("bucket/runs/ü 1")
    assert config.data.source[1].is_absolute()
    (tmp_path / "config.yaml").write_text(config.as_yaml())
    assert load_config(str(tmp_path / "config.yaml")) == config


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("s3://KEY:hunter2@bucket/run", "must not hold credentials"),
        ("s3://KEY:hun/ter2hunter2@bucket/run", "must not hold credentials"),
        ("s3://bucket/run?secret_key=hunter2", "must not hold credentials"),
        ("https://user:hunter2@host/run", "https:// addresses are not supported"),
        ("s3://", "s3://BUCKET/FOLDER"),
        ("s3://bucket/../other", "s3://BUCKET/FOLDER"),
    ],
)
@pytest.mark.parametrize("words", ["train run.dir={}", "train data.source=[{}]", "prepare audio {}", "predict {} x"])
def test_a_bad_address_is_refused_and_its_secret_is_not_repeated(address, message, words, capsys):
    assert main(words.format(address).split()) == 1
    said = capsys.readouterr().err
    assert message in said
    assert "hunter2" not in said


def test_the_local_cache_stays_under_its_limit_and_drops_the_oldest(tmp_path):
    cache = DownloadCache(tmp_path, 16_000)
    for number in range(100):
        cache.put(f"{number:03}", bytes([number]) * 400)
        os.utime(tmp_path / f"{number:03}"[:2] / f"{number:03}", (number, number))
        assert sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 16_000
    assert cache.get("000") is None
    assert [cache.get(f"{number:03}") for number in range(70, 100)] == [bytes([n]) * 400 for n in range(70, 100)]


def test_a_cache_that_is_off_or_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    for cache in (DownloadCache(tmp_path / "off", 0), DownloadCache(tmp_path / "file", 10_000)):
        cache.put("name", b"content")
        assert cache.get("name") is None


@pytest.mark.parametrize("text", ["ten", "-1", "nan", "inf"])
def test_a_bad_limit_is_named(monkeypatch, text):
    monkeypatch.setenv("NOVADIST_S3_CACHE_GB", text)
    with pytest.raises(NovadistError, match=f"NOVADIST_S3_CACHE_GB={text} must be a number"):
        download_limit_bytes()
