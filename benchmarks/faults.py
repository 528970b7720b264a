"""Kill a run's processes under Ray at random moments, and compare its end with that of a run that was left alone.

    .ci/offline python -m benchmarks.faults [--kills 20] [--seed 0] [key=value ...]

Two workers of a private Ray fine-tune a small random encoder on synthetic audio, with dropout, under ZeRO-2. A
checkpoint follows every step, so that kills also land in the middle of writing one. Ray Train replaces killed workers.
Now and then the command itself is killed, and typed again. Nearly all the time goes into starting workers.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from novadist.preparation.prepare import prepare
from novadist.preparation.synthetic import write_corpus
from tests.runtime.runs import ON_RAY, arguments, assert_identical, job_of, on_two_ranks, wait_until, workers_among
from tests.tiny_encoders import save_tiny_encoder

MAX_STEPS_BETWEEN = 2
VICTIMS = {"one worker": 0.55, "both workers": 0.3, "the command": 0.15}


def settings(folder: Path, steps: int) -> list[str]:
    for name in ("bursts", "speech"):
        prepare(write_corpus(folder / "raw" / name, speech=name == "speech", speakers=5, takes=1), folder / name)
    return [
        *(f"data.source={folder / 'bursts'}", f"data.target={folder / 'speech'}", f"data.cache_dir={folder / 'cache'}"),
        *(f"encoder.name={save_tiny_encoder('wav2vec2', folder / 'encoder')}", "encoder.layers=1"),
        *("encoder.freeze=false", "encoder.dropout=0.1", "data.max_seconds=0.8", "train.restart_codes=3"),
        *("train.batch_size=6", "train.epochs=1000", f"train.max_steps={steps}", "run.checkpoint_minutes=0"),
    ]


def newest_checkpoint(run: Path) -> int:
    return max((int(path.name[5:]) for path in run.glob("checkpoints/step-*")), default=0)


def new_workers(command: psutil.Popen, earlier: set[int]) -> list[psutil.Process]:
    def both() -> list[psutil.Process]:
        found = [each for each in workers_among(command.children(recursive=True)) if each.pid not in earlier]
        return found if len(found) == 2 else []

    return wait_until(both, process=command, pause=0.3)


def await_random_moment(run: Path, command: psutil.Popen, rng: random.Random) -> str:
    """Moments are drawn in the run's own time, so that they spread alike on a slow machine and a fast one."""
    began, reached = time.monotonic(), newest_checkpoint(run)
    if rng.random() < 0.25:
        time.sleep(rng.uniform(0, 2))
        return "while starting"
    for step in range(reached + 1, reached + 2 + rng.randint(1, MAX_STEPS_BETWEEN)):
        began = time.monotonic()
        wait_until(lambda: newest_checkpoint(run) >= step, process=command)  # noqa: B023 (called at once)
    time.sleep(rng.uniform(0, time.monotonic() - began))  # anywhere in a step as long as the last
    return "in training"


def kill_at_random(words: list[str], run: Path, kills: int, rng: random.Random) -> Counter[str]:
    """Returns once the run has finished."""

    def start() -> psutil.Popen:
        return psutil.Popen([sys.executable, "-m", "novadist.train", *words], stdout=subprocess.DEVNULL)

    command, earlier, counts = start(), set[int](), Counter[str]()
    try:
        for number in range(1, kills + 1):
            workers = new_workers(command, earlier)
            earlier |= {worker.pid for worker in workers}
            moment = await_random_moment(run, command, rng)
            (victim,) = rng.choices(list(VICTIMS), list(VICTIMS.values()))
            assert not (run / "summary.json").exists(), "the run ended before the kill"
            for process in {"one worker": rng.sample(workers, 1), "both workers": workers}.get(victim, [command]):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            torn = moment == "in training" and any(run.glob("checkpoints/.*.partial"))
            counts.update([victim, moment, *["during a checkpoint"] * torn])
            print(f"{number}: killed {victim} {moment}, at step {newest_checkpoint(run)}", flush=True)
            if victim == "the command":
                command.wait()
                command = start()
        assert command.wait() == 0
    finally:
        with suppress(psutil.NoSuchProcess):
            command.kill()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp:
        killed, alone = Path(temp, "killed"), Path(temp, "alone")
        # The workers of a killed command go on for some steps, until they miss it.
        keys = [*settings(Path(temp), 10 * args.kills + 20), *ON_RAY, "cluster.device=cpu", "cluster.cores=1"]
        keys += [f"cluster.restarts={args.kills}", *args.overrides]
        words = arguments(["paper"], [*keys, f"run.dir={killed}"])
        counts = kill_at_random(words, killed, args.kills, random.Random(args.seed))
        assert_identical(killed, on_two_ranks(job_of(["paper"], [*keys, f"run.dir={alone}"])))
    print(f"Bit-identical after {args.kills} kills: {dict(counts)}")


if __name__ == "__main__":
    main()
