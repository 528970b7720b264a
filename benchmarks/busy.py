"""CPU time alone and beside busy processes: `python -m benchmarks.busy SOURCE TARGET`. Run it on a quiet machine.

SOURCE and TARGET are prepared datasets. Features are cached first, so training is thousands of small operations, in
which spinning costs the most. Prediction runs the encoder. CPU time is that of the command and all its descendants.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

# PyTorch first, so that it is too late for any environment variable.
API = """import sys, numpy, torch, novadist
settings = dict(word.split("=") for word in sys.argv[1:])
novadist.train(*(settings.pop(key) for key in ("data.source", "data.target", "run.dir")), settings=settings)"""
CASES = ("inprocess", "api", "ray", "sweep", "evaluate")


def measure(words: list[str], busy: int) -> tuple[float, float]:
    """Seconds of CPU and by the clock. Ray's processes are sampled, since nobody waits for them."""
    used: dict[psutil.Process, float] = {}
    with ExitStack() as stack:
        for _ in range(busy):
            loop = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", loop])).kill)
        output, started = stack.enter_context(tempfile.TemporaryFile("w+")), time.monotonic()
        command = psutil.Popen([sys.executable, *words], stdout=output, stderr=output)
        while command.poll() is None:
            with suppress(psutil.Error):
                for process in (command, *command.children(recursive=True)):
                    used[process] = sum(process.cpu_times()[:2])
            time.sleep(0.1)
        if command.returncode:
            output.seek(0)
            sys.exit(output.read())
        return sum(used.values()), time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--busy", type=int, default=2, help="how many busy processes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (work / "space.yaml").write_text("space:\n  seed: [0, 1]\n")
        data = [f"data.source={args.source}", f"data.target={args.target}", "encoder.name=whisper-tiny"]
        settings, train = [*data, *args.overrides], ["-m", "novadist", "train"]
        measure([*train, *settings, "cluster.launcher=inprocess", "train.max_steps=1", f"run.dir={work / 'first'}"], 0)
        starts = {
            "inprocess": [*train, "cluster.launcher=inprocess"],
            "api": ["-c", API],
            "ray": train,
            "sweep": ["-m", "novadist", "tune", "--config", str(work / "space.yaml")],
        }
        evaluate = ["-m", "novadist", "evaluate", str(work / "first" / "model"), args.target]
        print(f"| | CPU alone | Beside {args.busy} busy | Ratio | Clock, alone and beside |\n|---|---|---|---|---|")
        for case in args.only:
            (alone, quick), (beside, slow) = (
                measure(
                    [*starts[case], *settings, f"run.dir={work}/{case}{busy}"] if case in starts else evaluate, busy
                )
                for busy in (0, args.busy)
            )
            times = f"{alone:.1f} s | {beside:.1f} s | {beside / alone:.2f} | {quick:.0f} s, {slow:.0f} s"
            print(f"| {case} | {times} |", flush=True)


if __name__ == "__main__":
    main()
