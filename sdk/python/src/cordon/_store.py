from __future__ import annotations

import builtins
import os
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, Literal

from ._errors import RunError
from ._native import NO_EVENTS, pack
from ._pool import Pool

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
LAST_MS = (datetime.max.replace(tzinfo=timezone.utc) - EPOCH) // timedelta(milliseconds=1)


@dataclass(frozen=True)
class StoredRun:
    run_id: str
    state: Literal["running", "paused", "stopped", "completed", "failed"]
    """A run that was "stopped" was cut off, by a crash say, and can be resumed."""
    continuation: str = field(repr=False)
    updated_at: datetime
    expires_at: datetime


def time_of(ms: int) -> datetime:
    return EPOCH + timedelta(milliseconds=min(ms, LAST_MS))


def default_path() -> Path:
    if home := os.environ.get("CORDON_HOME"):
        return Path(home, "cordon.db").absolute()
    if states := os.environ.get("XDG_STATE_HOME"):
        return Path(states, "cordon/cordon.db").absolute()
    if user := os.environ.get("HOME"):
        return Path(user, ".local/state/cordon/cordon.db").absolute()
    raise RunError("There is no state folder: set CORDON_HOME or HOME, or give the run a store.")


class Store:
    """A SQLite file that records each call before and after it is made.

    Any number of threads and processes may share it, in any language. It is created, with mode
    0600, when it is first used. Without a path, it is the store of the `cordon` command and of
    runs that were given none.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = default_path() if path is None else Path(path).absolute()
        self._pool = Pool(os.fsencode(self.path), is_default_store=path is None)

    def list(self) -> builtins.list[StoredRun]:
        """Every run, oldest first, with a token that resumes it. This waits for the disk."""
        return [
            StoredRun(
                run["runId"],
                run["state"],
                run["continuation"],
                time_of(run["updatedAtMs"]),
                time_of(run["expiresAtMs"]),
            )
            for run in self._ask("list")
        ]

    def prune(self) -> int:
        """Delete the runs that have expired, and return how many."""
        return int(self._ask("prune"))

    def close(self) -> None:
        """Let go of the file. Runs that are under way keep it until they end."""
        self._pool.close()

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Store], tuple[Path | None]]:
        return Store, (None if self._pool.is_default_store else self.path,)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def _open_pool(self) -> Pool:
        if self._pool.is_closed:
            raise ValueError("the store is closed")
        return self._pool

    def _ask(self, *command: str) -> Any:
        with self._open_pool().borrow() as bridge:
            (event,) = bridge.exchange(pack(*command, "0"), NO_EVENTS)
        if event["type"] == "refused":
            raise RunError(event["message"])
        return event["value"]


shared_default: Store | None = None


def default_store() -> Store:
    """For runs that were given none."""
    global shared_default
    store = shared_default
    if store is None or store.path != default_path():
        store = shared_default = Store()
    return store
