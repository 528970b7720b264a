"""The tables of docs/performance.md.

    python -m venv PEERS && PEERS/bin/pip install -r benchmarks/speed/requirements.txt
    python -m benchmarks.speed SOURCE.csv TARGET.csv [TARGET.csv ...] WORK --peers PEERS [--peer-clips 40]

The manifests list real bursts and speech. Run it from a git checkout, on a quiet machine. Both sides get all the cores
that the command may use, so limit those with taskset. The peers for Whisper run on CPUs: hide any GPU from their parts.

Results are kept in WORK, so an interrupted command continues. `--only` measures its parts anew, and takes what they
need of other parts from WORK. The times of Whisper's peers belong to the part `peers`.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch

from benchmarks.speed import cached, export, peaks, prediction, preparation, scaling, training, whisper_peers
from benchmarks.speed.common import BASE, COUNTS, Row, Setup
from novadist.environment import usable_cores

Part = Callable[[Setup], Iterable[Row]]


def _keeping_rows(parts: dict[str, Part]) -> dict[str, Part]:
    """For parts that share no measurement with others."""

    def rows(name: str, setup: Setup) -> Iterable[Row]:
        return map(Row._make, setup.kept(name, "rows", lambda: list(parts[name](setup))))

    return {name: partial(rows, name) for name in parts}


PARTS: dict[str, Part] = {
    "peaks": peaks.peaks,
    "peers": whisper_peers.peers,
    "single": prediction.single,
    **{name: partial(prediction.starter, name) for name in COUNTS},
    "features": prediction.features,
    "release": prediction.release,
    "cached": cached.cached,
    "export": export.export,
    "float": prediction.float_path,
    "wav2vec2": prediction.wav2vec2,
    **_keeping_rows({"fine-tuning": training.fine_tuning}),
}
MORE_PARTS = _keeping_rows(
    {
        "architectures": training.architectures,
        "odd-clips": training.odd_clips,
        "frozen": training.frozen,
        "workers": scaling.workers,
        "preparing": preparation.preparing,
        "starting": scaling.starting,
        "growth": scaling.growth,
    }
)
WITHOUT_PEERS = {"peaks", "cached", "release", "float", "wav2vec2", "fine-tuning", *MORE_PARTS}
NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}


def _parser() -> argparse.ArgumentParser:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, count in (("source", None), ("targets", "+"), ("work", None)):
        parser.add_argument(name, type=path, nargs=count)
    parser.add_argument("--peers", type=path, default=Path(), help="the peers' virtual environment")
    parser.add_argument("--peer-clips", type=int, help="Whisper's peer runs this many clips, and its time is scaled up")
    parser.add_argument("--only", nargs="+", choices=PARTS | MORE_PARTS, default=[])
    parser.add_argument("--all", action="store_true", help=f"add {', '.join(MORE_PARTS)}, which need 20 GiB of memory")
    parser.add_argument("--quick", action="store_true", help="a few clips, to see that the main parts work")
    parser.add_argument("--repeats", type=int, default=2, help="for fine-tuning, and the parts of --all")
    parser.add_argument("--encoder", default=BASE, help="a copy of wav2vec2-base, for a machine without the Hub")
    return parser


def main() -> int:
    parser = _parser()
    options = vars(parser.parse_args())
    only, everything = options.pop("only"), options.pop("all")
    setup, parts = Setup(**options | {"targets": tuple(options["targets"])}), PARTS | MORE_PARTS
    names = only or list(parts if everything else PARTS)
    if set(names) - WITHOUT_PEERS and not (setup.peers / "bin" / "ct2-transformers-converter").exists():
        parser.error("--peers needs a virtual environment with benchmarks/speed/requirements.txt. See --help.")
    inputs = "\n".join(map(str, (setup.source, *setup.targets, setup.encoder)))
    if (setup.made("inputs", lambda folder: (folder / "list").write_text(inputs)) / "list").read_text() != inputs:
        parser.error(f"{setup.work} was made from other manifests or another encoder. Name a new folder.")
    for name in only:
        shutil.rmtree(setup.results(name), ignore_errors=True)

    os.environ.pop("OMP_NUM_THREADS", None)
    torch.set_num_threads(usable_cores())
    os.environ |= NO_TELEMETRY | {"NOVADIST_CACHE": str(setup.work / "cache")}
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])  # so that every process runs this checkout
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or an import that looks for a GPU would spoil the forks
    multiprocessing.set_forkserver_preload(
        ["benchmarks.speed.scaling", "transformers.models.wav2vec2.modeling_wav2vec2"]
    )
    print("| Work | novadist | Peer | Result | Share of the peak |\n| --- | --- | --- | --- | --- |")
    failed = []
    for name in names:
        started = time.perf_counter()
        try:
            for row in parts[name](setup):
                print(f"| {' | '.join(row)} |", flush=True)
        except Exception:  # the other parts are still worth their time
            traceback.print_exc()
            failed.append(name)
        print(f"{name} took {time.perf_counter() - started:.0f} s", file=sys.stderr)
    if failed:
        print(f"These parts failed: {' '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
