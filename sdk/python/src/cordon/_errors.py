from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._results import Call, Log


class RunError(Exception):
    """A run has failed. The message, name, stack and details may hold text from the script."""

    code = "RUN_ERROR"

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
        self.name: str | None = None
        """Of the error in the script, such as "TypeError"."""
        self.stack: str | None = None
        self.details: Any = None
        self.logs: list[Log] = []
        self.calls: list[Call] = []
        self.continuation: str | None = None
        """Set if the failure has left a stored run resumable."""


class HostFunctionError(RunError):
    """A call failed, and the script did not catch that.

    Raise it in a host function to tell the script why. Any other exception is kept from it.
    """

    code = "RUN_HOST_FUNCTION_ERROR"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class ScriptError(RunError):
    """The source is not valid, or threw."""

    code = "RUN_USER_SOURCE_ERROR"


class CallDeniedError(RunError):
    code = "RUN_CALL_DENIED"


class DetachedCallError(RunError):
    code = "RUN_DETACHED_BRIDGE_REQUEST"


class SerializationError(RunError):
    code = "RUN_SERIALIZATION_ERROR"


class RunTimeoutError(RunError):
    code = "RUN_TIMEOUT"


class CpuLimitError(RunTimeoutError):
    """The script has used up `cpu_time_ms`. An `except RunTimeoutError` takes this one too."""

    code = "RUN_CPU_LIMIT"


class MemoryLimitError(RunError):
    code = "RUN_MEMORY_LIMIT"


class SourceTooLargeError(RunError):
    code = "RUN_SOURCE_TOO_LARGE"


class BridgeLimitError(RunError):
    code = "RUN_BRIDGE_LIMIT"


class ConcurrencyError(RunError):
    code = "RUN_CONCURRENCY_LIMIT"


class ProtocolError(RunError):
    """A token or a resolution was refused, or a replay diverged."""

    code = "RUN_PROTOCOL_ERROR"


class InProgressError(RunError):
    code = "RUN_IN_PROGRESS"


class WorkerCrashedError(RunError):
    code = "RUN_WORKER_CRASHED"


class OutcomeUnknownError(Exception):
    """For a host function that cannot tell whether it had its effect: its request timed out, say.

    The run pauses and asks, where a failure would let the script try again under a new key.
    """


CLASSES = {error.code: error for error in RunError.__subclasses__()}
CLASSES[CpuLimitError.code] = CpuLimitError
