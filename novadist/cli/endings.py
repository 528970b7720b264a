"""The format of an output file, which must be the one that its name promises."""

from collections.abc import Sequence
from pathlib import Path

from novadist.errors import NovadistError

ALIASES = {"ndjson": "jsonl", "pq": "parquet", "htm": "html"}
TEXT_ENDINGS = ("txt", "text", "log")
NEUTRAL_ENDINGS = ("out", "dat", "tmp")


def output_format(output: Path | None, formats: Sequence[str], asked: str | None = None) -> str:
    """The one of `formats` that the ending names, else the one `asked` for, else the first."""
    ending = output.suffix.lower()[1:] if output else ""
    named = ALIASES.get(ending, ending)
    if named in formats:
        if asked not in (None, named):
            raise NovadistError(f"--format {asked} contradicts the name {output}. Leave it out, or change the ending.")
        return named
    chosen = asked or formats[0]
    # A date or a version after the last dot names no format.
    is_neutral = not ending or ending in NEUTRAL_ENDINGS or ending.removeprefix("v").replace("-", "").isdigit()
    if is_neutral or (ending in TEXT_ENDINGS and chosen != "parquet"):
        return chosen
    endings = ", ".join(".txt" if name == "table" else f".{name}" for name in ([asked] if asked else formats))
    advice = " Spreadsheet programs open .csv." if ending.startswith(("xls", "ods", "numbers")) else ""
    raise NovadistError(f"{output} would not be a true .{ending} file. End its name in {endings}.{advice}")
