"""The runs and approvals of one tenant on a `cordon serve`.

Answers are dictionaries with the API's own keys, which docs/openapi.json describes. Values in them
have been decoded, as those of `cordon.run` are. Every call blocks.
"""

from __future__ import annotations

import json
import os
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from http.client import HTTPException, HTTPResponse
from typing import Any, Literal

from ._options import Limits
from ._values import decode, encode

__all__ = ["Client", "ServerError"]

_ABSENT: Any = object()
_RECONNECT_SECONDS = 1
_RECONNECTIONS = 300


class ServerError(Exception):
    """The server has refused a request."""

    def __init__(self, message: str, status: int, code: str, retry_after_seconds: int | None):
        super().__init__(message)
        self.status, self.code, self.retry_after_seconds = status, code, retry_after_seconds


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """One would take the key along."""

    def redirect_request(self, *_: Any) -> None:
        return None


def _revive(fields: dict[str, Any]) -> dict[str, Any]:
    for key in fields.keys() & {"value", "input", "arguments", "payload", "details"}:
        fields[key] = decode(json.dumps(fields[key]), f"The server's {key}")
    for part in [fields.get("error"), *fields.get("calls", ()), *fields.get("approvals", ())]:
        if part:
            _revive(part)
    return fields


def _read_events(answer: HTTPResponse) -> Iterator[dict[str, Any]]:
    rest = b""
    # Not by lines, which would take a stream that was cut for one that has ended.
    while more := answer.read1():
        *lines, rest = (rest + more).split(b"\n")
        yield from (_revive(json.loads(line)) for line in lines if line)


def _with_value(fields: Mapping[str, Any], key: str, value: Any) -> bytes:
    text = json.dumps(fields).encode()
    if value is _ABSENT:
        return text
    return b'%s,"%s":%s}' % (text[:-1], key.encode(), encode(value, f"The {key}"))


def _refusal(answer: urllib.error.HTTPError) -> ServerError:
    with answer:
        is_ours = answer.headers.get_content_type() == "application/json"
        said = json.load(answer).get("error", {}) if is_ours else {}
    wait = answer.headers.get("Retry-After", "")
    message = said.get("message", f"The server answered {answer.code}.")
    return ServerError(
        message, answer.code, said.get("code", "unknown"), int(wait) if wait.isdigit() else None
    )


class Client:
    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        """The defaults are CORDON_URL, or else http://127.0.0.1:7070, and CORDON_KEY."""
        self._url = (url or os.environ.get("CORDON_URL") or "http://127.0.0.1:7070").rstrip("/")
        self._key = (key or os.environ.get("CORDON_KEY", "")).strip()
        self._opener = urllib.request.build_opener(_NoRedirects)
        if not self._key:
            raise ValueError("Give a key, or set CORDON_KEY: `cordon key create` makes one.")

    def run(
        self,
        source: str,
        *,
        input: Any = _ABSENT,
        limits: Limits | None = None,
        language: Literal["js", "ts"] | None = None,
        source_type: Literal["function-body", "module"] | None = None,
        file_name: str | None = None,
        locale: str | None = None,
        time_zone: str | None = None,
        wait: bool = True,
        idempotency_key: str | None = None,
    ) -> dict[str, Any]:
        """Waits until it has ended or paused. A script that fails has the status "failed"."""
        named_limits = {
            re.sub("_(.)", lambda match: match[1].upper(), name): value
            for name, value in asdict(limits or Limits()).items()
            if value is not None
        }
        order = {
            "source": source,
            "limits": named_limits,
            "language": language,
            "sourceType": source_type,
            "fileName": file_name,
            "locale": locale,
            "timeZone": time_zone,
            "wait": wait,
        }
        with self._send(
            ["runs"], {}, _with_value(order, "input", input), idempotency_key
        ) as answer:
            return _revive(json.load(answer))

    def get_run(self, run_id: str) -> dict[str, Any]:
        return self._json(["runs", run_id])

    def wait_for_run(self, run_id: str) -> dict[str, Any]:
        """Until it has completed or failed, however long people take."""
        for _ in self.follow_run(run_id):
            pass
        return self.get_run(run_id)

    def follow_run(self, run_id: str, *, after: int = 0) -> Iterator[dict[str, Any]]:
        """Its events, from the one after this number up to its end, across restarts."""
        tries_left = 0
        while True:
            try:
                query = {"follow": "true", "after": after}
                with self._send(["runs", run_id, "events"], query) as answer:
                    tries_left = _RECONNECTIONS
                    for event in _read_events(answer):
                        after = event["number"]
                        yield event
                return
            except (OSError, HTTPException, ServerError) as error:
                if not tries_left or (isinstance(error, ServerError) and error.status < 429):
                    raise
            tries_left -= 1
            time.sleep(_RECONNECT_SECONDS)

    def cancel_run(self, run_id: str) -> dict[str, Any]:
        return self._json(["runs", run_id, "cancel"], b"{}")

    def list_runs(self, *, status: str | None = None) -> Iterator[dict[str, Any]]:
        """Newest first."""
        return self._list("runs", {"status": status})

    def list_approvals(
        self, *, state: Literal["pending", "all"] = "pending", run_id: str | None = None
    ) -> Iterator[dict[str, Any]]:
        """Those that wait, oldest first, or else all, newest first."""
        return self._list("approvals", {"state": state, "runId": run_id})

    def get_approval(self, approval_id: str) -> dict[str, Any]:
        return self._json(["approvals", approval_id])

    def approve(
        self, approval_id: str, *, note: str | None = None, value: Any = _ABSENT
    ) -> dict[str, Any]:
        """`value` answers a tool's question, or is the result of a call whose outcome was lost."""
        return self._json(
            ["approvals", approval_id, "approve"], _with_value({"note": note}, "value", value)
        )

    def deny(self, approval_id: str, *, note: str | None = None) -> dict[str, Any]:
        """The script or the program is told the note."""
        return self._json(["approvals", approval_id, "deny"], json.dumps({"note": note}).encode())

    def _list(self, name: str, query: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        cursor = ""
        while cursor is not None:
            with self._send([name], {**query, "cursor": cursor, "limit": 100}) as answer:
                page = json.load(answer)
            yield from map(_revive, page[name])
            cursor = page["pagination"]["next"]

    def _json(self, path: Sequence[str], body: bytes | None = None) -> dict[str, Any]:
        with self._send(path, {}, body) as answer:
            return _revive(json.load(answer))

    def _send(
        self,
        path: Sequence[str],
        query: Mapping[str, Any],
        body: bytes | None = None,
        idempotency_key: str | None = None,
    ) -> HTTPResponse:
        route = "/".join(urllib.parse.quote(part, safe="") for part in path)
        given = urllib.parse.urlencode({name: value for name, value in query.items() if value})
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        if idempotency_key is not None:
            headers["Idempotency-Key"] = idempotency_key
        try:
            answer: HTTPResponse = self._opener.open(
                urllib.request.Request(f"{self._url}/v1/{route}?{given}", body, headers)
            )
        except urllib.error.HTTPError as refusal:
            raise _refusal(refusal) from None
        return answer
