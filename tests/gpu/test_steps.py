"""What tests/training/test_replay.py checks on a stand-in, on real CUDA graphs."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from novadist.encoders.attention import GatedBias, padded_attention
from novadist.encoders.packing import Spans
from novadist.training.engines import select_engine
from novadist.training.engines.cuda_graphs import CudaGraphEngine
from novadist.training.trainer import train
from tests.gpu.test_training import GPU, ROUNDING
from tests.ranks import on_ranks
from tests.training import test_layouts as layouts
from tests.training.test_replay import VARIANTS


@pytest.mark.parametrize("name", ["default", "fine-tuned"])
def test_the_objective_is_a_graph_and_an_ordinary_step_never_waits(job_in, tmp_path, name):
    engines, counts = [], []

    def make_engine(learner, options):
        engines.append(CudaGraphEngine(learner, options))
        return engines[0]

    def count(progress):
        if progress.stage == "training":
            counts.append(sum("synchronizing" in str(warning.message) for warning in caught))

    job = job_in(tmp_path, name, "train.epochs=9", "train.max_steps=64", "train.restart_codes=25")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            train(job, GPU, make_engine, count)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert [len(function.graphs) for function in engines[0]._replayed] == [1]
    # Captures, checkpoints, new prototypes and restarts of codewords do wait.
    assert np.median(np.diff(counts)) == 0 < counts[-1]


@pytest.mark.parametrize("settings", VARIANTS)
def test_other_objectives_are_the_cpus(job_in, tmp_path, settings):
    plain, job = (job_in(tmp_path / name, "frozen", *settings) for name in ("plain", "job"))
    layouts.assert_same_gradients(layouts.recorded(job, GPU), layouts.recorded(plain), settings, ROUNDING)
    layouts.assert_same_run(job.folder, plain.folder)


def on_the_selected_engine(ranks, job):
    with select_engine(job, ranks) as make_engine:
        return make_engine.func.__name__, layouts.recorded(job, ranks, make_engine)


@pytest.mark.parametrize(("name", "pieces"), [("fine-tuned", 1), ("default", 1), ("jdot", 2)])
def test_two_workers_replay_as_the_cpu_trains(job_in, reference, tmp_path, name, pieces):
    job, (folder, expected) = job_in(tmp_path, name, f"train.accumulate={pieces}"), reference(name)
    for engine, gradients in on_ranks(2, on_the_selected_engine, job, gpus=torch.cuda.device_count()):
        assert engine == "DataParallelEngine"
        layouts.assert_same_gradients(gradients, expected, name, ROUNDING)
    layouts.assert_same_run(job.folder, folder)


def test_wavlms_attention_keeps_less_in_a_fixed_shape_and_has_the_same_gradients():
    shapes = ((700, 3, 12, 64), (12, 512, 512), (700, 12))
    qkv, *bias = inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes]

    def run(spans):
        torch.manual_seed(0)
        before = torch.cuda.memory_allocated()
        output = padded_attention(qkv, spans, GatedBias(*bias), 0.1)
        return torch.cuda.memory_allocated() - before, torch.autograd.grad(output.square().sum(), inputs)

    spans = Spans.of([512, 100, 50, 38], qkv.device)
    (usual_bytes, expected), (fewer_bytes, found) = run(spans), run(replace(spans, lengths=None))
    assert_close(found, expected, atol=1e-3, rtol=1e-3)
    assert fewer_bytes < usual_bytes / 3
