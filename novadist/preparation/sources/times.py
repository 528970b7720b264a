"""Start and end times as people write them."""

import re
from collections.abc import Iterable

from novadist.errors import NovadistError

# A mark followed by three digits may also separate thousands.
MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
CLOCK = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)s?")


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Which of `.` and `,` these cells certainly use as a decimal mark."""
    certain = (cell for cell in cells if not MAYBE_THOUSANDS.fullmatch(cell))
    return {marks[-1] for cell in certain if (marks := re.findall("[.,]", cell))}


def parse_seconds(text: str, marks: set[str], place: str) -> float:
    """Seconds from `75.5`, `75,5`, `1:15.5` or `0:01:15,5`. `marks` are the `decimal_marks` of the whole table."""
    number = re.sub(r"[\s']", "", text)
    if MAYBE_THOUSANDS.fullmatch(number) and (marks or {"."}) != {number[-4]}:
        raise NovadistError(
            f"{place}: the time {text} could be {number[:-4]}.{number[-3:]} or {number[:-4]}{number[-3:]} seconds. "
            "Write all times with a decimal point and no thousands separator."
        )
    if "," in number and "." in number:
        number = number.replace(min(".,", key=number.rfind), "")
    match = CLOCK.fullmatch(number.replace(",", "."))
    if match is None:
        raise NovadistError(f"{place}: {text!r} is not a time. Write seconds (75.5) or minutes and seconds (1:15.5).")
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return 3600 * hours + 60 * minutes + seconds


class Times:
    """Reads a table's times row by row. Whether `1,234` was clear shows only at the end, in `check`."""

    def __init__(self) -> None:
        self._marks: set[str] = set()
        self._doubtful: dict[str, tuple[str, str]] = {}

    def notice(self, text: str) -> None:
        """Learn the decimal mark from a cell."""
        self._marks |= decimal_marks([text])

    def seconds(self, text: str, place: str) -> float:
        if not MAYBE_THOUSANDS.fullmatch(number := re.sub(r"[\s']", "", text)):
            self.notice(text)
            return parse_seconds(text, self._marks, place)
        self._doubtful.setdefault(number[-4], (text, place))
        return parse_seconds(text, {number[-4]}, place)

    def check(self) -> None:
        for text, place in self._doubtful.values():
            parse_seconds(text, self._marks, place)
