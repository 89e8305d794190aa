import asyncio
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import cordon
import pytest

SECRET = "a secret for tests that is long enough"


@pytest.fixture(params=["run", "run_async"])
def run(request):
    if request.param == "run":
        return cordon.run
    return lambda *source, **options: asyncio.run(cordon.run_async(*source, **options))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test may touch the real state folder."""
    monkeypatch.setenv("CORDON_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def store(tmp_path):
    with cordon.Store(tmp_path / "runs.db") as opened:
        yield opened


def ask(question=None):
    """Interrupts once, and then gives its resolution."""
    context = cordon.get_context()
    return context.resume.resolution if context.resume else context.interrupt(question)


def approving(paused):
    resolutions = [cordon.approve(call.id) for call in paused.interruptions]
    return {"continuation": paused.continuation, "resolutions": resolutions}


def cause_of_loss(paused):
    (lost,) = paused.interruptions
    assert lost.kind == "unknown-outcome"
    return lost.payload["cause"]


def start_python(code, *arguments):
    return subprocess.Popen(
        [sys.executable, "-c", f"import cordon, os, sys\n{textwrap.dedent(code)}", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(code, *arguments):
    with start_python(code, *arguments) as process:
        try:
            stdout, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, stderr) == (0, "")
    return stdout


def descendants(pid=None):
    try:
        tasks = Path(f"/proc/{pid or os.getpid()}/task").iterdir()
        children = [int(word) for task in tasks for word in (task / "children").read_text().split()]
    except (FileNotFoundError, ProcessLookupError):
        return []
    return children + [found for child in children for found in descendants(child)]


def busy_descendants(pid=None):
    """Those that have used a tenth of a second of CPU time and are still at it."""
    busy = []
    for found in descendants(pid):
        try:
            stat = Path(f"/proc/{found}/stat").read_text().rpartition(") ")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            continue
        if stat[0] == "R" and int(stat[11]) >= 10:
            busy.append(found)
    return busy


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return value
