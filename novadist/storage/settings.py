"""Settings that belong to a machine and not to a run, and so come from its environment."""

import math
import os
from pathlib import Path

from novadist.errors import NovadistError


def number_from(variable: str, default: float) -> float:
    text = os.environ.get(variable) or default
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise NovadistError(f"{variable}={text} must be a number, 0 or more.")


def local_cache_folder() -> Path:
    return Path(os.environ.get("NOVADIST_CACHE") or Path.home() / ".cache" / "novadist").absolute()


def download_limit_bytes() -> int:
    """The most disk that clips from S3 may take."""
    return int(1e9 * number_from("NOVADIST_S3_CACHE_GB", 10))


def patience_seconds() -> float:
    """How long an S3 server may be out of reach."""
    return number_from("NOVADIST_S3_PATIENCE_SECONDS", 120)
