"""Run JavaScript or TypeScript that you do not trust, and pause it until a person approves."""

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
from ._sandbox import AsyncSandbox, EmulationWarning, Sandbox
from ._sandbox_calls import ExecResult
from ._sandbox_pipe import SandboxError
from ._store import Store, StoredRun
from ._values import ErrorValue, RegExp

__all__ = [
    "AsyncSandbox",
    "BridgeLimitError",
    "Call",
    "CallContext",
    "CallDeniedError",
    "CallError",
    "Completed",
    "ConcurrencyError",
    "CpuLimitError",
    "DetachedCallError",
    "EmulationWarning",
    "ErrorValue",
    "ExecResult",
    "HostFunctionError",
    "HostFunctions",
    "InProgressError",
    "Interrupted",
    "Interruption",
    "Limits",
    "Log",
    "MemoryLimitError",
    "ModuleLoader",
    "OutcomeUnknownError",
    "ProtocolError",
    "RegExp",
    "Resolution",
    "Resume",
    "RunError",
    "RunTimeoutError",
    "Sandbox",
    "SandboxError",
    "ScriptError",
    "SerializationError",
    "SourceTooLargeError",
    "Store",
    "StoredRun",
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
