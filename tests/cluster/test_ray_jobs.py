"""`ray job submit` against a running cluster of two nodes, whose workers, driver, nodes and cable fail."""

import json
import os
import re
import secrets
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest

from novadist.runtime.node import Head, free_ports
from tests.cluster.network import ADDRESSES, run
from tests.runtime.runs import (
    ON_RAY,
    PAPER,
    arguments,
    assert_identical,
    assert_same_losses,
    assert_same_sweep,
    job_of,
    on_two_ranks,
    steps_done,
    wait_until,
    workers_among,
)
from tests.storage.conftest import CREDENTIALS, _faulty_server, faulty  # noqa: F401 (fixtures)
from tests.sweeps.conftest import space_file, sweep_words, swept  # noqa: F401 (fixtures)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
LONG = (*PAPER, *ON_RAY, "train.epochs=6", "run.checkpoint_minutes=0", "cluster.wait_seconds=2")


class Cluster:
    def __init__(self, network):
        self.network, self.nodes = network, {}
        self.head = Head("n1", ADDRESSES["n1"], *free_ports(2), secrets.token_hex(32))
        self.url = f"http://127.0.0.1:{self.head.dashboard_port}"
        # A user's virtual environment is active on the nodes, so `python` is novadist's.
        self.variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def get(self, path, token):
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {token}"} if token else {})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    def living_nodes(self):
        try:
            found = self.get("/api/v0/nodes", self.head.token)["data"]["result"]["result"]
        except OSError:
            return 0
        return sum(node["state"] == "ALIVE" for node in found)

    def start(self):
        """Those nodes that do not run yet."""
        for name in ADDRESSES.keys() - self.nodes.keys():
            words = [*self.network.on(name), sys.executable, "-m", "novadist.runtime.node"]
            variables = self.variables | {"SLURMD_NODENAME": name, "SLURM_CPUS_ON_NODE": "1"}
            variables["RAY_worker_niceness"] = "15"  # as on a cluster that novadist did not start
            apart = {"stdin": subprocess.PIPE, "text": True, "start_new_session": True}  # as under Slurm
            self.nodes[name] = subprocess.Popen(words, env=variables, **apart)
            self.nodes[name].stdin.write(self.head.to_json_line())
            self.nodes[name].stdin.flush()
        wait_until(lambda: self.living_nodes() == 2, process=self.nodes["n1"], pause=1)

    def end(self, name):
        """With SIGKILL for all of Ray's processes there."""
        self.nodes.pop(name).communicate()

    def processes(self, name):
        return psutil.Process(self.nodes[name].pid).children(recursive=True)

    def submit(self, words, *options, cwd=None, command=("novadist.train",)):
        words = ["ray", "job", "submit", *options, "--", "python", "-m", *command, *words]
        variables = {"RAY_ADDRESS": self.url, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.head.token}
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(words, env=self.variables | variables, cwd=cwd, **piped)


@pytest.fixture(scope="module")
def running(network):
    made = Cluster(network)
    yield made
    for name in list(made.nodes):
        made.end(name)


@pytest.fixture
def cluster(running):
    running.start()
    return running


@pytest.fixture(scope="module")
def undisturbed(small_run, tmp_path_factory):
    return on_two_ranks(job_of(LONG, small_run(tmp_path_factory.mktemp("undisturbed"))))


def outcome(submitted, status):
    said = submitted.communicate()[0]
    assert submitted.returncode == status, said
    return said


def test_the_jobs_api_refuses_a_caller_without_the_token(cluster):
    assert cluster.get("/api/jobs/", cluster.head.token) is not None
    for token in (None, "0" * 64):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            cluster.get("/api/jobs/", token)
        assert refusal.value.code in (401, 403)


def test_a_job_with_no_config_says_what_to_pass(cluster):
    said = outcome(cluster.submit([]), 1)
    assert "NOVADIST_CONFIG" in said
    assert "data.source=" in said
    assert "Traceback" not in said


def test_a_run_folder_in_the_jobs_copy_is_refused(cluster, small_run, tmp_path):
    (tmp_path / "notes.txt").write_text("something to upload")
    submitted = cluster.submit(arguments(LONG, small_run("runs/first")), "--working-dir", ".", cwd=tmp_path)
    assert "run.dir lies in this job's temporary copy" in outcome(submitted, 1)


def test_data_that_one_node_cannot_see_is_caught(cluster, small_run, corpora, tmp_path):
    run(*cluster.network.on("n2"), "mount", "-t", "tmpfs", "none", corpora)
    try:
        said = outcome(cluster.submit(arguments(LONG, small_run(tmp_path))), 1)
    finally:
        run(*cluster.network.on("n2"), "umount", corpora)
    assert f"({ADDRESSES['n2']}) cannot see the dataset {corpora}" in said
    assert steps_done(tmp_path) == 0


def test_the_bare_command_trains_from_the_config_that_the_variable_names(cluster, small_run, undisturbed, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "first.yaml").write_text(job_of(LONG, small_run(tmp_path / "run")).config.as_yaml())
    options = ["--working-dir", ".", "--runtime-env-json", '{"env_vars": {"NOVADIST_CONFIG": "first.yaml"}}']
    submitted = cluster.submit([], *options, cwd=tmp_path / "project")
    await_steps(tmp_path / "run", 1, submitted)
    assert [worker.nice() for worker in workers_among(cluster.processes("n2"))] == [os.nice(0)]
    assert "30/30" in outcome(submitted, 0)
    assert_identical(tmp_path / "run", undisturbed)


def test_a_submitted_sweep_is_that_of_one_process(cluster, sweep_words, swept, tmp_path):  # noqa: F811
    words = sweep_words(tmp_path, "sweep.rungs=0", "cluster.launcher=ray")
    niceness = ["--runtime-env-json", '{"env_vars": {"RAY_worker_niceness": "1"}}']  # which novadist sets too
    outcome(cluster.submit(words, *niceness, command=["novadist.tune"]), 0)
    assert_same_sweep(tmp_path, swept)


def test_a_sweep_names_the_node_that_lacks_the_commands_keys(cluster, faulty, sweep_words, tmp_path):  # noqa: F811
    """The cluster began before the keys were set."""
    keys = ["cluster.launcher=ray", f"cluster.address={cluster.head.address}:{cluster.head.port}"]
    words = sweep_words(tmp_path / "sweep", "data.cache_dir=s3://test/features", *keys)
    variables = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": cluster.head.token}
    done = subprocess.run([sys.executable, "-m", "novadist.tune", *words], env=variables, capture_output=True)
    assert done.returncode == 1
    assert re.search(rb"The node .* \(10\.77\.0\.\d\) lacks .*AWS_SECRET_ACCESS_KEY", done.stderr), done.stderr
    written = [done.stderr, *(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())]
    assert not [text for text in written if CREDENTIALS["secretKey"].encode() in text]


def test_the_doctor_finds_a_folder_that_is_not_shared_and_a_wrong_interface(cluster, tmp_path):
    interface = ["--runtime-env-json", '{"env_vars": {"GLOO_SOCKET_IFNAME": "cable1"}}']  # which only n1 has
    run(*cluster.network.on("n2"), "mount", "-t", "tmpfs", "none", tmp_path)
    try:
        said = outcome(cluster.submit([f"run.dir={tmp_path}"], *interface, command=["novadist", "doctor"]), 1)
    finally:
        run(*cluster.network.on("n2"), "umount", tmp_path)
    assert re.search(rf"FAULT +storage .*\({ADDRESSES['n2']}\) does not share run.dir", said), said
    assert re.search(rf"FAULT +workers .*\({ADDRESSES['n2']}\).*GLOO_SOCKET_IFNAME names cable1", said), said
    assert "Traceback" not in said


def await_steps(folder, steps, submitted):
    wait_until(lambda: steps_done(folder) >= steps, process=submitted)


def test_kill_9_of_a_worker_and_of_the_driver_end_in_the_same_weights(cluster, small_run, undisturbed, tmp_path):
    words = arguments(LONG, small_run(tmp_path))
    submitted = cluster.submit(words)
    await_steps(tmp_path, 3, submitted)
    workers_among(cluster.processes("n2"))[0].kill()
    (driver,) = [each for each in cluster.processes("n1") if each.cmdline()[:3] == ["python", "-m", "novadist.train"]]
    await_steps(tmp_path, 18, submitted)
    driver.kill()
    said = outcome(submitted, 1)
    assert "Starting the workers again" in said
    wait_until(lambda: not workers_among(cluster.processes("n1") + cluster.processes("n2")), 60, pause=0.5)
    assert "Continuing from the checkpoint" in outcome(cluster.submit(words), 0)
    assert_identical(tmp_path, undisturbed)


@pytest.mark.parametrize("fault", ["killed", "cut off"])
def test_a_run_goes_on_without_a_node(cluster, small_run, undisturbed, tmp_path, fault):
    submitted = cluster.submit(arguments(LONG, small_run(tmp_path)))
    await_steps(tmp_path, 3, submitted)
    if fault == "killed":
        cluster.end("n2")
    else:
        cluster.network.set_cable("down")
    try:
        said = outcome(submitted, 0)
    finally:
        if fault == "cut off":
            cluster.end("n2")
            cluster.network.set_cable("up")
    assert "Going on with 1 of 2 workers" in said
    assert "Continuing from the checkpoint" in said
    assert_same_losses(tmp_path, undisturbed)
