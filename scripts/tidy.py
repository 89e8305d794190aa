#!/usr/bin/env python3
"""Runs clang-tidy on the given files, or else on every C file, after `make checked`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("bench", "sdk", "src", "tests")
# The fuzzers are only in the sanitizer build, and the probes and the benchmark only in the other.
BUILDS = ("build", "build/sanitize")


def write_commands(folder: Path) -> None:
    """Keeps one command for each file: clang-tidy would analyse it again for each of the others."""
    commands: dict[str, object] = {}
    for build in BUILDS:
        for command in json.loads(Path(build, "compile_commands.json").read_text()):
            commands.setdefault(command["file"], command)
    (folder / "compile_commands.json").write_text(json.dumps(list(commands.values())))


def source_for(header: Path, sources: list[Path]) -> Path | None:
    """One file that includes the header. To take them all could be to take the whole tree."""
    endings = (f'{header.parent.name}/{header.name}"', f'"{header.name}"')
    nearest_first = sorted(sources, key=lambda source: source != header.with_suffix(".c"))
    for source in nearest_first:
        text = source.read_text(encoding="utf-8", errors="replace")
        if any(ending in text for ending in endings):
            return source
    return None


def select(paths: list[Path]) -> list[Path]:
    sources = sorted(path for folder in FOLDERS for path in Path(folder).rglob("*.c"))
    chosen = (source_for(path, sources) if path.suffix == ".h" else path for path in paths)
    return sorted({path for path in chosen if path}) if paths else sources


def passes(source: Path, commands: str) -> bool:
    words = ["clang-tidy", "--quiet", "-p", commands, "--extra-arg=-fno-caret-diagnostics"]
    return subprocess.run([*words, source]).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--part", nargs=2, type=int, default=(1, 1), metavar=("NUMBER", "COUNT"))
    parser.add_argument("files", nargs="*", type=Path, help="relative to the project's root")
    options = parser.parse_args()
    number, count = options.part
    if not 1 <= number <= count:
        parser.error(f"there is no part {number} of {count}")

    os.chdir(ROOT)
    sources = select(options.files)[number - 1 :: count]
    with tempfile.TemporaryDirectory() as commands, ThreadPoolExecutor(options.jobs) as pool:
        write_commands(Path(commands))
        results = list(pool.map(lambda source: passes(source, commands), sources))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
