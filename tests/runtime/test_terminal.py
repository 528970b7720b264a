"""What reaches the terminal, and what a run does when the terminal goes."""

import io
import logging
import signal

import pytest

from novadist.runtime.launch import terminal_output
from novadist.training.stopping import StopRequest, stop_on_signals

log = logging.getLogger("novadist.test")


def test_notices_keep_their_lines_and_spell_out_escapes():
    with terminal_output(terminal := io.StringIO()):
        log.warning("%s is damaged.\nDelete it.", "a\x1b[2J\r\x9bb")
    assert terminal.getvalue() == "a\\x1b[2J\\r\\x9bb is damaged.\nDelete it.\n"


def test_a_notice_that_every_trial_gives_is_shown_once():
    with terminal_output(terminal := io.StringIO(), repeats=False):
        for notice in "abab":
            log.warning(notice)
    assert terminal.getvalue() == "a\nb\n"


@pytest.mark.parametrize(("handler", "stops"), [(lambda *_: None, True), (signal.SIG_IGN, False)])
def test_a_hangup_stops_a_run_unless_it_is_under_nohup(handler, stops):
    before = signal.signal(signal.SIGHUP, handler)
    try:
        with stop_on_signals(request := StopRequest()):
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert request.is_set() == stops
