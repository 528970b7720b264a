"""The ranks divide the work outside the steps, and a stop in it loses nothing."""

import io
import shutil
import threading
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from novadist.adaptation import label_propagation
from novadist.adaptation.methods import voting
from novadist.collectives import Collectives
from novadist.data import shards
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.evaluation.evaluation_pass import even_batches
from novadist.progress import Progress, progress_bars
from novadist.runtime.launch import launch
from novadist.training import checkpoints, evaluator, inputs, phases, scoring
from novadist.training.inputs import Batch, Inputs, clip_noise
from novadist.training.run_folder import claim
from novadist.training.stopping import Stopped, StopRequest, stoppable
from novadist.training.trainer import train
from tests.ranks import on_ranks
from tests.runtime.runs import PAPER, assert_identical, assert_same_losses, before_step, job_of, stop_after, trained

DEFAULT = ("default", "train.batch_size=4", "train.max_steps=6")


def with_small_groups(patch):
    """The 25 target clips make five groups, and every piece of work is reported and can be stopped."""
    patch.setattr(label_propagation, "GROUP", 5)
    patch.setattr(voting, "least_clips", lambda has_source: 2)
    for name in ("ROUND_SECONDS", "SINGLE_ROUND_SECONDS"):
        patch.setattr(phases, name, 0)
    patch.setattr(inputs, "HEAD_BATCH_CLIPS", 8)
    patch.setattr(phases, "QUIET_SECONDS", 1e-9)


def counted(patch, counts, owner, name, amount=lambda *arguments: 1):
    function = getattr(owner, name)
    patch.setattr(owner, name, lambda *given: counts.update({name: amount(*given)}) or function(*given))


def run(ranks, jobs, stop_at=None):
    """This rank's counts of work and the progress it saw. The request to stop reaches the last rank alone."""
    counts, seen, request = Counter(), [], threading.Event()

    def listener(progress):
        seen.append(progress)
        if stop_at and progress.stage == stop_at and progress.done and ranks.rank == ranks.size - 1:
            request.set()

    with pytest.MonkeyPatch.context() as patch, stoppable(request):
        with_small_groups(patch)
        counted(patch, counts, voting, "solve")
        counted(patch, counts, Inputs, "_encode", lambda _, waveforms: len(waveforms))
        counted(patch, counts, checkpoints, "on_disk")
        try:
            train(jobs[ranks.rank], ranks, listener=listener)
        except Stopped:
            counts["stopped"] = 1
    return counts, seen, ["index" in vars(dataset) for dataset in jobs[ranks.rank].datasets]


def on(size, jobs, stop_at=None):
    with claim(jobs[0]):
        return on_ranks(size, run, jobs, stop_at) if size > 1 else [run(Collectives(), jobs, stop_at)]


@pytest.fixture(scope="module")
def alone(small_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    job = job_of(DEFAULT, small_run(folder / "run", f"data.cache_dir={folder / 'cache'}"))
    ((counts, _, _),) = on(1, [job])
    assert (counts["solve"], counts["_encode"]) == (5, 75)
    return job.folder, counts


def test_two_nodes_with_caches_of_their_own_encode_each_clip_and_solve_each_group_once(small_run, alone, tmp_path):
    caches = [tmp_path / name for name in ("first", "second", "second")]
    jobs = [job_of(DEFAULT, small_run(tmp_path / "run", f"data.cache_dir={cache}")) for cache in caches]
    counts, _, has_index = zip(*on(3, jobs), strict=True)
    assert sum(each["_encode"] for each in counts) == 75 > max(each["_encode"] for each in counts)
    assert sum(each["solve"] for each in counts) == alone[1]["solve"]
    assert max(each["solve"] for each in counts) == 2
    assert not any(has_index[1] + has_index[2])
    first, second = ({file.name: file.read_bytes() for file in cache.rglob("*.frames")} for cache in caches[:2])
    assert first == second
    assert_same_losses(tmp_path / "run", alone[0])
    for stage in ("unadapted", "trained"):
        found, expected = (load_file(folder / f"{stage}.safetensors") for folder in (tmp_path / "run", alone[0]))
        torch.testing.assert_close(found["logits"], expected["logits"], atol=1e-3, rtol=1e-3)

    # A new node, with an empty cache, resumes from the checkpoint that only the leading rank reads.
    shutil.rmtree(caches[1])
    (tmp_path / "run" / "summary.json").unlink()
    counts = [each[0] for each in on(3, jobs)]
    assert [each["_encode"] for each in counts] == [0, 0, 0]
    assert [each["on_disk"] for each in counts] == [len(checkpoints.PARTS) + 1, 0, 0]  # and the weights to export


@pytest.mark.parametrize("stage", ["features", "measuring", "scoring", "adapting"])
def test_a_stop_in_any_phase_continues_to_the_same_run(small_run, alone, tmp_path, stage):
    job = job_of(DEFAULT, small_run(tmp_path / "run", f"data.cache_dir={tmp_path / 'cache'}"))
    ((first, seen, _),), ((second, _, _),) = on(1, [job], stage), on(1, [job])
    assert (first["stopped"], seen[-1].stage) == (1, stage)
    assert 0 < seen[-1].done <= seen[-1].total
    assert first["solve"] + second["solve"] == alone[1]["solve"]
    assert first["_encode"] + second["_encode"] < 75 + 32
    assert_identical(job.folder, alone[0])
    assert not (job.folder / "unfinished").exists()


def test_adapting_stops_on_all_ranks_and_continues_on_fewer(small_run, alone, tmp_path):
    job = job_of(DEFAULT, small_run(tmp_path))
    first = [counts for counts, _, _ in on(2, [job, job], "adapting")]
    ((second, seen, _),) = on(1, [job])
    assert [counts["stopped"] for counts in first] == [1, 1]
    assert 0 < second["solve"] == alone[1]["solve"] - sum(counts["solve"] for counts in first) < alone[1]["solve"]
    assert [progress.done for progress in seen if progress.stage == "adapting"][-1] == 25
    assert_same_losses(tmp_path, alone[0])


def label_groups(ranks, job):
    """How many clips this rank encodes to adapt to two groups, and the labels that it ends with."""
    counts, found, initialise = Counter(), [], voting.Adaptation.initialise

    def noted(method, passes):
        counts.clear()
        initialise(method, passes)
        found.extend([counts["_encode"], method.labels.clone()])

    with pytest.MonkeyPatch.context() as patch:
        with_small_groups(patch)
        patch.setattr(label_propagation, "GROUP", 13)
        patch.setattr(voting.Adaptation, "initialise", noted)
        counted(patch, counts, Inputs, "_encode", lambda _, waveforms: len(waveforms))
        train(job, ranks)
    return found


def test_with_no_cache_ranks_that_have_no_group_help_to_encode(small_run, tmp_path):
    keys = ["data.cache_limit_gb=0", "train.max_steps=1", "train.precision=fp32"]
    one, three = (job_of(DEFAULT, small_run(tmp_path / name, *keys)) for name in ("one", "three"))
    with claim(one), claim(three):
        (clips, expected), found = label_groups(Collectives(), one), on_ranks(3, label_groups, three)
    assert clips == 25
    assert [count for count, _ in found] == [8 + 1, 8 + 1, 8 + 1]  # a rank with no last batch runs a clip all the same
    assert expected.std(0).max() > 0.05
    for _, labels in found:
        torch.testing.assert_close(labels, expected, atol=1e-3, rtol=0)


def run_as_large(ranks, jobs, stop_at):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluator, "LARGE_PASS", 0)
        patch.setattr(scoring, "label_free_score", lambda *given, **named: 0.0)  # its passes would take the stop
        patch.setattr(evaluator, "HEAD_BATCH_FRAMES", 12)
        return run(ranks, jobs, stop_at)[0]


def test_batches_of_equal_duration_stop_continue_and_score_as_others_do(small_run, alone, tmp_path):
    job = job_of(DEFAULT, small_run(tmp_path))
    with claim(job):
        on_ranks(2, run_as_large, [job, job], "scoring")
        assert 0 < len(load_file(tmp_path / "unfinished" / "unadapted.safetensors")["rows"]) < 75
        on_ranks(2, run_as_large, [job, job], None)
    for stage in ("unadapted", "trained"):
        found, expected = (load_file(folder / f"{stage}.safetensors") for folder in (tmp_path, alone[0]))
        for name in ("logits", "pooled"):
            torch.testing.assert_close(found[name], expected[name], atol=1e-3, rtol=1e-3)


@given(
    frames=st.lists(st.integers(1, 200), min_size=1, max_size=300).map(np.array),
    batches=st.integers(1, 40),
    ranks=st.integers(1, 9),
    done=st.integers(0, 5),
)
def test_even_batches_give_each_rank_its_share_and_the_same_again_after_a_stop(frames, batches, ranks, done):
    def divided(left):
        return [[part.tolist() for part in even_batches(frames, left, batches, rank, ranks)] for rank in range(ranks)]

    whole = divided(everything := np.arange(len(frames)))
    parts = sorted(part for own in whole for part in own if part)
    assert [position for part in parts for position in part] == everything.tolist()
    assert max(frames[part].sum() for part in parts) <= frames.sum() / max(batches, ranks) + frames.max()
    again = divided(np.delete(everything, [position for part in whole[-1][:done] for position in part]))
    assert sorted(part for own in [*again, whole[-1][:done]] for part in own if part) == parts
    assert len(set(map(len, whole))) == len(set(map(len, again))) == 1


def test_the_last_scoring_continues_where_it_stopped(small_run, tmp_path, monkeypatch):
    with_small_groups(monkeypatch)
    settings = ["train.batch_size=4", "train.max_steps=2"]
    expected, job = (
        trained(PAPER, small_run(tmp_path / "whole", *settings)),
        job_of(PAPER, small_run(tmp_path / "run", *settings)),
    )
    request, seen = threading.Event(), []

    def listener(progress):
        if progress[:3] == ("scoring", 16, 75):
            request.set()

    with claim(job), stoppable(request), pytest.raises(Stopped, match="while scoring"):
        train(job, Collectives(), listener=listener)
    with claim(job):
        train(job, Collectives(), listener=seen.append)
    assert next(progress.done for progress in seen if progress.total == 75) == 32
    assert (job.folder / "trained.safetensors").read_bytes() == (expected / "trained.safetensors").read_bytes()


def test_a_stop_while_prototypes_are_refreshed_keeps_the_epoch(small_run, tmp_path, monkeypatch):
    with_small_groups(monkeypatch)
    job, request = job_of(PAPER, small_run(tmp_path / "run")), threading.Event()
    listener = lambda progress: progress[:2] == ("training", job.steps_per_epoch) and request.set()  # noqa: E731
    with claim(job), stoppable(request), pytest.raises(Stopped, match=f"after step {job.steps_per_epoch} of"):
        train(job, Collectives(), listener=listener)
    launch(job)
    assert_identical(job.folder, trained(PAPER, small_run(tmp_path / "whole")))


def test_training_goes_on_while_a_checkpoint_is_written_and_does_not_change_it(small_run, tmp_path, monkeypatch):
    settings = ["run.epoch_checkpoint_seconds=0", "run.keep_checkpoints=9"]
    stop_after(monkeypatch, 5, job_of(PAPER, small_run(tmp_path / "stopped", *settings)))
    job, went_on, save = job_of(PAPER, small_run(tmp_path / "run", *settings)), threading.Event(), checkpoints.save_file

    def save_late(tensors, path):
        assert went_on.wait(60)
        save(tensors, path)

    monkeypatch.setattr(checkpoints, "save_file", save_late)
    with claim(job):
        train(job, Collectives(), listener=lambda p: p[:2] == ("training", 8) and went_on.set())
    found, expected = (tmp_path / name / "checkpoints/step-000000005/checkpoint.json" for name in ("run", "stopped"))
    assert found.read_bytes() == expected.read_bytes()


def test_a_write_that_fails_in_the_background_ends_the_run(small_run, tmp_path, monkeypatch):
    def fail(tensors, path):
        raise OSError("the disk has gone")

    before_step(monkeypatch, 5, partial(monkeypatch.setattr, checkpoints, "save_file", fail))
    with pytest.raises(NovadistError, match=r"Could not write a checkpoint.*the disk has gone"):
        launch(job_of(PAPER, small_run(tmp_path, "run.epoch_checkpoint_seconds=0")), StopRequest())
    assert not (tmp_path / "summary.json").exists()


def test_a_rank_draws_little_noise_and_all_clips_get_their_own(monkeypatch):
    def noise(positions):
        return clip_noise(Batch(7, None, positions, [], 1024, 1024, 0), 512, seed=3)

    whole, counts = noise(np.arange(2048)), Counter()
    assert (whole.mean(), whole.std()) == pytest.approx((0, 1), abs=0.01)
    assert (torch.corrcoef(whole) - torch.eye(2048)).abs().max() < 6 / 512**0.5
    randn = torch.randn
    monkeypatch.setattr(
        torch, "randn", lambda rows, *more, **named: counts.update(rows=rows) or randn(rows, *more, **named)
    )
    assert noise(np.array([5, 300, 2047])).equal(whole[[5, 300, 2047]])
    assert counts["rows"] == 256


def test_a_pass_reads_each_shard_in_order_and_in_few_requests(corpora, tmp_path, monkeypatch):
    dataset, requests, read = Dataset(shutil.copytree(corpora / "bursts", tmp_path / "bursts")), [], shards._read_range
    expected = [dataset.read(row) for row in range(len(dataset))]
    monkeypatch.setattr(shards, "_read_range", lambda *given: requests.append(given) or read(*given))
    for found, clip in zip(dataset.stream(range(len(dataset))), expected, strict=True):
        np.testing.assert_array_equal(found, clip)
    assert requests == sorted(requests)
    assert len(requests) <= len(set(dataset.column("shard"))) + 1 < len(dataset) / 4

    clip = dataset.index.to_pylist()[2]
    for position in (clip["offset"] + 99, clip["offset"] - 500):  # in the audio, and in its header
        content = bytearray((corpora / "bursts" / clip["shard"]).read_bytes())
        content[position] ^= 1
        (dataset.path / clip["shard"]).write_bytes(content)
        with pytest.raises(NovadistError, match=f"the clip at byte {clip['offset']:,} does not match"):
            list(dataset.stream(range(len(dataset))))


def test_a_second_pass_gets_a_bar_of_its_own():
    with progress_bars(shown := io.StringIO()) as listener:
        for done, total in (20, 50), (50, 50), (50, 50), (8, 75), (75, 75):
            listener(Progress("scoring", done, total))
    last = [line.rpartition("\r")[2] for line in shown.getvalue().rstrip().split("\n")]
    assert [line.split()[-2] for line in last] == ["50/50", "75/75"]
