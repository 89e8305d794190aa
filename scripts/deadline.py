#!/usr/bin/env python3
"""Runs a suite of tests. It fails one that takes too long, and kills what any leaves running."""

import argparse
import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

PR_SET_CHILD_SUBREAPER = 36
# As timeout(1) has it.
TIMED_OUT = 124
# nohup ignores the first, and a shell ignores the others in a background job.
TERMINAL_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def stop_passing_on_ignored_signals() -> bool:
    """An exec keeps a signal ignored but resets a handler, so this changes only the children."""
    ignored = [number for number in TERMINAL_SIGNALS if signal.getsignal(number) == signal.SIG_IGN]
    for number in ignored:
        signal.signal(number, lambda *_: None)
    return bool(ignored)


def read_proc(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def state_of(pid: int) -> str:
    return read_proc(pid, "stat").rpartition(") ")[2][:1] or "X"


def descendants(pid: int) -> list[int]:
    """Those that have not ended, each before its own children."""
    try:
        tasks = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    found = []
    for task in tasks:
        for child in map(int, read_proc(pid, f"task/{task}/children").split()):
            if state_of(child) not in "ZX":
                found.append(child)
            found += descendants(child)
    return found


def describe(pids: Iterable[int]) -> str:
    lines = []
    for pid in pids:
        command = " ".join(read_proc(pid, "cmdline").replace("\0", " ").split())
        lines.append(f"\n  {pid} {state_of(pid)} {read_proc(pid, 'wchan')}: {command[:200]}")
    return "".join(lines) or " none"


def kill(pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def kill_descendants() -> None:
    """In rounds, since one may fork meanwhile. Few, since one may be stuck in the kernel."""
    for _ in range(100):
        if not (pids := descendants(os.getpid())):
            return
        kill(pids)
        time.sleep(0.01)


def wait_reaping_orphans(pid: int) -> int:
    """Tests wait for a daemon to vanish, so it is reaped at once, as init would reap it."""
    while True:
        ended, status = os.wait()
        if ended == pid:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=int)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.seconds <= 0 or not options.command:
        parser.error("it takes a positive number of seconds and a command")

    def on_signal(number: int, frame: FrameType | None) -> None:
        if number != signal.SIGALRM:
            sys.exit(128 + number)
        print(f"deadline: {options.command[0]} took over {options.seconds} s", file=sys.stderr)
        sys.exit(TIMED_OUT)

    # A daemon leaves its parent and its session, but stays a subreaper's descendant.
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) != 0:
        sys.exit("deadline: cannot become a subreaper")
    for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGALRM:
            signal.signal(number, on_signal)
    # Children that no longer ignore the terminal's signals must be out of its reach.
    is_detached = stop_passing_on_ignored_signals()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # Ctrl-C reaches a suite on the terminal too, which then tidies up and reports.
        signal.signal(signal.SIGINT, on_signal if is_detached else lambda *_: None)

    signal.alarm(options.seconds)
    try:
        suite = subprocess.Popen(options.command, start_new_session=is_detached)
        return wait_reaping_orphans(suite.pid)
    except OSError as error:
        sys.exit(f"deadline: {error}")
    finally:
        signal.alarm(0)
        if left := descendants(os.getpid()):
            print(f"deadline: killing what still runs:{describe(left)}", file=sys.stderr)
            kill_descendants()


if __name__ == "__main__":
    sys.exit(main())
