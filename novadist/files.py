"""Files and folders that appear whole or not at all, and the versions of stored formats."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from novadist.errors import NovadistError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A hidden path beside `path`. The file or folder written there takes `path`'s place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_description(folder: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    """Write KIND.json, which says what a stored folder holds and in which version of its format."""
    described = {"format": f"novadist-{kind}", "version": version, **content}
    with atomic(folder / f"{kind}.json") as draft:
        draft.write_text(json.dumps(described, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_description(folder: Path, kind: str, newest_version: int, advice: str = "") -> dict[str, Any]:
    """The content of KIND.json. `advice` tells someone who named the wrong folder what to do."""
    path = folder / f"{kind}.json"
    if not folder.exists():
        raise NovadistError(f"The {kind} folder {folder} does not exist.")
    if not path.is_file():
        raise NovadistError(f"{folder} is not a novadist {kind}: it has no {path.name}. {advice}".strip())
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        if content["format"] != f"novadist-{kind}":
            raise ValueError(f"its format is {content['format']!r}")
        too_new = content["version"] > newest_version
    except (ValueError, KeyError, TypeError) as error:
        raise NovadistError(f"{path} is damaged, or not written by novadist ({error}).") from error
    if too_new:
        raise NovadistError(
            f"{folder} is in version {content['version']} of the {kind} format, and this novadist reads up to "
            f"version {newest_version}. Upgrade novadist."
        )
    return content
