"""One stay of a run in a worker, apart from any waiting: events go in, and commands come out."""

from __future__ import annotations

import itertools
import sys
import threading
import time

from ._call import HostCall
from ._errors import RunError
from ._native import pack
from ._options import Options
from ._pool import Event, Pool, storeless
from ._results import Completed, Interrupted, Log, result_of
from ._store import default_store

attempt_ids = itertools.count(1)


def print_log(level: str, text: str) -> None:
    stream = sys.stderr if level in ("warn", "error") else sys.stdout
    # A script's accent must not end the run where the stream is ASCII.
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def pool_for(options: Options) -> Pool:
    """A run without a store needs the default one only from its first pause on."""
    if options.store:
        return options.store._open_pool()
    if options.continuation is None or options.reusable_tokens:
        return storeless
    return default_store()._open_pool()


class Attempt:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.id = str(next(attempt_ids))
        description, self.functions = options.describe()
        self.start = description + pack("start", self.id)
        self.pool = pool_for(options)
        self.ended = threading.Event()
        self.raised: dict[int, BaseException] = {}
        self.terms: Event = {}
        self.last_event: Event | None = None

    def receive(self, event: Event) -> HostCall | None:
        """Returns a call that has to be made."""
        if event["type"] == "call":
            return HostCall(self, event)
        if event["type"] == "terms":
            self.terms = event
        elif event["type"] == "log" and self.options.on_log:
            self.options.on_log(Log(event["level"], event["text"]))
        elif event["type"] == "log":
            print_log(event["level"], event["printable"])
        elif event["type"] in ("end", "refused"):
            self.last_event = event
        return None

    def is_too_late(self) -> bool:
        """An earlier call may have used up the time. The library is then about to say so."""
        deadline_us: int = self.terms["deadlineUs"]
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC) // 1000 >= deadline_us

    def is_over(self) -> bool:
        return self.ended.is_set() or self.is_too_late()

    @property
    def has_unstored_pause(self) -> bool:
        """Its ledger is in the place of its token."""
        if self.pool is not storeless or self.options.secrets or not self.last_event:
            return False
        return bool(self.last_event.get("outcome", {}).get("status") == "interrupted")

    def store_pause(self) -> None:
        """This waits for the disk."""
        assert self.last_event
        outcome = self.last_event["outcome"]
        try:
            outcome["continuation"] = default_store()._ask("keep", outcome.pop("continuation"))
        except RunError as error:
            message = f"The run has to pause, but it cannot be stored: {error.message}"
            outcome |= {"status": "failed", "error": {"code": "RUN_ERROR", "message": message}}

    def result(self) -> Completed | Interrupted:
        assert self.last_event
        if self.last_event["type"] == "refused":
            raise (ValueError if "isMisuse" in self.last_event else RunError)(
                self.last_event["message"]
            )
        return result_of(self.last_event["outcome"], self.raised)
