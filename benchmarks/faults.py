"""Kill the workers of a run at random moments, and compare its end with that of a run that was left alone.

    python -m benchmarks.faults [--kills 20] [--seed 0] [key=value ...]

Two workers fine-tune a small random encoder on synthetic audio, with dropout, under ZeRO-2. A checkpoint follows
every step, so that kills also land in the middle of writing one. The workers are plain gloo processes, which start
much sooner than Ray's; tests/cluster kills those.
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from novadist.preparation.prepare import prepare
from novadist.preparation.synthetic import write_corpus
from tests.runtime.runs import assert_identical, job_of, on_two_ranks, wait_until
from tests.tiny_encoders import save_tiny_encoder

MAX_STEPS_BETWEEN = 2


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


def await_random_moment(run: Path, rng: random.Random) -> str:
    """Moments are drawn in the run's own time, so that they spread alike on a slow machine and a fast one."""
    began, reached = time.monotonic(), newest_checkpoint(run)
    if rng.random() < 0.25:
        time.sleep(rng.uniform(0, 2))
        return "while starting"
    for step in range(reached + 1, reached + 2 + rng.randint(1, MAX_STEPS_BETWEEN)):
        began = time.monotonic()
        wait_until(lambda: newest_checkpoint(run) >= step, pause=0.005)  # noqa: B023 (called at once)
    time.sleep(rng.uniform(0, time.monotonic() - began))  # anywhere in a step as long as the last
    return "in training"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    args = parser.parse_args()
    rng, counts = random.Random(args.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as temp, ThreadPoolExecutor(1) as thread:
        overrides = [*settings(Path(temp), 4 * args.kills + 5), *args.overrides]
        killed, alone = (job_of(["paper"], [*overrides, f"run.dir={temp}/{name}"]) for name in ("killed", "alone"))
        for number in range(1, args.kills + 1):
            running = thread.submit(on_two_ranks, killed)
            wait_until(lambda: len(multiprocessing.active_children()) == 2)
            workers, moment = multiprocessing.active_children(), await_random_moment(killed.folder, rng)
            victims = rng.sample(workers, rng.randint(1, 2))
            for worker in victims:
                worker.kill()
            assert running.exception() is not None, "the run ended before the kill"
            torn = moment == "in training" and any(killed.folder.glob("checkpoints/.*.partial"))
            counts.update([moment, *["left a torn checkpoint"] * torn])
            print(f"{number}: killed {len(victims)} {moment}, at step {newest_checkpoint(killed.folder)}", flush=True)
        for job in (killed, alone):
            on_two_ranks(job)
        assert_identical(killed.folder, alone.folder)
    print(f"Bit-identical after {args.kills} kills: {dict(counts)}")


if __name__ == "__main__":
    main()
