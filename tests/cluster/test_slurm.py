"""The shipped template under a real Slurm of two nodes."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.cluster.network import ADDRESSES, require_sandbox, run
from tests.runtime.runs import (
    PAPER,
    arguments,
    assert_same_losses,
    assert_same_sweep,
    marked_processes,
    steps_done,
    trained,
    wait_until,
    workers_among,
)
from tests.sweeps.conftest import space_file, sweep_words, swept  # noqa: F401 (fixtures)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
TEMPLATES = Path(__file__).parents[2] / "cluster"
SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}({n1})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=15
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
MessageTimeout=30
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdSpoolDir={folder}/spool-%n
NodeName=n1 NodeAddr={n1} CPUs=4 RealMemory=140000
NodeName=n2 NodeAddr={n2} CPUs=4 RealMemory=140000
PartitionName=all Nodes=n1,n2 Default=YES State=UP
"""


@pytest.fixture(scope="module")
def slurm(network):
    require_sandbox("munged", "slurmctld", "slurmd", "sbatch")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp")))
        host = os.uname().nodename.partition(".")[0]
        (folder / "slurm.conf").write_text(SLURM_CONF.format(host=host, folder=folder, **ADDRESSES))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))
        log = stack.enter_context((folder / "daemons.log").open("w"))

        def start(*words):
            daemon = stack.enter_context(subprocess.Popen(words, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            return daemon

        run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munged = start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, 30, munged)
        controller = start("slurmctld", "-D")
        for node in ADDRESSES:
            start(*network.on(node), "slurmd", "-D", "-N", node)
        wait_until(lambda: run("sinfo", "-h", "-N", "-o", "%T").split() == ["idle", "idle"], 60, controller)
        yield
        run("scancel", "--partition=all")
        wait_until(lambda: not run("squeue", "-h"), 90)


class Job:
    def __init__(self, folder, nodes, words, verb="train", options=(), **variables):
        self.log = folder / "job.log"
        options = [f"--nodes={nodes}", "--cpus-per-task=1", f"--output={self.log}", "--parsable", *options]
        variables |= os.environ | {"NOVADIST_PYTHON": sys.executable, "TEST_MARK": str(folder)}
        self.id = run("sbatch", *options, TEMPLATES / f"{verb}.sbatch", *words, env=variables).strip()
        self.mark = str(folder)

    def __getitem__(self, field):
        return re.search(rf"\b{field}=(\S+)", run("scontrol", "show", "job", self.id))[1]

    def processes(self):
        return marked_processes("TEST_MARK", self.mark)

    def tokens(self):
        return {Path(path) for each in self.processes() if (path := each.environ().get("RAY_AUTH_TOKEN_PATH"))}

    def has_ended(self):
        return self["JobState"] not in ("PENDING", "RUNNING", "COMPLETING")

    def wait_for(self, condition):
        wait_until(lambda: condition() or self.has_ended(), 400, pause=0.3)
        assert condition(), self.log.read_text()


def test_two_nodes_train_checkpoint_at_the_time_limit_and_requeue(slurm, small_run, tmp_path):
    expected = trained(PAPER, small_run(tmp_path / "one node"))
    folder = tmp_path / "it's $HOME; a run"
    job = Job(tmp_path, 2, arguments(PAPER, small_run(folder, "cluster.launcher=ray")))
    job.wait_for((folder / ".writer").exists)
    workers = workers_among(job.processes())
    for worker in workers:  # or the run would end before Slurm next looks at the clock
        worker.suspend()

    assert sorted(worker.environ()["SLURMD_NODENAME"] for worker in workers) == ["n1", "n2"]
    assert "n1, n2 with 2 cores and 0 GPUs" in job.log.read_text()  # of their 8
    tokens = job.tokens()
    assert len(tokens) == 3  # each node's and the command's
    assert {(token.stat().st_mode & 0o777, token.parent.stat().st_mode & 0o777) for token in tokens} == {(0o600, 0o700)}
    (secret,) = {token.read_text() for token in tokens}
    assert not [each for each in job.processes() if secret in " ".join(each.cmdline())]
    port = int(re.search(r"dashboard is at 127.0.0.1:(\d+)", job.log.read_text())[1])
    listening = [each.laddr for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN]
    assert [address.ip for address in listening if address.port == port] == ["127.0.0.1"]
    assert not {address.port for address in listening} & {6379, 8265, 10001, 10002, 44217, 44227, 52365}

    minutes = int(job["RunTime"].split(":")[1]) + 4  # less than the template's five minutes are then left
    run("scontrol", "update", f"JobId={job.id}", f"TimeLimit={minutes}")
    job.wait_for(lambda: "Stopping after this step" in job.log.read_text())
    for worker in workers:
        worker.resume()
    job.wait_for(lambda: job["Restarts"] == "1")
    run("scontrol", "update", f"JobId={job.id}", "TimeLimit=60")
    job.wait_for(job.has_ended)

    said = job.log.read_text()
    assert (job["JobState"], job["ExitCode"]) == ("COMPLETED", "0:0"), said
    step = re.search(r"Stopped with a checkpoint after step (\d+)", said)[1]
    assert f"Continuing from the checkpoint after step {step}." in said
    assert_same_losses(folder, expected)
    assert secret not in said + (folder / "logs" / "train.log").read_text()
    assert not job.processes()
    assert not [token for token in tokens if token.parent.exists()]


def test_the_job_fails_as_the_command_does(slurm, tmp_path):
    job = Job(tmp_path, 1, ["train.epoch=3"])
    job.wait_for(job.has_ended)
    assert (job["JobState"], job["ExitCode"]) == ("FAILED", "1:0")
    assert "Unknown key train.epoch" in job.log.read_text()
    assert not job.processes()


def test_a_cancelled_job_writes_a_checkpoint_leaves_no_token_and_is_not_requeued(slurm, small_run, tmp_path):
    job = Job(tmp_path, 1, arguments(PAPER, small_run(tmp_path / "run", "cluster.launcher=ray", "train.epochs=9999")))
    job.wait_for(lambda: steps_done(tmp_path / "run"))
    tokens = job.tokens()
    assert len(tokens) == 2  # the node's and the command's
    run("scancel", job.id)
    job.wait_for(job.has_ended)
    assert (job["JobState"], job["Restarts"]) == ("CANCELLED", "0")
    assert f"Stopped with a checkpoint after step {steps_done(tmp_path / 'run'):,} of" in job.log.read_text()
    assert not job.processes()
    assert not [token for token in tokens if token.parent.exists()]


def test_a_sweep_on_two_nodes_is_that_of_one_process(slurm, sweep_words, swept, tmp_path):  # noqa: F811
    job = Job(tmp_path, 2, sweep_words(tmp_path / "sweep", "sweep.rungs=0", "cluster.launcher=ray"), "tune")
    job.wait_for(job.has_ended)
    assert (job["JobState"], job["ExitCode"]) == ("COMPLETED", "0:0"), job.log.read_text()
    assert_same_sweep(tmp_path / "sweep", swept)
    assert not job.processes()


def test_the_doctor_sees_all_cores_of_both_nodes_though_srun_inherits_fewer(slurm, tmp_path):
    """Slurm 22.05 reads SRUN_CPUS_PER_TASK as 23.11 reads the SLURM_CPUS_PER_TASK that sbatch sets."""
    job = Job(tmp_path, 2, [f"run.dir={tmp_path}"], "doctor", ["--exclusive"], SRUN_CPUS_PER_TASK="1")
    job.wait_for(job.has_ended)
    said = job.log.read_text()
    assert (job["JobState"], job["ExitCode"]) == ("COMPLETED", "0:0"), said
    assert "n1, n2 with 8 cores" in said
    assert "Ignoring --whole" not in said
    assert "written from 2 nodes" in said
    assert f"({ADDRESSES['n1']}): cable1" in said
    assert f"({ADDRESSES['n2']}): cable2" in said
    assert re.search(r"ok +gradients +ZeRO-2 on 2 workers", said)
