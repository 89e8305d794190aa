"""A test that hangs fails and leaves no process, and none inherits an ignored signal."""

import os
import signal
import subprocess
import sys

import pytest
from conftest import ROOT, is_alive, wait_for

DEADLINE = ROOT / "scripts/deadline.py"
IGNORING = ("sh", "-c", 'trap "" HUP INT QUIT; exec "$@"', "sh")
HANGING = """
import contextlib, pathlib, subprocess, time, pytest

@pytest.fixture(scope="module")
def shared():
    with subprocess.Popen(["sleep", "601"]) as process:
        yield process
        process.kill()

@pytest.mark.deadline(3)
def test_hangs(shared):
    with subprocess.Popen(["sleep", "600"], stdout=subprocess.PIPE) as process:
        pathlib.Path("pid").write_text(str(process.pid))
        process.stdout.read()

@pytest.mark.deadline(0.2)
def test_swallows_the_failure():
    with contextlib.suppress(BaseException):
        time.sleep(600)

def test_the_next_still_has_its_fixture(shared):
    assert shared.poll() is None
"""
SIGNALLING = """
import signal, subprocess, pytest

@pytest.mark.deadline(10)
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT])
def test_signal(number):
    with subprocess.Popen(["sleep", "600"]) as process:
        process.send_signal(number)
    assert process.returncode == -number
"""


def run(folder, *words):
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=120)


def run_pytest(folder, source, prefix=()):
    (folder / "test_it.py").write_text(source)
    words = (sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "--rootdir=.")
    return run(folder, *prefix, *words, "--confcutdir=.", "test_it.py").stdout


def test_a_hanging_test_fails_and_says_where(tmp_path):
    report = run_pytest(tmp_path, HANGING)
    assert "2 failed, 1 passed" in report, report
    assert ">           process.stdout.read()" in report
    assert "The deadline has passed" in report and ": sleep 600" in report
    assert not is_alive(int((tmp_path / "pid").read_text()))


def test_a_tests_children_do_not_inherit_ignored_signals(tmp_path):
    assert "3 passed" in run_pytest(tmp_path, SIGNALLING, IGNORING)


@pytest.mark.parametrize(("seconds", "ending", "code"), [(2, "sleep 601", 124), (60, "exit 3", 3)])
def test_a_suite_leaves_no_daemon(tmp_path, seconds, ending, code):
    script = f"(setsid sleep 600 & echo $! >pid); {ending}"
    done = run(tmp_path, DEADLINE, str(seconds), "sh", "-c", script)
    pid = int((tmp_path / "pid").read_text())
    assert done.returncode == code and f"\n  {pid} " in done.stderr
    assert not is_alive(pid)


def test_a_suite_under_nohup_outlives_a_hangup_and_ignores_no_signal(tmp_path):
    script = "touch ready; read line; touch survived; kill -HUP $$"
    words = [*IGNORING, DEADLINE, "60", "sh", "-c", script]
    options = {"cwd": tmp_path, "stdin": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(words, **options) as process:
        wait_for((tmp_path / "ready").exists)
        os.killpg(process.pid, signal.SIGHUP)
    assert process.returncode == 128 + signal.SIGHUP and (tmp_path / "survived").exists()
