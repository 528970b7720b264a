"""The command, with a GPU worker under a private Ray."""

import subprocess
import sys

import pytest

from tests.training.test_layouts import assert_same_run


@pytest.mark.parametrize("offload", [False, True])  # offloading brings in DeepSpeed and NCCL
def test_a_ray_worker_trains_as_the_cpu_does(job_in, reference, tmp_path, offload):
    job = job_in(
        tmp_path / "run", "fine-tuned", "cluster.launcher=ray", "cluster.device=cuda", f"zero.offload={offload}"
    )
    (tmp_path / "config.yaml").write_text(job.config.as_yaml())
    command = [sys.executable, "-m", "novadist.train", "--config", tmp_path / "config.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_same_run(job.folder, reference("fine-tuned")[0])
