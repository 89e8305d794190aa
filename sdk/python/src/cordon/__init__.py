"""Run JavaScript or TypeScript that you do not trust, and pause it until a person approves."""

from typing import TYPE_CHECKING

from ._context import CallContext, Resume, get_context, idempotent, require_approval
from ._errors import (
    BridgeLimitError,
    CallDeniedError,
    ConcurrencyError,
    CpuLimitError,
    DetachedCallError,
    HostFunctionError,
    InProgressError,
    MemoryLimitError,
    OutcomeUnknownError,
    ProtocolError,
    RunError,
    RunTimeoutError,
    ScriptError,
    SerializationError,
    SourceTooLargeError,
    WorkerCrashedError,
)
from ._options import (
    HostFunctions,
    Limits,
    ModuleLoader,
    Resolution,
    approve,
    deny,
    resolve,
)
from ._pool import set_max_workers
from ._results import Call, CallError, Completed, Interrupted, Interruption, Log
from ._run import run, run_async
from ._store import Store, StoredRun
from ._values import ErrorValue, RegExp

if TYPE_CHECKING:
    from ._sandbox import Command, Sandbox, Watcher
    from ._sandbox_async import AsyncSandbox
    from ._sandbox_command import AsyncCommand
    from ._sandbox_types import (
        CommandInfo,
        EmulationWarning,
        ExecResult,
        FileChange,
        FileInfo,
        HeldRequest,
        MemoryLossWarning,
        Mount,
        Output,
        SandboxError,
        SandboxInfo,
        SnapshotInfo,
        VolumeInfo,
    )
    from ._sandbox_watch import AsyncWatcher
else:

    def __getattr__(name):
        """Importing what sandboxes need takes longer than a first run, which needs none of it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import _sandbox, _sandbox_types

        return getattr(_sandbox_types, name, None) or getattr(_sandbox, name)


__all__ = [
    "AsyncCommand",
    "AsyncSandbox",
    "AsyncWatcher",
    "BridgeLimitError",
    "Call",
    "CallContext",
    "CallDeniedError",
    "CallError",
    "Command",
    "CommandInfo",
    "Completed",
    "ConcurrencyError",
    "CpuLimitError",
    "DetachedCallError",
    "EmulationWarning",
    "ErrorValue",
    "ExecResult",
    "FileChange",
    "FileInfo",
    "HeldRequest",
    "HostFunctionError",
    "HostFunctions",
    "InProgressError",
    "Interrupted",
    "Interruption",
    "Limits",
    "Log",
    "MemoryLimitError",
    "MemoryLossWarning",
    "ModuleLoader",
    "Mount",
    "OutcomeUnknownError",
    "Output",
    "ProtocolError",
    "RegExp",
    "Resolution",
    "Resume",
    "RunError",
    "RunTimeoutError",
    "Sandbox",
    "SandboxError",
    "SandboxInfo",
    "ScriptError",
    "SerializationError",
    "SnapshotInfo",
    "SourceTooLargeError",
    "Store",
    "StoredRun",
    "VolumeInfo",
    "Watcher",
    "WorkerCrashedError",
    "approve",
    "deny",
    "get_context",
    "idempotent",
    "require_approval",
    "resolve",
    "run",
    "run_async",
    "set_max_workers",
]
