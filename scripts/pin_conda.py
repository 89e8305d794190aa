"""Rewrites src/image/conda_pins.c with conda-forge's latest packages for the standard images."""

import asyncio
import os
import subprocess
from pathlib import Path

import rattler

OUTPUT = Path(__file__).resolve().parents[1] / "src/image/conda_pins.c"
# What a guest is: Debian 12 on x86-64.
GUEST = {"__glibc": "2.36", "__linux": "6.1", "__unix": "0"}
# These run on Debian's libraries, so they come without their dependencies.
PROGRAMS = ["uv", "micromamba"]
RUNTIMES = {
    "node22": ["nodejs 22.*"],
    "node24": ["nodejs 24.*"],
    "node26": ["nodejs 26.*"],
    "python3_13": ["python 3.13.* *_cp313", "pip"],
    "python3_14": ["python 3.14.* *_cp314", "pip"],
}


async def solve(specs: list[str]) -> list[rattler.RepoDataRecord]:
    build = rattler.BuildString("0")
    guest = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), build)
        for name, version in GUEST.items()
    ]
    records = await rattler.solve(
        ["conda-forge"], specs, platforms=["linux-64", "noarch"], virtual_packages=guest
    )
    return sorted(records, key=lambda record: record.file_name)


def table(name: str, records: list[rattler.RepoDataRecord]) -> str:
    rows = []
    for record in records:
        assert record.sha256, record.file_name
        fields = f'"{record.subdir}", "{record.file_name}", {record.size}, "{record.sha256.hex()}"'
        rows.append(f"{{ {fields} }},\n")
    return f"\nconst struct conda_package conda_{name}[] = {{\n{''.join(rows)}{{ 0 }},\n}};\n"


async def pin() -> None:
    text = '/* Written by scripts/pin_conda.py. */\n#include "image/conda.h"\n'
    for name in PROGRAMS:
        records = await solve([name])
        text += table(name, [record for record in records if record.name.normalized == name])
    for name, specs in RUNTIMES.items():
        text += table(name, await solve(specs))
    OUTPUT.write_text(text)
    subprocess.run(["clang-format", "-i", OUTPUT], check=True)


if __name__ == "__main__":
    asyncio.run(pin())
    # rattler's threads can still call into Python while it shuts down, which aborts the process.
    os._exit(0)
