"""A GPU that cannot be used is named as the cause. CUDA's errors are stand-ins, in PyTorch's own words."""

from types import SimpleNamespace

import pytest
import torch

from novadist.cli.main import main
from novadist.errors import NovadistError
from novadist.gpu_faults import check_gpu
from novadist.gpu_memory import advising_on_memory
from novadist.runtime import cluster, launch
from novadist.runtime.resources import Node
from tests.runtime.runs import PAPER, arguments

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver by"
OLD_CARD = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be"
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that is counted and does not work")


@pytest.fixture
def v100(monkeypatch):
    card = SimpleNamespace(name="Tesla V100", major=7, minor=0, total_memory=2**34)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80"])
    monkeypatch.setattr(torch.version, "cuda", "13.0")


@pytest.mark.parametrize(
    ("error", "message"),
    [(OLD_DRIVER, "needs version 580 or newer"), (OLD_CARD, r"no code for the Tesla V100 \(sm_70, 16 GiB\).* sm_75")],
)
def test_the_cause_is_named_before_training_and_during_it(v100, monkeypatch, error, message):
    def fail(*_):
        raise RuntimeError(error)

    monkeypatch.setattr(torch.cuda, "set_device", fail)
    for action in (check_gpu, advising_on_memory("Raise train.accumulate.")(fail)):
        with pytest.raises(NovadistError, match=message) as raised:
            action(torch.device("cuda:0"))
        assert "accumulate" not in str(raised.value)


def test_other_errors_pass_unchanged():
    with pytest.raises(RuntimeError, match="shapes"), advising_on_memory(""):
        torch.ones(2, 3) @ torch.ones(2, 3)


@no_gpu
@pytest.mark.parametrize(
    ("verb", "launcher"),
    [
        ("train", "inprocess"),
        ("tune", "inprocess"),
        *(pytest.param(verb, "ray", marks=pytest.mark.slow) for verb in ("train", "tune", "doctor")),
    ],
)
def test_a_gpu_that_is_counted_but_does_not_work_ends_the_command_at_once(
    small_run, tmp_path, monkeypatch, capfd, verb, launcher
):
    """As with an old driver, which counts its GPUs. The error is the real PyTorch's, and Ray is real."""
    for module in (cluster, launch, "novadist.sweeps.launch"):
        monkeypatch.setattr(f"{getattr(module, '__name__', module)}.this_machine", lambda: Node(1, 1))
    words = small_run(tmp_path, f"cluster.launcher={launcher}", "cluster.device=auto")
    assert main([verb, *{"train": arguments(PAPER, words), "tune": words, "doctor": []}[verb]]) == 1
    said = "".join(capfd.readouterr())
    assert "The GPU does not work: " in said
    assert "cluster.device=cpu" in said
    assert ("(127.0.0.1)" in said) == (launcher == "ray"), "the node is named"
    assert not [word for word in ("accumulate", "workers again", "Traceback") if word in said]
