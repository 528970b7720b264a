"""The number of workers and the ZeRO stage change the speed, never the experiment."""

import shutil
from functools import partial

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from novadist.collectives import Collectives
from novadist.files import read_description
from novadist.training.config import load_config
from novadist.training.engine import Engine
from novadist.training.job import plan_job
from novadist.training.loop import train
from novadist.training.run_folder import read_metrics
from tests.ranks import on_ranks

STAGES = (0, 1, 2, 3)
# Five clips a domain never split evenly, and 40 source clips make the ninth step refresh the prototypes.
FINE_TUNING = ["encoder.freeze=false", "encoder.dropout=0", "encoder.layers=[1, 3]", "train.batch_size=5"]
SHORT = ["data.source_split=train", "train.max_steps=10", "data.max_seconds=0.8", "run.keep_checkpoints=9"]


def job_in(folder, overrides):
    folder.mkdir(exist_ok=True)
    return plan_job(load_config("paper", [*overrides, f"run.dir={folder}"]))


def zero_engine(stage, ranks):
    from novadist.runtime import zero

    # Small models stay whole on every rank unless these are 0, which would hide ZeRO-3's hangs.
    limits = ["param_persistence_threshold", "max_reuse_distance", "max_live_parameters", "prefetch_bucket_size"]
    if not isinstance(zero.zero_settings, partial):
        strict = {f"stage3_{name}": 0 for name in limits}
        zero.zero_settings = partial(lambda usual, *given: usual(*given) | strict, zero.zero_settings)
    return partial(zero.ZeroEngine, stage=stage, ranks=ranks)


def recorded(job, ranks, make_engine):
    """Train, and return each step's whole gradient."""
    from deepspeed.utils import safe_get_full_grad

    gradients = []

    def spying(learner, options):
        engine = make_engine(learner, options)
        step = engine.step

        def record_and_step(rate_share):
            gradients.append({name: safe_get_full_grad(p).clone() for name, p in learner.named_parameters()})
            return step(rate_share)

        engine.step = record_and_step
        return engine

    train(job, ranks, spying)
    return gradients


def each_stage(ranks, jobs):
    return [recorded(job, ranks, zero_engine(stage, ranks)) for stage, job in zip(STAGES, jobs, strict=True)]


@pytest.fixture(scope="module", params=["fine-tuned", "frozen"])
def reference(request, small_run, tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    overrides = small_run(folder, *FINE_TUNING, *SHORT, f"encoder.name={tiny_encoder('wavlm')}")
    overrides += ["encoder.freeze=true"] if request.param == "frozen" else ["data.cache_limit_gb=0"]
    return overrides, folder, recorded(job_in(folder, overrides), Collectives(), Engine)


def assert_same_run(folder, expected_folder):
    for row, expected in zip(read_metrics(folder), read_metrics(expected_folder), strict=True):
        for key in expected.keys() - {"seconds"}:
            assert row[key] == pytest.approx(expected[key], rel=1e-4, abs=1e-6), (folder, row["step"], key)
    assert read_description(folder, "summary", 1) == read_description(expected_folder, "summary", 1)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_losses_and_gradients_agree_across_ranks_and_stages(reference, size, tmp_path):
    overrides, expected_folder, expected_gradients = reference
    jobs = [job_in(tmp_path / f"stage{stage}", overrides) for stage in STAGES]
    assert len(set(jobs[0].datasets[1].column("shard"))) == 2  # fewer shards than three workers
    for job, gradients in zip(jobs, on_ranks(size, each_stage, jobs)[0], strict=True):
        assert_same_run(job.folder, expected_folder)
        for found, expected in zip(gradients, expected_gradients, strict=True):
            for name in expected:
                assert (found[name] - expected[name]).norm() <= 1e-4 * expected[name].norm() + 1e-7, (job.folder, name)


def back_to_step(folder, step):
    """The folder as a crash soon after `step` would have left it."""
    for later in [path for path in (folder / "checkpoints").iterdir() if int(path.name[5:]) > step]:
        shutil.rmtree(later)
    shutil.rmtree(folder / "model")
    (folder / "summary.json").unlink()
    return folder


def test_a_checkpoint_resumes_on_any_layout(reference, tmp_path):
    overrides, expected_folder, _ = reference
    folders = [back_to_step(shutil.copytree(expected_folder, tmp_path / f"stage{stage}"), 8) for stage in STAGES]
    gradients = on_ranks(3, each_stage, [job_in(folder, overrides) for folder in folders])[0]
    for folder, steps in zip(folders, gradients, strict=True):
        assert len(steps) == 2
        assert_same_run(folder, expected_folder)
        for part, floor in (("exp_avg", 1e-7), ("exp_avg_sq", 1e-10), ("weights", 2e-5)):
            name = f"checkpoints/step-000000010/{part}.safetensors"
            assert_close(load_file(folder / name), load_file(expected_folder / name), rtol=1e-3, atol=floor)
