"""The interface that collectives take, their timeout, and what is said when they fail."""

import os
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest
import ray
import torch
import torch.distributed as dist

from novadist.environment import loopback_interface
from novadist.errors import NovadistError
from novadist.runtime import process_group
from novadist.runtime.network import GLOO, NCCL, check_interface, choose_interfaces
from novadist.runtime.restarts import PeerLost, RestartCounter, classifying_errors, root_cause
from novadist.training.engines import zero_engine
from novadist.training.options import TrainOptions, ZeroOptions
from tests.ranks import on_ranks

LO = loopback_interface()
NCCL_ERROR = (
    "NCCL error in: NCCLUtils.cpp:94, unhandled system error (run with NCCL_DEBUG=INFO for details)\n"
    "ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.\n"
    "Last error:\nsocketPollConnect: connect returned No route to host"
)


@pytest.mark.parametrize(
    ("address", "variables", "file", "expected"),
    [
        ("127.0.0.1", {}, "", (LO, f"={LO}")),
        ("127.0.0.1", {GLOO: "eth1", NCCL: "^docker"}, "", ("eth1", "^docker")),
        ("127.0.0.1", {}, f"NCCL_DEBUG=WARN\n{NCCL}=ib0\n", (LO, "ib0")),
        ("127.0.0.9", {}, "", (None, None)),
    ],
)
def test_the_interface_is_rays_unless_someone_has_chosen(monkeypatch, tmp_path, address, variables, file, expected):
    (tmp_path / "nccl.conf").write_text(file)
    monkeypatch.setattr(os, "environ", variables | {"NCCL_CONF_FILE": str(tmp_path / "nccl.conf")})
    choose_interfaces(address)
    assert (os.environ.get(GLOO), os.environ.get(NCCL)) == expected


def test_an_interface_that_the_node_lacks_is_refused(monkeypatch):
    for chosen in ("", LO, f"={LO}", f"ib,{LO[0]}", "^nowhere"):
        monkeypatch.setenv(NCCL, chosen)
        check_interface(NCCL)
    monkeypatch.setenv(NCCL, "nowhere0,nowhere1")
    with pytest.raises(NovadistError, match=f"names nowhere0,nowhere1, but the node's interfaces are .*{LO}"):
        check_interface(NCCL)


def test_a_failed_collective_ends_with_nccls_own_cause_and_no_advice_on_memory(tmp_path):
    with pytest.raises(PeerLost) as lost, classifying_errors(0):
        raise dist.DistBackendError(NCCL_ERROR)
    with pytest.raises(NovadistError, match=rf"(?s)No route to host.*{NCCL}") as ended:
        RestartCounter(tmp_path, 0).add(root_cause({0: lost.value}))
    assert "accumulate" not in str(ended.value)


@pytest.mark.parametrize(("fault", "message"), [("error", "No route to host"), ("hang", "each other in 300 s")])
def test_the_first_collective_is_tried_before_training(monkeypatch, fault, message):
    """Ray's worker group and NCCL are stand-ins."""

    class Group(list):
        def execute_async(self, function, *arguments):
            return [function(*arguments) for _ in self]

    def all_reduce(_):
        if fault == "error":
            raise dist.DistBackendError(NCCL_ERROR)

    def get(answers, timeout):
        if timeout and fault == "hang":
            raise ray.exceptions.GetTimeoutError
        return answers

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(ray, "get", get)
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")
    monkeypatch.setattr(dist, "all_reduce", all_reduce)
    monkeypatch.setattr(process_group, "get_device", partial(torch.device, "cpu"))
    monkeypatch.setattr(process_group._CheckedBackend, "join", lambda *_: None)
    with pytest.raises(NovadistError, match=rf"(?s){message}.*{NCCL}"):
        process_group.TcpRendezvous.backend_cls().on_start(Group([0, 1]), SimpleNamespace(timeout_s=1800))


def _wait_for_a_slow_peer(ranks, stage, folder):
    with zero_engine(ZeroOptions(stage=stage), ranks) as make_engine:
        engine = make_engine(torch.nn.Linear(4, 4), TrainOptions())
        groups = len(dist.distributed_c10d._world.pg_map)
        ranks.wait()
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.3))  # of the group that Ray Train sets up
        time.sleep(1.5 * ranks.rank)
        error = None
        try:
            engine.backward(engine.engine(torch.ones(4)).sum())
        except RuntimeError as raised:
            error = str(raised)
    with suppress(RuntimeError):
        dist.destroy_process_group()
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=ranks.rank)  # a timeout ends a group
    return groups, error


@pytest.mark.parametrize("stage", [2, pytest.param(0, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.slow)])
def test_deepspeeds_collectives_obey_the_runs_timeout(tmp_path, stage):
    groups, error = on_ranks(2, _wait_for_a_slow_peer, stage, tmp_path)[0]
    assert "Timed out waiting 300ms" in str(error)
    assert groups == 1
