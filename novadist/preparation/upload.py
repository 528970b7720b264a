"""A dataset that is bound for S3 is made on this machine's disk, uploaded, and deleted here."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from novadist.data.dataset import SHARDS, UNFINISHED
from novadist.errors import NovadistError
from novadist.preparation.workspace import check_free
from novadist.storage.disk_errors import DiskError, explaining_disk_errors
from novadist.storage.lock import held
from novadist.storage.paths import remove
from novadist.storage.s3 import S3Path, endpoint
from novadist.storage.settings import local_cache_folder

_DESTINATION = ".destination"


def _remove_staged(uploads: Path, destination: str) -> None:
    """All that was staged for a dataset that now exists, from whatever inputs: no attempt can continue."""
    for note in uploads.glob(f"*{_DESTINATION}"):
        with suppress(OSError):
            if note.read_text(encoding="utf-8") == destination:
                remove(note.with_suffix(""))
                note.unlink()


@contextmanager
def staged_for(out: S3Path, inputs: str) -> Iterator[Path]:
    """A local folder, which becomes `out` if the block succeeds. Otherwise it stays, for the same `inputs`."""
    uploads, destination = local_cache_folder() / "uploads", f"{endpoint()} {out}"
    staged = uploads / hashlib.sha256(f"{out} {inputs}".encode()).hexdigest()[:16]
    if (out / "dataset.json").exists():  # the last attempt may have been killed between its upload and its clean-up
        _remove_staged(uploads, destination)
    check_free(out)
    with held(out / UNFINISHED, f"Another novadist prepare is writing to {out}."):
        check_free(out)
        try:
            with explaining_disk_errors(uploads):
                uploads.mkdir(parents=True, exist_ok=True)
                staged.with_suffix(_DESTINATION).write_text(destination, encoding="utf-8")
            yield staged
        except DiskError as error:
            raise NovadistError(error.saying(staged, "set NOVADIST_CACHE to another folder")) from error
        (out / SHARDS).remove()  # an earlier attempt may have had other inputs
        out.upload(staged)
    (out / UNFINISHED).remove()
    _remove_staged(uploads, destination)
