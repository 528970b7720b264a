"""Each of `novadist doctor`'s checks passes on a sound machine, and can fail. tests/cluster runs it on two nodes."""

import subprocess
import sys
from unittest.mock import patch

import pytest
import torch.distributed as dist

from novadist.cli.main import main
from novadist.runtime import doctor
from novadist.runtime.resources import Node, WorkerResources, this_machine
from novadist.training.config import load_config
from novadist.training.options import ClusterOptions
from tests.ranks import on_ranks


def _verdicts(ranks):
    from novadist.training.engines.zero import ZeroEngine

    def check(*keys):
        return [finding.verdict for finding in doctor.check_collectives(ranks, load_config(None, keys))]

    def flip_a_value(tensor, *more, all_reduce=dist.all_reduce, **keywords):
        done = all_reduce(tensor, *more, **keywords)
        if tensor.numel() > 10**6 and ranks.rank == 1:
            tensor[-1] += 1
        return done

    def weigh_one_rank_wrongly(engine, loss, backward=ZeroEngine.backward):
        backward(engine, loss * (1 + ranks.rank / 100))

    found = {"sound": [check(f"zero.stage={stage}") for stage in range(4)]}
    with patch.object(dist, "all_reduce", flip_a_value):
        found["bad link"] = check()
    with patch.object(ZeroEngine, "backward", weigh_one_rank_wrongly):
        found["bad engine"] = check()
    return found


def test_wrong_sums_and_wrong_gradients_are_faults():
    expected = {"sound": [["ok", "ok"]] * 4, "bad link": ["FAULT", "ok"], "bad engine": ["ok", "FAULT"]}
    assert on_ranks(2, _verdicts) == [expected] * 2


def test_a_node_with_other_versions_is_a_fault():
    sound = doctor.Worker("n1", "the CPU", "eth0", doctor._software())
    assert {finding.verdict for finding in doctor.judge_workers([sound, sound._replace(node="n2")])} == {"ok"}
    found = next(doctor.judge_workers([sound, sound._replace(node="n2", software="torch 2.11")]))
    assert found.verdict == "FAULT"
    assert "n2 has torch 2.11" in found.text


def test_a_folder_that_cannot_be_written_is_a_fault(tmp_path):
    (tmp_path / "file").touch()
    assert doctor.check_storage(tmp_path / "file" / "runs").verdict == "FAULT"


@pytest.mark.parametrize(
    ("settings", "nodes", "workers", "gpu"),
    [
        ({}, [Node(2, 0), Node(32, 8), Node(32, 4)], 12, True),
        ({}, [Node(0, 0), Node(64, 0), Node(4, 0), Node(4, 0)], 3, False),
        ({}, [Node(8, 0)], 2, False),
        ({}, [Node(1, 0)], 1, False),
        ({"workers": 2}, [Node(32, 8)], 2, True),
    ],
)
def test_every_gpu_or_node_gets_a_worker(settings, nodes, workers, gpu):
    assert doctor.layout(ClusterOptions(**settings), nodes) == (workers, WorkerResources(1, gpu))


@pytest.mark.parametrize("key", ["train.epochs=3", "cluster.launcher=inprocess", "cluster.wrkers=2"])
def test_a_key_that_would_do_nothing_is_refused(capsys, key):
    assert main(["doctor", key]) == 1
    assert key.partition("=")[0] in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(this_machine().cores < 2, reason="two workers need two cores")
def test_the_command_alone_reports_all_and_leaves_nothing(tmp_path):
    words = [sys.executable, "-m", "novadist", "doctor", "cluster.device=cpu"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    checks = ["storage", "software", "devices", "network", "all-reduce", "gradients"]
    assert [line.split()[:2] for line in done.stdout.splitlines()[:-1]] == [["ok", check] for check in checks]
    assert "ZeRO-2 on 2 workers" in done.stdout
    assert len(done.stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []
