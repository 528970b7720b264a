"""`novadist report`."""

import argparse
import sys

from novadist.cli.arguments import add_output, opened_output
from novadist.cli.endings import output_format


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a finished run's folder, or trials/NUMBER/run in a sweep or study")
    add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    output_format(arguments.output, ["html"])

    from novadist.errors import NovadistError
    from novadist.reports.run_page import run_page
    from novadist.storage.files import read_description
    from novadist.storage.paths import as_path
    from novadist.threads import sharing_cores
    from novadist.training import run_folder
    from novadist.training.format_1 import upgraded
    from novadist.training.job import plan_job
    from novadist.training.start_from import stored_config
    from novadist.training.summary import is_stored, score_again

    folder = as_path(arguments.run)
    described = read_description(folder, "run", run_folder.VERSION, "In a sweep or study, name trials/NUMBER/run.")
    if not (folder / "summary.json").exists():
        raise NovadistError(f"The run in {folder} has not finished, so it has no report.")
    job = plan_job(stored_config(folder).changed({"run.dir": str(folder)}))
    if changed := [key for key, value in upgraded(described["identity"]).items() if job.identity().get(key) != value]:
        raise NovadistError(f"The report needs the run's datasets and encoder, and these have changed: {changed[0]}.")
    results = score_again(job)
    with sharing_cores(), opened_output(arguments.output) as output:
        output.write(run_page(job, results))
    if not is_stored(job, results.summary):
        print(
            "This report has the scores for today's labels. To bring the run's own files up to date, repeat the "
            "command that made it.",
            file=sys.stderr,
        )
    return 0
