"""Runs on a GPU are the CPU's runs."""

import numpy as np
import pytest
import torch

import novadist
from novadist.collectives import Collectives
from novadist.training.run_folder import read_metrics
from novadist.training.trainer import train
from tests.ranks import on_ranks
from tests.training import test_layouts as layouts

GPU = Collectives(device=torch.device("cuda"))
# Of the whole gradient. The lens's is one number, whose terms all but cancel, and a GPU adds them in another order.
ROUNDING = 1e-6


@pytest.mark.parametrize("name", layouts.RECIPES)
@pytest.mark.parametrize("accumulate", [1, 3])
def test_losses_and_gradients_are_the_cpus(job_in, reference, tmp_path, name, accumulate):
    gradients = layouts.recorded(
        job_in(tmp_path, name, f"train.accumulate={accumulate}", f"data.cache_dir={tmp_path}"), GPU
    )
    layouts.assert_same_run(tmp_path, reference(name)[0])
    layouts.assert_same_gradients(gradients, reference(name)[1], name, ROUNDING)


@pytest.mark.parametrize("name", layouts.RECIPES)
def test_bfloat16_follows_float32(job_in, reference, tmp_path, name):
    train(job_in(tmp_path, name, "train.precision=bf16"), GPU)
    found, expected = ([row["loss"] for row in read_metrics(folder)] for folder in (tmp_path, reference(name)[0]))
    assert found == pytest.approx(expected, rel=0.15)
    assert found != expected


@pytest.mark.parametrize(("name", "size"), [("fine-tuned", 1), ("default", 1), ("fine-tuned", 2), ("default", 2)])
def test_zero_trains_and_resumes_as_the_cpu_does(job_in, reference, tmp_path, name, size):
    expected, expected_gradients = reference(name)
    settings = list(enumerate(layouts.STAGES + layouts.OFFLOADED[1:]))
    whole = [job_in(tmp_path / f"whole{number}", name, *layout) for number, layout in settings]
    resumed = [job_in(layouts.crashed_copy(expected, tmp_path / str(n), 8), name, *layout) for n, layout in settings]
    found = on_ranks(size, layouts.each_job, whole + resumed, gpus=torch.cuda.device_count())[0]
    for job, gradients in zip(whole, found, strict=False):
        layouts.assert_same_run(job.folder, expected)
        layouts.assert_same_gradients(gradients, expected_gradients, job.config.zero, ROUNDING)
    for job, gradients in zip(resumed, found[len(whole) :], strict=True):
        layouts.assert_resumed_alike(job.folder, gradients, expected)


@pytest.mark.parametrize("name", ["fine-tuned", "default"])
def test_predictions_are_the_cpus(reference, corpora, name):
    def probabilities(device):
        found = novadist.load(reference(name)[0] / "model", device).predict([corpora / "raw" / "speech"])
        return np.array([list(prediction.probabilities.values()) for prediction in found])

    assert probabilities("cuda") == pytest.approx(probabilities("cpu"), abs=1e-4)


def test_running_out_of_memory_is_an_error_with_advice(job_in, tmp_path):
    def too_greedy(learner, options):
        return torch.empty(2**42, dtype=torch.uint8, device="cuda")

    with pytest.raises(novadist.NovadistError, match=r"ran out of memory.*train\.accumulate"):
        train(job_in(tmp_path, "fine-tuned"), GPU, too_greedy)
