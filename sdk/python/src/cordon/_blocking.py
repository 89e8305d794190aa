"""Drives a run on its caller's thread, which has a bridge to itself."""

from __future__ import annotations

import select
from typing import TYPE_CHECKING

from ._attempt import Attempt
from ._native import NO_EVENTS, ONE_CALL

if TYPE_CHECKING:
    from ._async import PrivateLoop


def drive(attempt: Attempt) -> None:
    loop: PrivateLoop | None = None
    try:
        with attempt.pool.borrow() as bridge:
            readable = select.poll()
            readable.register(bridge.fd, select.POLLIN)
            events = bridge.exchange(attempt.start, NO_EVENTS)
            while True:
                # One call at a time, so that the next is not started until it can be made.
                calls = [call for event in events if (call := attempt.receive(event))]
                if attempt.last_event:
                    break
                if calls:
                    answer = calls[0].begin()
                    if not isinstance(answer, bytes):
                        # Importing asyncio takes longer than a first run.
                        from ._async import PrivateLoop

                        loop = loop or PrivateLoop(answer)
                        loop.start(calls[0], answer)
                        answer = b""
                elif loop:
                    answer = loop.wait(bridge.fd)
                else:
                    readable.poll()
                    answer = b""
                events = bridge.exchange(answer, ONE_CALL)
    finally:
        attempt.ended.set()
        if loop:
            loop.close()
