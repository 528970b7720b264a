"""Kill a two-worker run at random moments, and compare its end with that of a run that was left alone.

    python -m benchmarks.faults [--kills 20] [--seed 0] [key=value ...]

It runs `python -m novadist.train` with the default recipe, synthetic audio and a small random encoder. A checkpoint
follows every step, so that kills also land in the middle of writing one.
"""

import argparse
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from novadist.data.prepare import prepare
from novadist.data.synthetic import write_corpus
from tests.runtime.runs import assert_identical, command, marked_processes, wait_until, workers_among
from tests.tiny_encoders import save_tiny_encoder

VICTIMS = {"a worker": 0.7, "the driver": 0.15, "the process group": 0.15}
MOST_STEPS_BETWEEN = 8


def settings(folder: Path, steps: int) -> list[str]:
    for name in ("bursts", "speech"):
        prepare(write_corpus(folder / "raw" / name, speech=name == "speech", speakers=5, takes=2), folder / name)
    return [
        *(f"data.source={folder / 'bursts'}", f"data.target={folder / 'speech'}", f"data.cache_dir={folder / 'cache'}"),
        *(f"encoder.name={save_tiny_encoder('wav2vec2', folder / 'encoder')}", "data.max_seconds=0.8"),
        *("train.batch_size=8", "train.epochs=1000", f"train.max_steps={steps}", "train.restart_codes=3"),
        *("cluster.workers=2", "cluster.device=cpu", "run.checkpoint_minutes=0"),
    ]


def newest_checkpoint(run: Path) -> int:
    return max((int(path.name[5:]) for path in run.glob("checkpoints/step-*")), default=0)


def await_moment(run: Path, process: subprocess.Popen[str], temp: str, luck: random.Random, early: bool) -> None:
    goal = newest_checkpoint(run) + luck.randint(2, MOST_STEPS_BETWEEN)
    wait_until(lambda: len(workers_among(marked_processes("TMPDIR", temp))) == 2, process=process, pause=0.5)
    if not early:
        wait_until(lambda: newest_checkpoint(run) >= goal, process=process)
    time.sleep(luck.uniform(0, 2 if early else 0.1))


def torment(words: list[str], run: Path, temp: str, kills: int, luck: random.Random) -> Counter[str]:
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        process, early = stack.enter_context(command(words, TMPDIR=temp)), False
        for number in range(1, kills + 1):
            early = not early and luck.random() < 0.35  # never twice running, which could use up cluster.restarts
            await_moment(run, process, temp, luck, early)
            workers = workers_among(marked_processes("TMPDIR", temp))
            (victim,) = luck.choices(list(VICTIMS), list(VICTIMS.values()))
            if victim == "a worker":
                luck.choice(workers).kill()
            else:
                (os.kill if victim == "the driver" else os.killpg)(process.pid, signal.SIGKILL)
            wait_until(lambda: not workers_among(workers), pause=0.2)  # noqa: B023 (called at once)
            moment = "as the workers started" if early else "in training"
            moment += ", leaving a torn checkpoint" * (not early and any(run.glob("checkpoints/.*.partial")))
            counts.update([victim, moment])
            print(f"{number:3}: killed {victim} {moment}, after step {newest_checkpoint(run)}", flush=True)
            if victim != "a worker":
                process.wait()
                wait_until(lambda: not marked_processes("TMPDIR", temp), 120, pause=0.5)
                process = stack.enter_context(command(words, TMPDIR=temp))
        said = process.communicate()[1]
        assert process.returncode == 0, said
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="f", dir="/tmp") as temp:
        folder = Path(temp)
        words = [*settings(folder, 15 * given.kills + 20), *given.overrides]
        counts = torment(
            [*words, f"run.dir={folder / 'killed'}"], folder / "killed", temp, given.kills, random.Random(given.seed)
        )
        with command([*words, f"run.dir={folder / 'alone'}"], TMPDIR=temp) as process:
            said = process.communicate()[1]
            assert process.returncode == 0, said
        assert_identical(folder / "killed", folder / "alone")
    print(f"Bit-identical after {given.kills} kills: {dict(counts)}")


if __name__ == "__main__":
    main()
