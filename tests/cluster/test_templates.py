"""The files in cluster/ that no test can run."""

import re
import shlex
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from novadist.training.config import load_config

ROOT = Path(__file__).parents[2]
JOB = YAML(typ="safe").load(ROOT / "cluster" / "rayjob.yaml")["spec"]


def test_docker_is_sent_all_that_the_image_copies():
    copies = re.findall(r"^COPY (.*) \S+$", (ROOT / "cluster" / "Dockerfile").read_text(), re.MULTILINE)
    sent = re.findall(r"^!(.*)", (ROOT / "cluster" / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert sorted(" ".join(copies).split()) == sorted(sent)
    assert all((ROOT / name).exists() for name in sent)


def test_the_ray_job_has_valid_keys_and_the_images_ray():
    assert load_config(None, shlex.split(JOB["entrypoint"].replace("BUCKET", "bucket"))[3:]).run.dir
    assert f"ray=={JOB['rayClusterSpec']['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


@pytest.mark.slow
def test_the_ray_jobs_pods_fit_kubernetes_schema():
    from kubernetes_validate import ValidationError, validate  # .ci/full installs it

    cluster = JOB["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", **group["template"]}
        validate(pod, "1.33", strict=True)
        with pytest.raises(ValidationError):
            validate(pod | {"spec": pod["spec"] | {"container": []}}, "1.33", strict=True)
