"""Finding the folder from which a manifest's relative paths start."""

import os
import re
import unicodedata
from pathlib import Path

from novadist.errors import NovadistError

# SpeechBrain writes {data_root} in JSON and $data_root in CSV, and fills them in when it loads the file.
PLACEHOLDER = re.compile(r"(?:\$?\{\w+\}|\$(?:data|root)\w*)/+", re.IGNORECASE)


def without_placeholder(path: str) -> str:
    found = PLACEHOLDER.match(path)
    return path[found.end() :] if found else path


def find_root(manifest: Path, paths: list[str]) -> Path:
    """The manifest's folder, unless none of these paths is there and some are in a place where toolkits keep them."""
    folder = manifest.parent
    relative = [name for name in map(without_placeholder, paths) if name and not Path(name).is_absolute()]
    # Common Voice has clips/. EmoBox's paths start above the manifest, and NeMo's where the command is run.
    for root in (folder, folder / "clips", *folder.resolve().parents, Path()):
        if any(os.path.isfile(locate(str(root), name)) for name in relative):  # noqa: PTH113 (never raises)
            return root
    if unfilled := next(filter(PLACEHOLDER.match, paths), None):
        raise NovadistError(
            f"{manifest} has paths such as {unfilled!r}, and {without_placeholder(unfilled)!r} is not in its folder, "
            f"above it or in the current one. Run the command in the folder that {unfilled.split('/')[0]} stands for."
        )
    return folder


def locate(root: str, path: str) -> str:
    # Not pathlib, which takes seconds for a million rows.
    file = os.path.join(root, path)  # noqa: PTH118
    if path.isascii():
        return file
    # macOS stores é in file names as two characters, and spreadsheets store it as one.
    spellings = (os.path.join(root, unicodedata.normalize(form, path)) for form in ("NFC", "NFD"))  # noqa: PTH118
    return next(filter(os.path.exists, [file, *spellings]), file)
