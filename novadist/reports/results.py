"""The files that show scores. They are kept in step with the datasets' labels, and written only if they change."""

import io
import logging
from typing import Any, NamedTuple

from novadist.evaluation.summary import Results
from novadist.inference.card import with_scores
from novadist.inference.saved import LABELLED_AUDIO, Calibration, read_model_description, write_model_description
from novadist.reports import run_page
from novadist.reports.pages import REPORT
from novadist.storage.files import atomic, write_description
from novadist.storage.paths import AnyPath, remove
from novadist.text import latex_table, markdown_table, markdown_text, write_csv
from novadist.training.job import Job
from novadist.training.labelled_audio import labelled_audio
from novadist.training.run_folder import VERSION
from novadist.training.scoring import is_stored, score_again
from novadist.training.start_from import stored_config

log = logging.getLogger(__name__)


class Table(NamedTuple):
    """The results of a sweep or study."""

    header: list[str]
    rows: list[list[str]]
    left: int
    """How many of the first columns are text, and so aligned to the left."""
    caption: str
    records: list[dict[str, Any]]
    """The same rows for programs: one number to a cell, in full precision."""


def write_text(path: AnyPath, text: str) -> None:
    """A file that already has this text is not touched."""
    if not path.exists() or path.read_bytes() != text.encode():
        with atomic(path) as draft:
            draft.write_bytes(text.encode())


def write_results(folder: AnyPath, table: Table, page: str) -> None:
    """A sweep's or study's table in three formats, and its report."""
    csv = io.StringIO()
    write_csv(csv, list(table.records[0]), (record.values() for record in table.records))
    write_text(folder / "results.md", f"{markdown_table(table.header, table.rows)}\n\n{markdown_text(table.caption)}\n")
    write_text(folder / "results.csv", csv.getvalue())
    write_text(folder / "results.tex", latex_table(table.header, table.rows, table.left, table.caption))
    write_text(folder / REPORT, page)


def update_model(folder: AnyPath, job: Job, summary: dict[str, Any]) -> None:
    """The card's scores and the temperature. The weights never change."""
    description, calibration = read_model_description(folder), Calibration(**summary["calibration"])
    if description.calibration != calibration:
        write_model_description(folder, description.model_copy(update={"calibration": calibration}))
    if (card := folder / "README.md").exists():
        write_text(card, with_scores(card.read_bytes().decode().replace("\r\n", "\n"), summary))
    if not (folder / LABELLED_AUDIO).exists():
        with atomic(folder / LABELLED_AUDIO, durable=True) as draft:
            draft.write_bytes(labelled_audio(job).as_bytes())


def _update_data_paths(job: Job) -> None:
    """Corrected labels may be in a new folder, which `novadist report` must then read too."""
    stored = stored_config(job.folder)
    paths = {key: job.config.flat()[key] for key in ("data.source", "data.target", "data.labels")}
    if not paths.items() <= stored.flat().items():
        write_text(job.folder / "config.yaml", stored.changed(paths).as_yaml())


def update_scores(job: Job) -> Results:
    """Score a finished run again."""
    results = score_again(job)
    _update_data_paths(job)
    if (job.folder / "model" / "model.json").exists():
        update_model(job.folder / "model", job, results.summary)
    if not is_stored(job, results.summary):
        remove(job.folder / REPORT)  # so that it can never show the old scores
        write_description(job.folder, "summary", VERSION, results.summary)
    return results


def update_results(job: Job) -> dict[str, Any]:
    """Score a finished run again, and write its report. Returns the summary."""
    results = update_scores(job)
    try:
        write_text(job.folder / REPORT, run_page.run_page(job, results))
    except Exception as error:  # the run has succeeded whatever happens here
        log.warning("The run is finished, but %s could not be written: %r", REPORT, error)
    return results.summary
