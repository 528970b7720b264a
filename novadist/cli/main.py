"""The `novadist` command."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from novadist import __version__
from novadist.errors import NovadistError

# Each is a module in this package, with `add_arguments(parser)` and `run(arguments) -> exit code`.
COMMANDS = {
    "prepare": "turn a folder of audio or a manifest into a dataset",
    "inspect": "show what a dataset holds, and check it",
    "train": "train on a labelled source and adapt to an unlabelled target",
    "tune": "search for the settings that suit a target, without its labels",
    "study": "compare variants over targets, encoders and seeds, as a table",
    "report": "write the HTML report of a finished run or trial",
    "evaluate": "score a model on a labelled dataset",
    "predict": "name the emotion in audio files",
    "suggest": "list the target clips most worth labelling",
    "demo": "run the whole job on synthetic audio",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="novadist",
        description="Speech emotion recognition for languages with no emotion labels.",
        epilog="commands:\n" + "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"novadist {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the commands below")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see `novadist COMMAND --help`")
    argv = sys.argv[1:] if argv is None else argv
    chosen = parser.parse_args(argv or ["--help"])

    command = importlib.import_module(f"novadist.cli.{chosen.command}")
    command_parser = argparse.ArgumentParser(prog=f"novadist {chosen.command}", description=COMMANDS[chosen.command])
    command.add_arguments(command_parser)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    try:
        return int(command.run(command_parser.parse_intermixed_args(chosen.arguments)))
    except BrokenPipeError:
        # The reader, such as `head`, has enough. Python's last flush must not complain either.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (NovadistError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
