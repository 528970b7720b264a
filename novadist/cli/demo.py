"""`novadist demo`: the real job, on audio that it makes up."""

import argparse
import shlex
import time
from pathlib import Path

from novadist.errors import NovadistError

ENCODER = "whisper-tiny"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", help="a new folder to work in (default: runs/demo-TIME)")
    parser.add_argument("--download-only", action="store_true", help="fetch the demo's encoder, and stop")


def run(arguments: argparse.Namespace) -> int:
    from novadist.encoders.hub import checkpoint_folder

    checkpoint_folder(ENCODER)
    if arguments.download_only:
        return 0

    from novadist.cli.main import main
    from novadist.preparation.synthetic import write_corpus
    from novadist.runtime.resources import this_machine

    folder = arguments.folder or Path("runs") / time.strftime("demo-%Y%m%d-%H%M%S")
    if folder.exists() and any(folder.iterdir()):
        raise NovadistError(f"{folder} is not empty. Name a new folder for the demo.")
    print("The demo's audio is SYNTHETIC. Its scores show that the job works, and say nothing about real speech.")
    bursts = write_corpus(folder / "audio" / "bursts", speech=False, speakers=10, takes=4)
    speech = write_corpus(folder / "audio" / "speech", speech=True, speakers=6, takes=4)
    data = [f"data.source={folder / 'bursts'}", f"data.target={folder / 'speech'}", f"run.dir={folder / 'run'}"]
    workers = [f"cluster.workers={min(2, this_machine().cores)}", "cluster.device=cpu", "zero.stage=2"]
    commands: list[list[object]] = [
        ["prepare", bursts, folder / "bursts"],
        ["prepare", speech, folder / "speech"],
        ["train", *data, f"encoder.name={ENCODER}", *workers],
        ["evaluate", folder / "run" / "model", folder / "speech"],
        ["predict", folder / "run" / "model", *sorted(speech.parent.glob("*.wav"))[:5]],
    ]
    for command in commands:
        words = [str(word) for word in command]
        print(f"\n$ novadist {shlex.join(words)}", flush=True)
        if code := main(words):
            return code
    return 0
