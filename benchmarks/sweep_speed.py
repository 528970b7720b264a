"""A sweep's time beside that of the same trials as separate `novadist train` commands.

    python -m benchmarks.sweep_speed SOURCE TARGET [--encoders whisper-tiny whisper-base] [key=value ...]

The sweep is `quick` on each encoder, from an empty feature cache. One trial for each encoder is then timed as a
command of its own, with an empty cache and no early stopping, and counted for all trials of that encoder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from novadist.encoders.hub import checkpoint_folder
from novadist.sweeps.trial_store import read_trials


def timed(command: str, folder: Path, settings: list[str]) -> float:
    own = [f"run.dir={folder / 'run'}", f"data.cache_dir={folder / 'cache'}"]
    started = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", f"novadist.{command}", *settings, *own], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("overrides", nargs="*", help="training keys for both sides")
    parser.add_argument("--encoders", nargs="+", default=["whisper-tiny", "whisper-base"])
    arguments = parser.parse_intermixed_args()
    shared = [f"data.source={arguments.source}", f"data.target={arguments.target}", *arguments.overrides]
    for encoder in arguments.encoders:
        checkpoint_folder(encoder)  # a download counts for neither side

    with tempfile.TemporaryDirectory() as name:
        work, space = Path(name), f"space.encoder.name=[{', '.join(arguments.encoders)}]"
        together, apart = timed("tune", work / "sweep", ["--config", "quick", space, *shared]), 0.0
        trials = read_trials(work / "sweep" / "run")
        stopped = sum(trial.state == "stopped" for trial in trials)
        print(
            f"sweep: {together:.0f} s for {len(trials)} trials, {stopped} stopped early; load {os.getloadavg()[0]:.1f}"
        )
        for number, encoder in enumerate(arguments.encoders):
            own = [trial for trial in trials if trial.values["encoder.name"] == encoder]
            seconds = timed("train", work / str(number), [*shared, *(f"{k}={v}" for k, v in own[0].values.items())])
            apart += len(own) * seconds
            print(f"one command on {encoder}: {seconds:.0f} s, counted {len(own)} times; load {os.getloadavg()[0]:.1f}")
    print(f"{apart:.0f} s / {together:.0f} s = {apart / together:.1f} times sooner, on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
