"""A dataset that is bound for S3 is made on this machine's disk, uploaded, and deleted here."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from novadist.data.workspace import SHARDS, UNFINISHED, check_free
from novadist.storage.lease import held
from novadist.storage.s3 import S3Path
from novadist.storage.settings import local_cache_folder


@contextmanager
def staged_for(out: S3Path, inputs: str) -> Iterator[Path]:
    """A local folder, which becomes `out` if the block succeeds. Otherwise it stays, for the same `inputs`."""
    check_free(out)
    staged = local_cache_folder() / "uploads" / hashlib.sha256(f"{out} {inputs}".encode()).hexdigest()[:16]
    with held(out / UNFINISHED, f"Another novadist prepare is writing to {out}."):
        check_free(out)
        yield staged
        (out / SHARDS).remove()  # an earlier attempt may have had other inputs
        out.upload(staged)
    (out / UNFINISHED).remove()
    shutil.rmtree(staged)
