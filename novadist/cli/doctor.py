"""`novadist doctor`."""

import argparse
import sys
from contextlib import ExitStack

from novadist.errors import NovadistError
from novadist.text import lines


def add_doctor_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "novadist doctor [--verbose] [run.dir=DIR] [key=value ...]"
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="run.dir, a folder that all nodes should share (default: this one), and the keys under cluster and zero",
    )
    parser.add_argument("--verbose", action="store_true", help="show what Ray, NCCL and DeepSpeed print")


def run_doctor(arguments: argparse.Namespace) -> int:
    from novadist.training.config import parse_overrides, validate

    values = parse_overrides(arguments.overrides)
    config = validate({"cluster.timeout_minutes": 2} | values)
    if unused := [key for key in values if not key.startswith(("cluster.", "zero.", "run.dir"))]:
        raise NovadistError(f"doctor takes run.dir and the keys under cluster and zero, and not {unused[0]}.")
    if config.cluster.launcher != "ray":
        raise NovadistError("doctor checks workers under Ray. Leave cluster.launcher out.")

    from novadist.runtime.doctor import diagnose
    from novadist.runtime.logs import redirect_output
    from novadist.storage.paths import scratch

    print("Checking. This takes about a minute.", file=sys.stderr)
    with ExitStack() as stack:
        if not arguments.verbose:
            stack.enter_context(redirect_output(stack.enter_context(scratch("doctor.log"))))
        findings = list(diagnose(config))
    for finding in findings:
        print(f"{finding.verdict:7}{finding.check:12}" + lines(finding.text).replace("\n", "\n" + " " * 19))
    faulty = any(finding.verdict == "FAULT" for finding in findings)
    print(
        "Mend the fault, and try again." + " --verbose shows more." * (not arguments.verbose)
        if faulty
        else "All is well."
    )
    return int(faulty)
