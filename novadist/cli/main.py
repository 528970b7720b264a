"""The `novadist` command."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from novadist import __version__
from novadist.cli.signals import Terminated, unwinding_on_signals
from novadist.errors import NovadistError
from novadist.storage.disk_errors import explaining_disk_errors
from novadist.storage.temporary import remove_abandoned
from novadist.text import printable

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


def _printable_lines(message: str) -> str:
    return "\n".join(map(printable, message.split("\n")))


def _say(message: str) -> None:
    """Messages quote users' names and labels, which the terminal must not obey."""
    with suppress(OSError):  # after SIGHUP there is no terminal
        print(_printable_lines(message), file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(_printable_lines(message))


def _run(name: str, arguments: list[str]) -> int:
    command = importlib.import_module(f"novadist.cli.{name}")
    parser = _Parser(prog=f"novadist {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    return int(command.run(parser.parse_intermixed_args(arguments)))


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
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

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    try:
        with unwinding_on_signals(), explaining_disk_errors():
            remove_abandoned()
            status = _run(chosen.command, chosen.arguments)
            sys.stdout.flush()  # here, where a full disk still gets its message
            return status
    except BrokenPipeError:  # the reader, such as `head`, has enough
        return 141
    except (NovadistError, OSError) as error:
        _say(f"error: {error}")
        return 1
    except KeyboardInterrupt as interrupt:
        _say("Interrupted.")
        return 128 + interrupt.signal_number if isinstance(interrupt, Terminated) else 130
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # Python's last flush must not complain as well
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
