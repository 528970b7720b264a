"""Keeping all that shows a finished run's scores in step with its datasets' labels."""

import logging
from typing import Any

from novadist.inference.card import with_scores
from novadist.inference.saved import LABELLED_AUDIO, Calibration, read_model_description, write_model_description
from novadist.reports import run_page
from novadist.reports.table_files import write_text
from novadist.storage.files import atomic, write_description
from novadist.storage.paths import AnyPath, remove
from novadist.training.job import Job
from novadist.training.run_folder import VERSION
from novadist.training.scored_sets import labelled_audio
from novadist.training.start_from import stored_config
from novadist.training.summary import Results, is_stored, score_again

log = logging.getLogger(__name__)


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


def _update_places(job: Job) -> None:
    """Corrected labels may be in a new folder, which `novadist report` must then read too."""
    stored = stored_config(job.folder)
    places = {key: job.config.flat()[key] for key in ("data.source", "data.target", "data.labels")}
    if not places.items() <= stored.flat().items():
        write_text(job.folder / "config.yaml", stored.changed(places).as_yaml())


def _write_report(job: Job, results: Results) -> None:
    """The run has succeeded whatever happens here."""
    try:
        write_text(job.folder / run_page.REPORT, run_page.run_page(job, results))
    except Exception as error:
        log.warning("The run is finished, but %s could not be written: %r", run_page.REPORT, error)


def update_scores(job: Job) -> Results:
    """Score a finished run again. Only files whose content changes are written."""
    results = score_again(job)
    _update_places(job)
    if (job.folder / "model" / "model.json").exists():
        update_model(job.folder / "model", job, results.summary)
    if not is_stored(job, results.summary):
        remove(job.folder / run_page.REPORT)  # so that it can never show the old scores
        write_description(job.folder, "summary", VERSION, results.summary)
    return results


def update_results(job: Job) -> dict[str, Any]:
    """The same, and the report too. Returns the summary."""
    results = update_scores(job)
    _write_report(job, results)
    return results.summary
