from typing import final

NO_EVENTS: int
ONE_CALL: int
ALL_EVENTS: int

def pack(*fields: str | bytes | None) -> bytes:
    """Commands, as sdk/bridge/bridge.h lists them. Packed ones can be joined."""

def start_copy(
    source: bytes, destination: bytes, is_outward: bool, max_bytes: int, /
) -> tuple[int, int]:
    """The stream's descriptor and the result's, as sdk/bridge/host_copy.h describes them."""

@final
class Bridge:
    """For one thread at a time. Each method that can wait releases the GIL."""

    def __new__(cls, store_path: bytes, is_default_store: bool, /) -> Bridge: ...
    def exchange(self, commands: bytes, appetite: int, /) -> str: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...
    def disown(self) -> None:
        """close() for a forked child, whichever thread had it."""
