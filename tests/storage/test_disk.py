"""What a killed process, a signal and a full disk leave behind, and what the user is told."""

import errno
import os
import pickle
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from safetensors import SafetensorError

from novadist.cli.main import main
from novadist.errors import NovadistError, explaining_disk_errors
from novadist.storage.files import atomic
from novadist.storage.temporary import remove_abandoned, temporary_folder
from tests.runtime.runs import wait_until

# A command that is in the middle of its output, with a scratch file open, when it prints "ready".
BUSY = """
import sys, time
from pathlib import Path
from novadist.cli import datasets
from novadist.cli import main
from novadist.cli.arguments import opened_output
from novadist.storage.paths import scratch

def run(arguments):
    with opened_output(Path("out/rows.csv")) as file, scratch("copy") as copy:
        copy.write_text("a download")
        file.write("a row")
        print("ready", flush=True)
        sys.stdin.read()
    return 0

datasets.run_inspect = run
sys.exit(main.main(["inspect", "x"]))
"""


@contextmanager
def busy(folder, *before):
    (folder / "tmp").mkdir(exist_ok=True)
    variables = os.environ | {"TMPDIR": str(folder / "tmp"), "PYTHONPATH": str(Path(__file__).parents[2])}
    piped = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*before, sys.executable, "-c", BUSY], cwd=folder, env=variables, **piped) as process:
        assert process.stdout.readline() == b"ready\n", process.stderr.read()
        yield process


def left_in(folder):
    return sorted(path.name for path in folder.glob("*/*"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_draft(tmp_path, number):
    with busy(tmp_path, "env", "--default-signal=HUP") as process:
        assert len(left_in(tmp_path)) == 2
        process.send_signal(number)
        assert (process.wait(), process.stderr.read()) == (128 + number, b"Interrupted.\n")
    assert left_in(tmp_path) == []


def test_under_nohup_a_command_goes_on(tmp_path):
    with busy(tmp_path, "nohup") as process:
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, left_in(tmp_path)) == (0, ["rows.csv"])


def test_a_later_start_deletes_what_a_killed_process_left_and_not_what_a_living_one_uses(tmp_path):
    with busy(tmp_path) as living:
        in_use = left_in(tmp_path)
        with busy(tmp_path) as killed:
            killed.kill()
        abandoned = set(left_in(tmp_path)) - set(in_use)
        assert len(abandoned) == 2
        with busy(tmp_path) as later:
            assert set(left_in(tmp_path)) & {*in_use, *abandoned} == set(in_use)
            later.terminate()
            later.wait()
    assert (living.returncode, left_in(tmp_path)) == (0, ["rows.csv"])


def test_only_this_users_own_abandoned_folders_are_deleted(tmp_path, monkeypatch):
    with busy(tmp_path) as killed:
        killed.kill()
    (abandoned,) = (tmp_path / "tmp").iterdir()
    shutil.copytree(abandoned, tmp_path / "tmp/novadist-kept-by-the-user")
    (tmp_path / "tmp/novadist-notes").mkdir()
    (abandoned / "link").symlink_to(tmp_path / "tmp/novadist-kept-by-the-user")
    for function, other in (("os.geteuid", os.geteuid() + 1), ("socket.gethostname", "another machine")):
        with monkeypatch.context() as patch:
            patch.setattr(function, lambda other=other: other)
            remove_abandoned(tmp_path / "tmp")
        assert (abandoned / "copy").exists()
    with temporary_folder("nd", str(tmp_path / "tmp")) as folder:
        remove_abandoned(tmp_path / "tmp")
        assert (len(folder.name), folder.stat().st_mode & 0o777) == (10, 0o700)
    assert sorted(os.listdir(tmp_path / "tmp")) == ["novadist-kept-by-the-user", "novadist-notes"]  # noqa: PTH208
    assert (tmp_path / "tmp/novadist-kept-by-the-user/copy").exists()


def test_sigterm_in_prepare_leaves_no_draft_of_its_workers(corpora, tmp_path):
    slowly = (
        "import sys, time; from novadist.cli.main import main; from novadist.data import shards; "
        "shards.ShardWriter.add = lambda *_: time.sleep(60); sys.exit(main())"
    )
    words = ["prepare", corpora / "raw/speech/manifest.csv", tmp_path / "out", "--workers=2"]
    with subprocess.Popen([sys.executable, "-c", slowly, *words]) as process:
        wait_until(lambda: len(list(tmp_path.glob("out/.unfinished/shards/.*.partial"))) == 2, 60, process)
        process.terminate()
    assert (process.returncode, list(tmp_path.rglob("*.partial"))) == (143, [])


def test_a_file_may_have_the_longest_name(tmp_path):
    with atomic(tmp_path / ("x" * 255)) as draft:
        draft.write_text("whole")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


@pytest.mark.parametrize(
    ("number", "words"),
    [
        (errno.ENOSPC, "disk is full.*Free some space"),
        (errno.EDQUOT, "quota"),
        (errno.EROFS, "read-only.*choose another place"),
        (errno.EACCES, "permission denied. Check"),
        (errno.EFBIG, "too large"),
    ],
)
@pytest.mark.parametrize("source", ["write", "open", "safetensors"])
def test_trouble_with_a_disk_names_the_file_and_what_to_do(tmp_path, number, words, source):
    with pytest.raises(NovadistError, match=f"{tmp_path}/rows.csv: .*{words}") as caught:  # noqa: SIM117
        with atomic(tmp_path / "rows.csv") as draft:
            if source == "safetensors":
                raise SafetensorError(f"Error while serializing: I/O error: {os.strerror(number)} (os error {number})")
            raise OSError(number, os.strerror(number), *[str(draft)] * (source == "open"))
    assert not list(tmp_path.iterdir())
    sent = pickle.loads(pickle.dumps(caught.value))  # as from a worker
    assert (str(sent), sent.errno) == (str(caught.value), number)


def test_other_errors_pass_as_they_are():
    with pytest.raises(FileNotFoundError), explaining_disk_errors():
        Path("/no/such/file").read_bytes()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_printing_to_a_full_disk_is_one_clear_error(corpora):
    with Path("/dev/full").open("w") as full:
        words = [sys.executable, "-m", "novadist", "inspect", corpora / "speech"]
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith("error: Could not write the output: the disk is full")


def test_an_error_passes_no_escape_to_the_terminal(capsys):
    name = "\x1b[2J\x9b31m\r\x07"
    assert main(["inspect", name]) == 1
    with pytest.raises(SystemExit):
        main(["inspect", "x", f"--{name}"])
    said = capsys.readouterr().err
    assert said.count(r"\x1b[2J\x9b31m\r\x07") == 2
    assert all(line.isprintable() for line in said.split("\n"))
