"""A cache that is damaged, too small or cannot be written changes a run's speed, and not its result."""

import errno
import os
import re
import shutil
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from novadist.collectives import Collectives
from novadist.data.clips import Clips
from novadist.data.dataset import Dataset
from novadist.encoders.encoder import Encoder
from novadist.progress import ignore
from novadist.runtime.logs import notices_to
from novadist.training import caching
from novadist.training.inputs import Inputs
from tests.ranks import on_ranks
from tests.runtime.runs import PAPER, assert_same_losses, job_of, trained
from tests.training.helpers import prepared, rows_of

CLIPS = 75
GAINED_WINDOWS = 7  # of the first five bursts, two of which are over data.max_seconds


def chunks_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in sorted(folder.rglob("*.frames"))}


def frames_of(job, ranks=Collectives(), meanwhile=None):  # noqa: B008 (frozen)
    """All clips' frames as training gets them, how many windows it encoded for that, and what it said."""
    inputs, clips, said, encoded = Inputs(job, ranks), Clips.join([job.source, job.target, job.snapshot_clips]), [], []
    with notices_to(said.append):
        inputs.fill_cache(clips, ignore)
        if meanwhile:
            meanwhile()
        encode = inputs._encode
        inputs._encode = lambda waveforms: encoded.append(len(waveforms)) or encode(waveforms)
        frames = torch.cat(
            [batch.frames for batch in inputs.stream([job.snapshot_clips[0::2], job.snapshot_clips[1::2]])]
        )
    return frames, sum(encoded), said


@pytest.fixture(scope="module")
def full(small_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    frames, encoded, said = frames_of(job_of(PAPER, small_run(folder / "run", f"data.cache_dir={folder / 'cache'}")))
    assert (encoded, said) == (0, [])
    chunks = chunks_in(folder / "cache")
    return SimpleNamespace(cache=folder / "cache", frames=frames, chunks=chunks, size=sum(map(len, chunks.values())))


@pytest.fixture
def job_with(small_run, tmp_path):
    return lambda *more: job_of(PAPER, small_run(tmp_path / "run", f"data.cache_dir={tmp_path / 'cache'}", *more))


def assert_same(frames, full):
    torch.testing.assert_close(frames, full.frames, atol=1e-5, rtol=1e-5)


DAMAGE = {
    "one bit": lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
    "zeros": lambda content: bytes(len(content)),
    "blocks swapped": lambda content: content[4096:8192] + content[:4096] + content[8192:],
    "another's, sound in itself": lambda content: (
        bytes(len(content) - 4) + zlib.crc32(bytes(len(content) - 4)).to_bytes(4)
    ),
    "from before checksums": lambda content: content[:-4],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_chunk_is_computed_again_and_no_other(full, job_with, tmp_path, damage):
    cache, (name, *others) = shutil.copytree(full.cache, tmp_path / "cache"), full.chunks
    (cache / name).write_bytes(DAMAGE[damage](full.chunks[name]))
    before = [(cache / other).stat().st_ino for other in others]
    frames, encoded, _ = frames_of(job_with())
    assert torch.equal(frames, full.frames)
    assert (encoded, chunks_in(cache)) == (0, full.chunks)
    assert [(cache / other).stat().st_ino for other in others] == before


def test_a_chunk_is_checked_once(full, job_with, tmp_path, monkeypatch):
    shutil.copytree(full.cache, tmp_path / "cache")
    checked, crc32 = [], zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda content, *more: checked.append(len(content)) or crc32(content, *more))
    frames_of(job_with())
    assert sum(checked) == pytest.approx(full.size, abs=200)


def test_a_cache_that_is_emptied_during_a_run_is_filled_again(full, job_with, tmp_path):
    frames, _, _ = frames_of(job_with(), meanwhile=lambda: shutil.rmtree(tmp_path / "cache"))
    assert_same(frames, full)
    assert chunks_in(tmp_path / "cache") == full.chunks


@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.9])
def test_past_its_limit_a_run_caches_what_fits_and_says_so(full, job_with, tmp_path, fraction):
    frames, encoded, (said,) = frames_of(job_with(f"data.cache_limit_gb={fraction * full.size / 1e9:.12f}"))
    assert_same(frames, full)
    stored = chunks_in(tmp_path / "cache")
    room = fraction * full.size - sum(map(len, stored.values()))
    assert 0 <= room < min(len(content) for name, content in full.chunks.items() if name not in stored)
    assert f"holds {CLIPS - encoded} of {CLIPS} clips" in said
    assert "data.cache_limit_gb" in said


def test_a_small_disk_is_not_eaten_up_by_repeated_runs(full, job_with, tmp_path, monkeypatch):
    def usage(_):
        return SimpleNamespace(free=full.size - sum(map(len, chunks_in(tmp_path / "cache").values())))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(caching, "_needed_by_run", lambda job: 1)
    for _ in range(2):
        frames, encoded, (said,) = frames_of(job_with())
        assert_same(frames, full)
        assert 0 < encoded < CLIPS
        assert usage(None).free >= 0.2 * full.size
        assert f"The disk of {tmp_path / 'cache'} has no room" in said


def test_the_room_left_for_a_fine_tuned_run_holds_its_checkpoints_and_model(small_run, tmp_path):
    settings = ["encoder.freeze=false", "run.checkpoint_minutes=0", "train.max_steps=2"]
    folder = trained(("paper",), small_run(tmp_path, *settings))
    last, model = (
        sum(f.stat().st_size for f in (folder / n).iterdir()) for n in ("checkpoints/step-000000002", "model")
    )
    assert 1 < caching._needed_by_run(job_of(("paper",), small_run(tmp_path, *settings))) / (3 * last + model) < 4


def refuse_writes(patch, number, after=0):
    """The cache's disk takes `after` chunks."""
    replace, written = Path.replace, []

    def failing(draft, path):
        if path.suffix == ".frames":
            if len(written) >= after:
                raise OSError(number, os.strerror(number))
            written.append(path)
        return replace(draft, path)

    patch.setattr(Path, "replace", failing)


@pytest.mark.parametrize(
    ("number", "left"), [(errno.ENOSPC, 1), (errno.EDQUOT, 1), (errno.EROFS, 2), (errno.EACCES, 2)]
)
def test_a_disk_that_refuses_meanwhile_ends_no_run(full, job_with, tmp_path, monkeypatch, number, left):
    refuse_writes(monkeypatch, number, after=2)
    monkeypatch.setattr(caching, "_needed_by_run", lambda job: 1)
    frames, encoded, (said,) = frames_of(job_with())
    assert_same(frames, full)
    assert len(chunks_in(tmp_path / "cache")) == left, "a full disk gets room back for the run's own files"
    assert f"holds {CLIPS - encoded} of {CLIPS} clips" in said
    assert f"{tmp_path / 'cache'} cannot be written ({os.strerror(number)})" in said
    assert not list(tmp_path.rglob("*.partial"))


def test_a_damaged_chunk_that_cannot_be_replaced_is_not_used(full, job_with, tmp_path, monkeypatch):
    cache, name = shutil.copytree(full.cache, tmp_path / "cache"), next(iter(full.chunks))
    (cache / name).write_bytes(DAMAGE["zeros"](full.chunks[name]))
    refuse_writes(monkeypatch, errno.EROFS)
    frames, encoded, _ = frames_of(job_with())
    assert_same(frames, full)
    assert 0 < encoded <= 32


def test_a_cache_folder_that_cannot_be_made_ends_no_run(full, job_with, tmp_path):
    (tmp_path / "cache").touch()
    frames, encoded, _ = frames_of(job_with())
    assert_same(frames, full)
    assert encoded == CLIPS


def _on_a_rank(ranks, jobs):
    with pytest.MonkeyPatch.context() as patch:
        if ranks.rank == 1:
            refuse_writes(patch, errno.EROFS)
        return frames_of(jobs[ranks.rank], ranks)


def test_ranks_with_disks_of_their_own_agree_when_one_cannot_write(full, job_with, tmp_path):
    jobs = [job_with(f"data.cache_dir={tmp_path / name}") for name in ("first", "second")]
    results = on_ranks(2, _on_a_rank, jobs)
    for frames, _, _ in results:
        assert_same(frames, full)
    assert 0 < results[0][1] < CLIPS <= results[1][1]
    assert re.search(f"holds {CLIPS - results[0][1]} of {CLIPS} clips.*Another worker", *results[0][2])


@pytest.mark.parametrize("freeze", ["true", "false"])
def test_a_run_on_half_a_cache_is_the_run_on_a_full_one(small_run, tmp_path, capsys, freeze):
    def run(name, *more):
        settings = [f"data.cache_dir={tmp_path / f'{name}-cache'}", f"encoder.freeze={freeze}", *more]
        return trained(("default", "data.max_seconds=0.8"), small_run(tmp_path / name, *settings))

    expected = run("full")
    assert "feature cache" not in capsys.readouterr().err
    size = sum(map(len, chunks_in(tmp_path / "full-cache").values()))
    assert_same_losses(run("half", f"data.cache_limit_gb={0.6 * size / 1e9:.12f}"), expected)
    assert re.search(rf"The feature cache holds [1-9]\d of {CLIPS} clips", capsys.readouterr().err)


def test_clips_that_another_entry_holds_need_neither_encoder_nor_audio(full, job_with, corpora, tmp_path, monkeypatch):
    shutil.copytree(full.cache, tmp_path / "cache")
    job = job_with(f"data.source={prepared(tmp_path / 'reversed', rows_of(corpora, 'bursts')[:4:-1])}")
    monkeypatch.setattr(Inputs, "load_encoder", lambda _: pytest.fail("the encoder was loaded"))
    monkeypatch.setattr(Dataset, "_request", lambda *_: pytest.fail("audio was read"))
    frames_of(job)
    assert len(chunks_in(tmp_path / "cache")) == len(full.chunks) + 2


def encoded_for(ranks, jobs):
    """The frames, and how many windows filling the cache and reading it have encoded."""
    seen, front = [], Encoder.front
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Encoder, "front", lambda self, windows: seen.append(len(windows)) or front(self, windows))
        return frames_of(jobs[ranks.rank], ranks)[0], sum(seen)


@pytest.mark.slow
def test_two_nodes_encode_only_the_clips_that_a_dataset_has_gained(full, job_with, corpora, tmp_path):
    smaller = prepared(tmp_path / "smaller", rows_of(corpora, "bursts")[5:])
    caches = [f"data.cache_dir={tmp_path / name}" for name in ("first", "second")]
    on_ranks(2, encoded_for, [job_with(cache, f"data.source={smaller}") for cache in caches])
    results = on_ranks(2, encoded_for, [job_with(cache) for cache in caches])
    assert sum(encoded for _, encoded in results) == GAINED_WINDOWS
    for frames, _ in results:
        assert_same(frames, full)
