import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from novadist.inference.output import PredictionLayout, SummaryLayout, write_text
from novadist.inference.summary import summarise
from novadist.inference.timelines import Timeline
from tests.results.helpers import CLASSES, part, row, whole

LABELS = [*CLASSES, "unsure", "non-speech", "silence"]
# Each is a pause, a length, a label and a channel, in hundredths of a second.
spans = st.tuples(st.integers(0, 49), st.integers(1, 900), st.sampled_from(LABELS), st.integers(0, 1))


def text(format, rows, layout):
    write_text(file := io.StringIO(), format, rows, layout)
    return file.getvalue().splitlines()


@given(st.lists(spans, min_size=1, max_size=30), st.integers(0, 49), st.randoms())
def test_minutes_match_a_count_of_ticks_and_add_up(spans, tail, random):
    ticks, rows = {}, []
    for pause, length, label, channel in spans:
        lane = ticks.setdefault(channel, [])
        rows.append(row(label, (len(lane) + pause) / 100, (len(lane) + pause + length) / 100, channel))
        lane += ["silence"] * pause + [label] * length
    total = max(map(len, ticks.values())) + tail
    random.shuffle(rows)
    summaries = summarise(whole(rows, total / 100), CLASSES)
    assert [summary.channel for summary in summaries] == sorted(ticks)
    for summary in summaries:
        lane = ticks[summary.channel] + ["silence"] * (total - len(ticks[summary.channel]))
        assert summary.minutes == pytest.approx({label: lane.count(label) / 6000 for label in LABELS}, abs=1e-9)
        assert summary.total_minutes == pytest.approx(total / 6000)
        assert lane.count(summary.main_emotion) == max(map(lane.count, LABELS[:3]))
        shown = summary.rounded(2)
        assert sum(shown.minutes.values()) == pytest.approx(shown.total_minutes)
        assert shown.minutes == pytest.approx(summary.minutes, abs=0.01)
        assert all(summary.minutes[label] > 0 for label in LABELS if shown.minutes[label])


def test_overlapping_spans_count_once_and_what_was_not_read_not_at_all():
    parts = [
        part([row(label, a, b)], a, b) for label, a, b in [("happy", 30, 90), ("anger", 0, 60), ("anger", 300, 360)]
    ]
    (summary,) = summarise(Timeline("call.wav", parts), CLASSES)
    assert (summary.minutes["anger"], summary.minutes["happy"], summary.total_minutes) == (2, 0.5, 2.5)


def test_a_class_may_have_the_name_of_a_column():
    classes = ["silence", "unsure", "non-speech", "total", "calm"]
    rows = [
        row(label, 60 * at, 60 * at + 60, classes=classes) for at, label in enumerate(["silence", "non-speech"] * 2)
    ]
    summaries = summarise(whole([*rows, row("total", 240, 270, classes=classes)], 300), classes)
    header, cells = (line.split(",") for line in text("csv", summaries, SummaryLayout(classes)))
    found = dict(zip(header, cells, strict=True))
    assert [float(found[f"minutes_of_{name}"]) for name in classes] == [2.5, 0, 2, 0.5, 0]
    assert (found["total_minutes"], found["main_emotion"]) == ("5.0", "total")
    assert len(header) == len(set(header))


def test_the_table_gets_its_channel_column_with_the_first_call():
    rows = [
        row("anger", 0, 1, path="a"),
        row("non-speech", 0, 1, 0, "b"),
        row("happy", 0, 1, 1, "b"),
        row("anger", 0, 1),
    ]
    lines = text("table", rows, PredictionLayout(["path", "channel", "label", "probabilities"], CLASSES))
    assert lines == [
        "label       anger  happy  path",
        "anger        0.75   0.25  a",
        "",
        " channel  label       anger  happy  path",
        "       0  non-speech                b",
        "       1  happy        0.25   0.75  b",
        "       0  anger        0.75   0.25  call.wav",
    ]
