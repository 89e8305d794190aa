"""A pytest plugin that gives the set-up, the body and the teardown of each test a deadline.

To raise an error in the test is not enough: `with Popen(...)` would go on to wait for the child
that hangs. So the processes that the step started are killed first.
"""

import os
import signal
from collections.abc import Generator
from types import FrameType

import pytest
from deadline import descendants, describe, kill, stop_passing_on_ignored_signals

DEFAULT_SECONDS = 300
# For a step to unwind, before the processes of its fixtures are killed too.
GRACE_SECONDS = 20


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "deadline(seconds): replaces the default deadline")
    stop_passing_on_ignored_signals()


def allow(seconds: float) -> None:
    """Restarts the current step's deadline, for a slow fixture that any test may set up."""
    signal.setitimer(signal.ITIMER_REAL, seconds, min(seconds, GRACE_SECONDS))


@pytest.hookimpl(wrapper=True)
def run_step(item: pytest.Item) -> Generator[None, None, None]:
    spared = set(descendants(os.getpid()))
    reports = []

    def on_deadline(number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        doomed = [pid for pid in descendants(os.getpid()) if pid not in spared]
        reports.append(f"The deadline has passed. Processes killed:{describe(doomed)}")
        kill(doomed)
        spared.clear()
        pytest.fail(reports[-1])

    marker = item.get_closest_marker("deadline")
    signal.signal(signal.SIGALRM, on_deadline)
    allow(marker.args[0] if marker else DEFAULT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    # An event loop, or the test itself, may have swallowed the failure.
    if reports:
        pytest.fail(reports[0])


pytest_runtest_setup = pytest_runtest_call = pytest_runtest_teardown = run_step
