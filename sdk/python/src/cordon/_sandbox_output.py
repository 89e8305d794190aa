"""From the events of a command to its output and its result."""

from __future__ import annotations

import binascii
import codecs
import contextlib
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Literal, TypeAlias

from ._sandbox_connection import Members
from ._sandbox_types import (
    MAX_HELD_BYTES,
    CutShortError,
    ExecResult,
    Output,
    SandboxError,
    count_of,
)

OnOutput: TypeAlias = Callable[[Output], object]

STREAMS: tuple[Literal["stdout", "stderr"], ...] = ("stdout", "stderr")
# A last character that is not ASCII may lack some of its bytes, and a first one its start.
LAST_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z")
CONTINUATION = re.compile(rb"\A[\x80-\xbf]{1,3}")


class Excerpt:
    """The start and the end of a stream that may be too long to keep whole."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, self.max_tail_bytes = max_bytes, max_bytes // 2
        self.head, self.tail = bytearray(), bytearray()
        self.total_bytes = 0
        self.has_gap = False

    @property
    def is_cut(self) -> bool:
        return self.has_gap or self.total_bytes > self.max_bytes

    def add(self, output: Output) -> None:
        self.total_bytes += len(output.data) + output.missing_bytes
        if output.missing_bytes:
            # There is one cut, so what lies between two gaps goes too.
            self.has_gap = True
            self.tail.clear()
        room = 0 if self.has_gap else self.max_bytes - self.max_tail_bytes - len(self.head)
        self.head += output.data[:room]
        self.tail += output.data[room:]
        del self.tail[: max(len(self.tail) - self.max_tail_bytes, 0)]

    def show(self) -> bytes:
        if not self.is_cut or not self.max_bytes:
            return bytes(self.head + self.tail)
        head = bytes(self.head[:-3]) + LAST_CHARACTER.sub(b"", self.head[-3:])
        tail = CONTINUATION.sub(b"", self.tail[:3]) + self.tail[3:]
        cut_bytes = self.total_bytes - len(head) - len(tail)
        note = f"\n[… {cut_bytes} of {self.total_bytes} bytes are cut here …]\n"
        return head + note.encode() + tail


class OutputReader:
    def __init__(self, events: AsyncGenerator[Members, None]) -> None:
        self.events = events
        self.exit: Members = {}

    async def outputs(self) -> AsyncGenerator[Output, None]:
        decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in STREAMS}
        async with contextlib.aclosing(self.events):
            async for event in self.events:
                kind = event["event"]
                for stream in STREAMS:
                    data = binascii.a2b_base64(event["data"]) if kind == stream else b""
                    missing_bytes = event[f"{stream}Bytes"] if kind == "gap" else 0
                    text = decoders[stream].decode(data, missing_bytes > 0 or kind == "exit")
                    if data or missing_bytes or text:
                        yield Output(stream, data, text, missing_bytes)
                if kind == "exit":
                    self.exit = event
                    return
        raise CutShortError

    async def result(self, max_output_bytes: int | None, on_output: OnOutput | None) -> ExecResult:
        max_bytes = count_of("max_output_bytes", max_output_bytes, 16 << 20, 0, MAX_HELD_BYTES)
        out, err = Excerpt(max_bytes), Excerpt(max_bytes)
        try:
            async with contextlib.aclosing(self.outputs()) as outputs:
                async for output in outputs:
                    (out if output.stream == "stdout" else err).add(output)
                    if on_output and isinstance(pending := on_output(output), Awaitable):
                        await pending
        except SandboxError as error:
            error.stdout = out.show().decode(errors="replace")
            error.stderr = err.show().decode(errors="replace")
            raise

        stdout, stderr = out.show(), err.show()
        return ExecResult(
            exit_code=self.exit["exitCode"],
            stdout=stdout.decode(errors="replace"),
            stderr=stderr.decode(errors="replace"),
            timed_out="timedOut" in self.exit,
            out_of_memory="outOfMemory" in self.exit,
            truncated=out.is_cut or err.is_cut,
            stdout_bytes=stdout,
            stderr_bytes=stderr,
            stdout_total_bytes=out.total_bytes,
            stderr_total_bytes=err.total_bytes,
        )
