"""100,000 runs of every outcome. It fails if memory, descriptors or processes grow."""

import asyncio
import contextlib
import gc
import re
import sys
import tempfile
import time
from pathlib import Path

import cordon

RUNS = 100_000
CHECKS = 5
MAX_GROWTH = 1.1
SECRET = "a secret for the benchmark, of 32 bytes or more"
FUNCTIONS: cordon.HostFunctions = {"echo": lambda n: n, "pay": cordon.require_approval(lambda n: n)}


def one_run(n: int, store: cordon.Store) -> None:
    if n % 100 == 0:
        cordon.run("await echo(1)", host_functions=FUNCTIONS, store=store)
    elif n % 100 == 1:
        with contextlib.suppress(cordon.RunTimeoutError):
            cordon.run("for (;;);", limits=cordon.Limits(timeout_ms=2))
    elif n % 4 == 0:
        asyncio.run(cordon.run_async("await nap(0)", host_functions={"nap": asyncio.sleep}))
    elif n % 4 == 1:
        cordon.run("await pay(1)", host_functions=FUNCTIONS, secret=SECRET)
    elif n % 4 == 2:
        with contextlib.suppress(cordon.ScriptError):
            cordon.run("null.x")
    else:
        cordon.run(f"return await echo({n})", host_functions=FUNCTIONS)


def descendants(process: Path) -> list[Path]:
    lists = process.glob("task/*/children")
    children = [Path("/proc", pid) for listed in lists for pid in listed.read_text().split()]
    return children + [found for child in children for found in descendants(child)]


def resident_mib(process: Path) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", (process / "status").read_text())[0]) / 1024


def read_usage() -> list[float]:
    time.sleep(0.2)
    gc.collect()
    own = Path("/proc/self")
    processes = descendants(own)
    descriptors = len(list((own / "fd").iterdir()))
    return [resident_mib(own), sum(map(resident_mib, processes)), descriptors, len(processes)]


def main() -> int:
    readings = []
    print("| Runs | Host RSS, MiB | Its processes' RSS | Descriptors | Processes |")
    print("|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder, cordon.Store(f"{folder}/runs.db") as store:
        for n in range(1, RUNS + 1):
            one_run(n, store)
            if n % (RUNS // CHECKS) == 0:
                readings.append(read_usage())
                print(f"| {n} |", *(f"{part:.0f} |" for part in readings[-1]), flush=True)
    has_grown = any(
        usage[-1] > max(usage[:2]) * MAX_GROWTH for usage in zip(*readings, strict=True)
    )
    if has_grown:
        print("MISSED: something grew by more than a tenth")
    return has_grown


if __name__ == "__main__":
    sys.exit(main())
