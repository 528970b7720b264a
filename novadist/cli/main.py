"""The `novadist` command."""

import argparse
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn

from novadist import __version__
from novadist.errors import NovadistError, explaining_disk_errors
from novadist.storage.temporary import remove_abandoned
from novadist.text import lines


class Command(NamedTuple):
    summary: str
    module: str
    """In this package. It has the functions `add_NAME_arguments` and `run_NAME`."""


COMMANDS = {
    "prepare": Command("turn a folder of audio or a manifest into a dataset", "datasets"),
    "inspect": Command("show what a dataset holds, and check it", "datasets"),
    "train": Command("train on a labelled source and adapt to an unlabelled target", "runs"),
    "tune": Command("search for the settings that suit a target, without its labels", "experiments"),
    "study": Command("compare variants over targets, encoders and seeds, as a table", "experiments"),
    "report": Command("write the HTML report of a finished run or trial", "runs"),
    "evaluate": Command("score a model on a labelled dataset", "models"),
    "predict": Command("predict the emotion in audio files", "models"),
    "suggest": Command("list the target clips most worth labelling", "labelling"),
    "export": Command("write a model as one ONNX file, which runs without PyTorch", "export"),
    "doctor": Command("check the GPUs, network and storage of this machine or of a cluster", "doctor"),
    "demo": Command("run the whole job on synthetic audio", "runs"),
}


class Terminated(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP end a command as Ctrl-C does, so that it deletes its drafts and releases its locks.

    A signal that is ignored, as under nohup, or handled already stays so.
    """
    command = os.getpid()

    def handle(number: int, frame: object) -> None:
        if os.getpid() != command:  # a forked worker, whose pool would catch the exception and keep it alive
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif not isinstance(sys.exception(), Terminated):  # `timeout` signals twice, which must not cut the clean-up
            raise Terminated(number)

    allowed = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    numbers = [number for number in allowed if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _print_error(message: str) -> None:
    """Messages quote users' names and labels, which the terminal must not obey."""
    with suppress(OSError):  # after SIGHUP there is no terminal
        print(lines(message), file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(lines(message))


def _run(name: str, arguments: list[str]) -> int:
    command = COMMANDS[name]
    module = importlib.import_module(f"novadist.cli.{command.module}")
    parser = _Parser(prog=f"novadist {name}", description=command.summary)
    getattr(module, f"add_{name}_arguments")(parser)
    return int(getattr(module, f"run_{name}")(parser.parse_intermixed_args(arguments)))


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="novadist",
        description="Speech emotion recognition for languages with no emotion labels.",
        epilog="commands:\n" + "\n".join(f"  {name:10}{command.summary}" for name, command in COMMANDS.items()),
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
        with _unwinding_on_signals(), explaining_disk_errors():
            remove_abandoned()
            status = _run(chosen.command, chosen.arguments)
            sys.stdout.flush()  # here, where a full disk still gets its message
            return status
    except BrokenPipeError:  # the reader, such as `head`, has enough
        return 141
    except (NovadistError, OSError) as error:
        _print_error(f"error: {error}")
        return 1
    except KeyboardInterrupt as interrupt:
        _print_error("Interrupted.")
        return 128 + interrupt.signal_number if isinstance(interrupt, Terminated) else 130
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # Python's last flush must not complain as well
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
