"""The engines of GPUs, on a stand-in for CUDA graphs, with plain PyTorch as the oracle."""

import threading
from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from novadist.collectives import Collectives
from novadist.cuda_graph import Replayed
from novadist.errors import NovadistError
from novadist.training.engines import keeps_whole_copies, select_engine
from novadist.training.engines.cuda_graphs import CudaGraphEngine
from novadist.training.engines.data_parallel import DataParallelEngine
from novadist.training.run_folder import read_metrics
from novadist.training.stopping import Stopped, stoppable
from novadist.training.trainer import train
from tests.mock_cuda import Graph, Waits, mock_cuda
from tests.ranks import on_ranks
from tests.training import test_layouts as layouts
from tests.training.test_layouts import job_in, reference  # noqa: F401 (fixtures)

# ruff: noqa: F811 (fixtures)
ALONE = Collectives()
# Of the whole gradient: padding changes the order of sums.
ROUNDING = 1e-6
VARIANTS = [
    ["adapt.class_shares=estimate", "adapt.strictness=0.5", "train.judge_every=3"],  # state inside the graph
    ["adapt.epsilon=0.001", "train.accumulate=2"],  # a plan that only the host can solve
    ["adapt.method=voting", "model.standardise=true", "model.fusion=continuous"],
    ["adapt.method=none"],
]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * float(x.sum()),
        lambda x: x[x > 0],
        lambda x: x * x.tolist()[0],
        lambda x: x + torch.ones(3).to(x.device, non_blocking=True),
        lambda x: x + torch.tensor([1, 2, 3], device=x.device),
        lambda x: torch.linalg.inv(x.diag()),
    ],
)
def test_the_stand_in_refuses_what_cuda_cannot_capture(function):
    replayed = Replayed(lambda x: [function(x)])
    with mock_cuda():
        replayed(torch.ones(3))
        with pytest.raises(AssertionError, match="cannot be captured"):
            replayed(torch.ones(3))


def test_a_replay_follows_tensors_but_not_python_and_runs_once_for_each_call():
    total, factor = torch.zeros(()), [1]
    replayed = Replayed(lambda x, power: [total.add_(x.sum() ** power) * factor[0]])
    with mock_cuda():
        found = [replayed(torch.tensor([value]), 1)[0] for value in (1.0, 2.0)]
        factor[0] = -1
        found += [replayed(torch.tensor([3.0]), 1)[0], replayed(torch.tensor([3.0]), 2)[0]]
    assert torch.stack(found).tolist() == [1, 3, 6, -15]


def replayed_jobs(ranks, jobs):
    make_engine = CudaGraphEngine if ranks.size == 1 else partial(DataParallelEngine, ranks=ranks)
    found = []
    for job in jobs:
        with mock_cuda():
            found.append((layouts.recorded(job, ranks, make_engine), Graph.replays))
    return found


def assert_replayed_alike(job, result, expected):
    gradients, replays = result
    assert replays > 2 * job.steps
    layouts.assert_same_run(job.folder, expected[0])
    layouts.assert_same_gradients(gradients, expected[1], job.folder, ROUNDING)


@pytest.mark.parametrize("name", layouts.RECIPES)
def test_replayed_training_is_plain_training(job_in, reference, tmp_path, name):
    job = job_in(tmp_path, name)
    assert_replayed_alike(job, *replayed_jobs(ALONE, [job]), reference(name))


@pytest.mark.parametrize("settings", VARIANTS)
def test_each_checkpoint_holds_its_own_step_although_the_next_has_begun(job_in, tmp_path, settings):
    plain, job = (job_in(tmp_path / name, "frozen", "run.checkpoint_minutes=0", *settings) for name in ("plain", "job"))
    expected = plain.folder, layouts.recorded(plain)
    gradients, replays = replayed_jobs(ALONE, [job])[0]
    assert replays > job.steps
    layouts.assert_same_run(job.folder, plain.folder)
    layouts.assert_same_gradients(gradients, expected[1], settings, ROUNDING)
    files = [path.relative_to(plain.folder) for path in plain.folder.glob("checkpoints/*/*.safetensors")]
    assert len(files) == 4 * 9
    for file in files:
        assert_close(load_file(job.folder / file), load_file(plain.folder / file), rtol=1e-4, atol=1e-5)


def test_two_workers_replay_and_resume_as_one_trains(job_in, reference, tmp_path):
    cases = [("fine-tuned", 1), ("default", 1), ("jdot", 2)]
    jobs = [job_in(tmp_path / name, name, f"train.accumulate={pieces}") for name, pieces in cases]
    expected = reference("fine-tuned")[0]
    resumed = job_in(layouts.crashed_copy(expected, tmp_path / "resumed", 8), "fine-tuned")
    for *results, (gradients, _) in on_ranks(2, replayed_jobs, [*jobs, resumed]):
        for job, result in zip(jobs, results, strict=True):
            assert_replayed_alike(job, result, reference(job.folder.name))
        layouts.assert_resumed_alike(resumed.folder, gradients, expected)


def waits_of_steps(ranks, job, make_engine):
    """Between the reports of steps 2 and 7, which lie within an epoch."""
    waits, counts = Waits(), {}
    with mock_cuda(), waits:
        train(job, ranks, make_engine, lambda news: counts.update({(news.stage, news.done): len(waits.found)}))
    return waits.found[counts["training", 2] : counts["training", 7]]


@pytest.mark.parametrize("name", ["default", "frozen"])
def test_no_step_waits_for_the_device(job_in, tmp_path, name):
    assert waits_of_steps(ALONE, job_in(tmp_path, name, "train.restart_codes=9"), CudaGraphEngine) == []


def test_a_stop_keeps_the_step_that_it_reports(job_in, reference, tmp_path):
    request = threading.Event()

    def stop_after_three(news):
        if (news.stage, news.done) == ("training", 3):
            request.set()

    with mock_cuda(), stoppable(request), pytest.raises(Stopped, match="after step 4 "):
        train(job_in(tmp_path, "default"), ALONE, CudaGraphEngine, stop_after_three)
    train(job_in(tmp_path, "default"), ALONE)
    layouts.assert_same_run(tmp_path, reference("default")[0])


def test_a_step_that_diverges_reaches_no_file(job_in, tmp_path):
    def spoil_the_fifth(learner, options):
        engine = CudaGraphEngine(learner, options)
        update, steps = engine._update, iter(range(1, 99))
        engine._update = lambda: (next(steps) == 5 and engine.parameters[0].grad.fill_(torch.nan), update())[1]
        return engine

    with mock_cuda(), pytest.raises(NovadistError, match="diverged at step 5: gradient_norm"):
        train(job_in(tmp_path, "default", "run.checkpoint_minutes=0"), ALONE, spoil_the_fifth)
    assert len(read_metrics(tmp_path)) == len(list(tmp_path.glob("checkpoints/step-*"))) == 4
    assert all(
        t.isfinite().all() for file in tmp_path.glob("checkpoints/*/*.safetensors") for t in load_file(file).values()
    )


def test_several_gpus_take_zero_if_it_is_asked_for_or_saves_much(job_in, tmp_path, monkeypatch):
    with select_engine(job_in(tmp_path, "fine-tuned"), Collectives(0, 2, torch.device("cuda:0"))) as make_engine:
        assert make_engine.func is DataParallelEngine
    for setting in ("zero.stage=2", "zero.stage=0", "zero.offload=true", "train.activation_checkpointing=true"):
        assert not keeps_whole_copies(job_in(tmp_path, "fine-tuned", setting))
    monkeypatch.setattr("novadist.training.engines.MAX_UNSPLIT_PARAMETERS", 1000)
    assert not keeps_whole_copies(job_in(tmp_path, "fine-tuned"))
    assert keeps_whole_copies(job_in(tmp_path, "default"))
