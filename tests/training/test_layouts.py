"""Workers, ZeRO, offloading, accumulation and recomputing change speed and memory, never the experiment."""

import functools
import shutil
from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from novadist.collectives import Collectives
from novadist.storage.files import read_description
from novadist.training.config import load_config
from novadist.training.engines.cuda_graphs import single_worker_engine
from novadist.training.job import plan_job
from novadist.training.run_folder import read_metrics
from novadist.training.trainer import train
from tests.ranks import on_ranks
from tests.runtime.runs import assert_identical

STAGES = [[f"zero.stage={stage}"] for stage in range(4)]
OFFLOADED = [[*stage, "zero.offload=true"] for stage in STAGES[1:]]
# Five clips a domain never split evenly, and 40 source clips make the ninth step refresh the prototypes.
SHORT = ["encoder.dropout=0", "train.batch_size=5", "data.source_split=train", "train.max_steps=10"]
SHORT += ["data.max_seconds=0.8", "run.keep_checkpoints=9", "run.epoch_checkpoint_seconds=0"]
RECIPES = {
    "fine-tuned": ["paper", "encoder.freeze=false", "encoder.layers=[1, 3]", "data.cache_limit_gb=0"],
    "frozen": ["paper", "encoder.freeze=true", "encoder.layers=[1, 3]"],
    "default": ["default", "train.restart_codes=2"],
    "jdot": ["default", "adapt.method=jdot"],
    "adversarial": ["default", "adapt.method=adversarial"],
}


def thrifty(layouts):
    return [[*layout, "train.accumulate=2", "train.activation_checkpointing=true"] for layout in layouts]


def zero_engine(job, ranks):
    from novadist.training.engines import zero

    # Small models stay whole on every rank unless these are 0, which would hide ZeRO-3's hangs.
    limits = ["param_persistence_threshold", "max_reuse_distance", "max_live_parameters", "prefetch_bucket_size"]
    if not isinstance(zero.zero_settings, partial):
        strict = {f"stage3_{name}": 0 for name in limits}
        # Only tests put GPU tensors through gloo. DeepSpeed then works on copies, and writes ZeRO-3's input back
        # over the output, which is a part of it. Its all-reduce has no such overlap.
        shared_gpu = ranks.device.type == "cuda" and torch.distributed.get_backend() == "gloo"

        def settings(usual, options, *more):
            return usual(options, *more) | strict | {"reduce_scatter": not (shared_gpu and options.stage == 3)}

        zero.zero_settings = partial(settings, zero.zero_settings)
    return partial(zero.ZeroEngine, zero=job.config.zero, ranks=ranks)


def recorded(job, ranks=Collectives(), make_engine=single_worker_engine):  # noqa: B008 (frozen)
    """Train, and return each step's whole gradient."""
    from deepspeed.utils import safe_get_full_grad

    gradients = []

    def spying(learner, options):
        engine = make_engine(learner, options)
        step = engine.step

        def record_and_step(rate_scale):
            gradients.append(
                {name: safe_get_full_grad(p).to("cpu", copy=True) for name, p in learner.named_parameters()}
            )
            return step(rate_scale)

        engine.step = record_and_step
        return engine

    train(job, ranks, spying)
    return gradients


def each_job(ranks, jobs):
    return [recorded(job, ranks, zero_engine(job, ranks)) for job in jobs]


@pytest.fixture(scope="module")
def job_in(small_run, tiny_encoder):
    def plan(folder, name, *more):
        recipe, *own = RECIPES[name]
        overrides = small_run(folder, f"encoder.name={tiny_encoder('wavlm')}", *SHORT, *own, *more)
        return plan_job(load_config(recipe, overrides))

    return plan


@pytest.fixture(scope="module")
def reference(job_in, tmp_path_factory):
    """A recipe's folder and gradients from plain PyTorch in this process."""

    @functools.cache
    def run(name):
        job = job_in(tmp_path_factory.mktemp("reference"), name)
        return job.folder, recorded(job)

    return run


def assert_alike(found, expected, where):
    if isinstance(expected, dict | list):
        assert len(found) == len(expected), where
        for key in expected.keys() - {"seconds"} if isinstance(expected, dict) else range(len(expected)):
            assert_alike(found[key], expected[key], (*where, key))
    else:
        assert found == (pytest.approx(expected, rel=1e-4, abs=1e-6) if type(expected) is float else expected), where


def assert_same_run(folder, expected_folder):
    assert_alike(read_metrics(folder), read_metrics(expected_folder), (folder,))
    assert_alike(*(read_description(each, "summary", 1) for each in (folder, expected_folder)), (folder,))


def assert_same_gradients(gradients, expected_gradients, where, fraction_of_norm=0.0):
    for step, (found, expected) in enumerate(zip(gradients, expected_gradients, strict=True)):
        floor = 1e-7 + fraction_of_norm * torch.nn.utils.get_total_norm(list(expected.values()))
        for name in expected:
            assert (found[name] - expected[name]).norm() <= 1e-4 * expected[name].norm() + floor, (where, step, name)


@pytest.mark.parametrize(
    ("name", "size", "layouts"),
    [
        *(pytest.param(name, size, STAGES, id=f"{name}-{size}") for name in list(RECIPES)[:2] for size in (1, 2, 3)),
        *(pytest.param(name, 2, STAGES[3:], id=f"{name}-2") for name in list(RECIPES)[2:]),
        pytest.param("fine-tuned", 2, OFFLOADED, id="offloaded"),
        pytest.param("fine-tuned", 2, thrifty(STAGES[2:]), id="thrifty"),
        pytest.param("fine-tuned", 2, thrifty(STAGES[:2] + OFFLOADED[1:]), id="thrifty-more", marks=pytest.mark.slow),
    ],
)
def test_losses_and_gradients_agree_across_ranks_and_stages(job_in, reference, tmp_path, name, size, layouts):
    expected_folder, expected_gradients = reference(name)
    jobs = [job_in(tmp_path / str(number), name, *layout) for number, layout in enumerate(layouts)]
    assert len(set(jobs[0].datasets[1].column("shard"))) == 2  # fewer shards than three workers
    for job, gradients in zip(jobs, on_ranks(size, each_job, jobs)[0], strict=True):
        assert_same_run(job.folder, expected_folder)
        assert_same_gradients(gradients, expected_gradients, job.config.zero)


@pytest.mark.parametrize("name", RECIPES)
def test_accumulation_gives_the_gradients_of_the_whole_batch(job_in, reference, tmp_path, name):
    assert_same_gradients(recorded(job_in(tmp_path, name, "train.accumulate=3")), reference(name)[1], name)
    assert_same_run(tmp_path, reference(name)[0])


def test_recomputing_gives_the_same_gradients_under_dropout_and_keeps_less(job_in, tmp_path):
    def run(recompute):
        kept = []
        settings = ["encoder.dropout=0.2", "train.max_steps=2", f"train.activation_checkpointing={recompute}"]
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.nbytes) or t, lambda t: t):
            return recorded(job_in(tmp_path / str(recompute), "fine-tuned", *settings)), sum(kept)

    (usual, usual_bytes), (recomputed, fewer_bytes) = run(False), run(True)
    assert_close(recomputed, usual, rtol=0, atol=0)
    assert fewer_bytes < usual_bytes / 2


def crashed_copy(folder, copy, step):
    """The folder as a crash soon after `step` would have left it."""
    shutil.copytree(folder, copy)
    for later in [path for path in (copy / "checkpoints").iterdir() if int(path.name[5:]) > step]:
        shutil.rmtree(later)
    shutil.rmtree(copy / "model")
    (copy / "summary.json").unlink()
    return copy


def assert_resumed_alike(folder, gradients, expected_folder):
    assert len(gradients) == 2
    assert_same_run(folder, expected_folder)
    for part, floor in (("exp_avg", 1e-7), ("exp_avg_sq", 1e-10), ("weights", 2e-5)):
        name = f"checkpoints/step-000000010/{part}.safetensors"
        assert_close(load_file(folder / name), load_file(expected_folder / name), rtol=1e-3, atol=floor)


@pytest.mark.parametrize(("name", "size"), [("fine-tuned", 3), ("frozen", 2), ("default", 2)])
def test_one_workers_checkpoint_resumes_on_several(job_in, reference, tmp_path, name, size):
    expected, _ = reference(name)
    layouts = enumerate(STAGES + OFFLOADED[1:])
    jobs = [job_in(crashed_copy(expected, tmp_path / str(number), 8), name, *layout) for number, layout in layouts]
    for job, gradients in zip(jobs, on_ranks(size, each_job, jobs)[0], strict=True):
        assert_resumed_alike(job.folder, gradients, expected)


def test_two_workers_checkpoint_resumes_on_one(job_in, reference, tmp_path):
    on_ranks(2, each_job, [job_in(tmp_path / "two", "fine-tuned", "zero.stage=3")])
    job = job_in(crashed_copy(tmp_path / "two", tmp_path / "one", 8), "fine-tuned")
    assert_resumed_alike(job.folder, recorded(job), reference("fine-tuned")[0])


def test_resuming_mid_epoch_on_the_same_layout_is_bit_identical(job_in, tmp_path):
    settings = ["encoder.dropout=0.2", "train.max_steps=4", "run.checkpoint_minutes=0"]
    cases = [("fine-tuned", *layout, *settings) for layout in STAGES + thrifty(OFFLOADED[2:])]
    cases.append(("default", "zero.stage=2", *settings))
    whole = [job_in(tmp_path / f"whole{number}", *case) for number, case in enumerate(cases)]
    on_ranks(2, each_job, whole)
    copies = [crashed_copy(job.folder, tmp_path / f"resumed{number}", 1) for number, job in enumerate(whole)]
    on_ranks(2, each_job, [job_in(copy, *case) for copy, case in zip(copies, cases, strict=True)])
    for copy, job in zip(copies, whole, strict=True):
        assert_identical(copy, job.folder)
