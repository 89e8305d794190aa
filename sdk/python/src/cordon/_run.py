from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, Literal

from . import _blocking
from ._attempt import Attempt
from ._options import HostFunctions, Limits, ModuleLoader, Options, Resolution
from ._pool import admission
from ._results import Completed, Interrupted, Log
from ._store import Store


def run(
    source: str | None = None,
    *,
    input: Any = None,
    host_functions: HostFunctions | None = None,
    sync_host_functions: HostFunctions | None = None,
    module_loader: ModuleLoader | None = None,
    source_type: Literal["function-body", "module"] = "function-body",
    file_name: str | None = None,
    locale: str | None = None,
    time_zone: str | None = None,
    limits: Limits | None = None,
    store: Store | None = None,
    secret: str | bytes | Sequence[str | bytes] | None = None,
    reusable_tokens: bool = False,
    max_age: timedelta | None = None,
    audience: str | None = None,
    context: Any = None,
    continuation: str | None = None,
    resolutions: Iterable[Resolution] = (),
    on_log: Callable[[Log], object] | None = None,
) -> Completed | Interrupted:
    """Run JavaScript or TypeScript in a new jailed process, or resume it from `continuation`.

    The script reaches only the host functions, and awaits all but the sync ones. Plain functions
    are called on this thread, one at a time, and `async` ones together on a loop of the run's own.

    A run that pauses goes into the default store. Or give it a `store`, or else a `secret` of 32
    bytes or more, which defaults to the variable CORDON_SECRET, for a token that holds the whole
    run. Of several secrets, the first makes tokens and the rest only open them. The default store
    records that such a token has been used, unless `reusable_tokens` lets it repeat its calls.
    A resume must give the same `audience` and `context`, and each function that the run has used.

    Raises RunError if the run fails, and TypeError or ValueError for a wrong argument.
    """
    attempt = Attempt(Options(**locals()))
    with admission():
        _blocking.drive(attempt)
    if attempt.has_unstored_pause:
        attempt.store_pause()
    return attempt.result()


async def run_async(
    source: str | None = None,
    *,
    input: Any = None,
    host_functions: HostFunctions | None = None,
    sync_host_functions: HostFunctions | None = None,
    module_loader: ModuleLoader | None = None,
    source_type: Literal["function-body", "module"] = "function-body",
    file_name: str | None = None,
    locale: str | None = None,
    time_zone: str | None = None,
    limits: Limits | None = None,
    store: Store | None = None,
    secret: str | bytes | Sequence[str | bytes] | None = None,
    reusable_tokens: bool = False,
    max_age: timedelta | None = None,
    audience: str | None = None,
    context: Any = None,
    continuation: str | None = None,
    resolutions: Iterable[Resolution] = (),
    on_log: Callable[[Log], object] | None = None,
) -> Completed | Interrupted:
    """As run(), on asyncio. An `async` function runs in a task, and a plain one on a thread.

    Cancelling it kills the script and cancels those tasks. A stored run stays resumable.
    """
    attempt = Attempt(Options(**locals()))
    from . import _async

    _async.retire_abandoned()
    with admission():
        await _async.drive(attempt)
    if attempt.has_unstored_pause:
        await _async.store_pause(attempt)
    return attempt.result()
