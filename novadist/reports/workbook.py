"""Summaries and timelines as an Excel workbook, written a row at a time."""

from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from novadist.inference.output import PredictionLayout, SummaryLayout, cells
from novadist.inference.prediction import Failure
from novadist.inference.summary import CAUTION, summarise
from novadist.inference.timelines import Timeline
from novadist.text import printable

# Excel's limit, with the header.
MAX_ROWS = 1_048_576
# In characters.
MIN_WIDTH, MAX_WIDTH = 12, 70
TEXT_COLUMNS = ("path", "label", "main_emotion", "reason")
MEANINGS = (
    "Summary has the minutes of each emotion in each recording and channel. They add up to total_minutes.",
    "Timeline has a row for each span, with start and end in seconds, and the probability of each emotion.",
    "channel counts from 0. The sides of a call are 0 and 1, and mono or mixed audio is 0.",
    "unsure is a voice whose likeliest emotion is under --min-confidence. non-speech is music, tones or noise.",
)


class _Table:
    """Rows under a frozen header. When a sheet is full they go on in the next, such as `Timeline 2`."""

    def __init__(self, book: Workbook, name: str, header: Sequence[str]) -> None:
        self.book, self.header = book, header
        self.names = (name if number == 1 else f"{name} {number}" for number in count(1))
        # Numbers stay clear of the filter's button, under their heading.
        right, heading = {"align": "right", "indent": 2}, {"bold": True, "bg_color": "#f4f6fa", "bottom": 1}
        self.styles = {
            str: book.add_format({"num_format": "@"}),
            int: book.add_format(right),
            float: book.add_format(right | {"num_format": "0.00"}),
        }
        self.headings = [book.add_format(heading | ({} if name in TEXT_COLUMNS else right)) for name in header]
        self._start_sheet()

    def _start_sheet(self) -> None:
        self.sheet, self.rows = self.book.add_worksheet(next(self.names)), 0
        self.widths = [MIN_WIDTH] * len(self.header)
        self.sheet.freeze_panes(1, 1)
        # The caution floats in the top of a tall header, where people always see it and programs find no extra row.
        self.sheet.set_row_pixels(0, 52)
        box = {"width": 820, "height": 26, "font": {"color": "#8a3b00", "size": 10}, "align": {"vertical": "middle"}}
        self.sheet.insert_textbox(0, 0, CAUTION, box | {"fill": {"color": "#fff4e5"}, "line": {"none": True}})
        self.sheet.set_landscape()
        self.sheet.fit_to_pages(1, 0)
        self.sheet.repeat_rows(0)
        self.add(self.header)

    def add(self, row: Iterable[object]) -> None:
        if self.rows == MAX_ROWS:
            self.finish_sheet()
            self._start_sheet()
        for column, cell in enumerate(row):
            style = self.styles.get(type(cell)) if self.rows else self.headings[column]
            if isinstance(cell, str):
                self.widths[column] = min(MAX_WIDTH, max(self.widths[column], len(printable(cell)) + 4))
                _write_text(self.sheet, self.rows, column, cell, style)
            elif cell is not None:
                self.sheet.write_number(self.rows, column, cell, style)
        self.rows += 1

    def finish_sheet(self) -> None:
        self.sheet.autofilter(0, 0, self.rows - 1, len(self.header) - 1)
        for column, width in enumerate(self.widths):
            self.sheet.set_column(column, column, width)


def _write_text(sheet: Worksheet, row: int, column: int, text: str, style: Format) -> None:
    """Never as a formula, a link or a number."""
    text = printable(text)
    if text.startswith("<r>"):  # XlsxWriter would take it for the XML of rich text, and leave it unescaped
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], style)
    else:
        sheet.write_string(row, column, text, style)


def write_workbook(
    path: Path, results: Iterable[Timeline | Failure], layout: PredictionLayout, made_with: str, with_rows: bool
) -> None:
    """`path` is a draft, whose private folder takes the sheets until they are packed."""
    book = Workbook(path, {"constant_memory": True, "tmpdir": str(path.parent), "use_zip64": True})
    summary_layout = SummaryLayout(layout.labels)
    summaries = _Table(book, "Summary", summary_layout.header())
    rows = _Table(book, "Timeline", layout.header()) if with_rows else None
    unread = None
    for result in results:
        if isinstance(result, Failure):
            unread = unread or _Table(book, "Not read", Failure._fields)
            unread.add(result)
            continue
        for summary in summarise(result, layout.labels):
            summaries.add(cells(summary, summary_layout))
        if rows:
            for _, row in chain.from_iterable(result.lanes().values()):
                rows.add(cells(row, layout))
    for table in filter(None, (summaries, rows, unread)):
        table.finish_sheet()

    about, wrapped = book.add_worksheet("About"), book.add_format({"text_wrap": True, "valign": "top"})
    about.set_column(0, 0, 110)
    for number, line in enumerate([CAUTION, made_with, *(m for m in MEANINGS if rows or "Timeline" not in m)]):
        _write_text(about, number, 0, line, wrapped)
    try:
        book.close()
    except FileCreateError as error:  # it wraps the disk's error, which the command explains
        raise error.args[0] from None
