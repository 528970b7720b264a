"""The table of docs/performance.md.

    python -m benchmarks.speed SOURCE.csv TARGET.csv WORK [--only NAME ...] [--repeats 2] [--encoder FOLDER]

The manifests list real audio in five classes. Run it on a quiet machine; it needs about 20 GiB of memory.
Both sides use the GPU if there is one.
"""

import argparse
import multiprocessing
import os
from pathlib import Path

from benchmarks.speed import prediction, preparation, scaling, training
from benchmarks.speed.common import BASE, Setup

PARTS = {
    "fine-tuning": training.fine_tuning,
    "architectures": training.architectures,
    "odd-clips": training.odd_clips,
    "frozen": training.frozen,
    "workers": scaling.workers,
    "predicting": prediction.predicting,
    "preparing": preparation.preparing,
    "starting": scaling.starting,
    "growth": scaling.growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("source", "target", "work"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--encoder", default=BASE, help="a copy of wav2vec2-base, for a machine without the Hub")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or an import that looks for a GPU would spoil the forks
    multiprocessing.set_forkserver_preload(
        ["benchmarks.speed.scaling", "transformers.models.wav2vec2.modeling_wav2vec2"]
    )
    setup = Setup(arguments.source, arguments.target, arguments.work, arguments.repeats, arguments.encoder)
    print("| Work | novadist | Peer | Result |\n| --- | --- | --- | --- |")
    for name in arguments.only:
        for row in PARTS[name](setup):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
