"""Dividing a cluster's cores and GPUs among workers."""

import pytest

from novadist.errors import NovadistError
from novadist.runtime.resources import Node, WorkerResources, allocate, cluster_address
from novadist.training.config import load_config
from novadist.training.options import ClusterOptions


@pytest.mark.parametrize(
    ("settings", "nodes", "share"),
    [
        ({"workers": 2}, [Node(8, 0), Node(8, 0)], WorkerResources(8, False)),
        ({"workers": 3}, [Node(8, 0), Node(8, 0)], WorkerResources(4, False)),
        ({"workers": 1}, [Node(96, 8)], WorkerResources(12, True)),
        ({"workers": 4}, [Node(0, 0), Node(64, 0), Node(16, 4)], WorkerResources(4, True)),
        ({"workers": 2, "cores": 3, "device": "cpu"}, [Node(8, 1)], WorkerResources(3, False)),
    ],
)
def test_each_worker_gets_its_share(settings, nodes, share):
    assert allocate(ClusterOptions(**settings), nodes, "the cluster") == share


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workers": 9}, "needs a core each, but the cluster has 4 [+] 4"),
        ({"cores": 5}, "needs cluster.cores=5 each"),
        ({"device": "cuda"}, "needs a GPU each, but the cluster has 0"),
    ],
)
def test_an_impossible_request_is_refused(settings, message):
    with pytest.raises(NovadistError, match=message):
        allocate(ClusterOptions(**settings), [Node(4, 0), Node(4, 0)], "the cluster")


def test_a_dashboards_address_is_not_trained_on(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:8265")
    with pytest.raises(NovadistError, match="ray job submit"):
        cluster_address(ClusterOptions())
    assert cluster_address(ClusterOptions(address="local")) is None


def test_offloading_needs_a_stage_that_splits():
    with pytest.raises(NovadistError, match=r"zero\.offload.*needs zero\.stage"):
        load_config(None, ["zero.stage=0", "zero.offload=true"])
