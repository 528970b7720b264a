"""`novadist export`."""

import argparse
import sys
from pathlib import Path

from novadist.cli.arguments import add_model
from novadist.text import lines


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("file", type=Path, metavar="FILE.onnx", help="a new file to write")
    parser.add_argument(
        "--like", metavar="NAME", help="the training dataset that the audio will resemble (default: the target)"
    )
    parser.add_argument(
        "--precision", choices=("int8", "fp32"), default="int8", help="of the encoder's weights (default: int8)"
    )


def run_export(arguments: argparse.Namespace) -> int:
    if sys.stderr.isatty():
        print("Exporting, which takes about a minute.", file=sys.stderr)

    from novadist.inference.exporting.export import export

    classes = export(arguments.model, arguments.file, arguments.like, arguments.precision)
    size = arguments.file.stat().st_size / 1e6
    print(lines(f"Wrote {arguments.file} ({size:,.1f} MB). Its probabilities are those of: {', '.join(classes)}."))
    return 0
