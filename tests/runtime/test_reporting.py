"""What worker 0 reports to Ray Train. Ray's part is played by stand-ins."""

import threading
from types import SimpleNamespace

import pytest
import ray.train

from novadist.progress import Progress
from novadist.runtime.reporting import Reporter
from novadist.storage.paths import as_path


@pytest.fixture
def controller(monkeypatch):
    """It takes no report until `ready` is set. Its relay asks for a stop."""
    ready, reports = threading.Event(), []

    def report(metrics, checkpoint=None, **_):
        ready.wait()
        reports.append((metrics, checkpoint and checkpoint.path))

    monkeypatch.setattr(ray.train, "report", report)
    monkeypatch.setattr(ray, "get", lambda result: result)
    relay = SimpleNamespace(stop_requested=SimpleNamespace(remote=lambda: True))
    return SimpleNamespace(ready=ready, reports=reports, relay=relay)


def test_a_slow_controller_holds_up_neither_steps_nor_a_stop_and_misses_no_notice_or_score(controller, tmp_path):
    steps = [Progress("training", step, 100, score=0.5 if step == 40 else None) for step in range(1, 101)]
    with Reporter(controller.relay) as reporter:
        reporter.send("A notice.")
        assert reporter.stop.wait(30)
        for progress in steps:
            reporter.record_step({"step": progress.done}, tmp_path if progress.done == 70 else None)
            reporter.send(progress)
        controller.ready.set()
    messages = [message for metrics, _ in controller.reports for message in metrics.get("messages", [])]
    assert messages[0] == "A notice."
    assert steps[39] in messages
    assert messages[-1] == steps[-1]
    assert [report for report in controller.reports if report[1]] == [({"step": 70}, str(tmp_path))]


def test_a_checkpoint_on_s3_is_not_handed_to_ray(controller):
    controller.ready.set()
    with Reporter(controller.relay) as reporter:
        reporter.record_step({"step": 1}, as_path("s3://bucket/run/checkpoints/step-000000001"))
    assert not controller.reports
