#!/usr/bin/env python3
"""Refuses what clang-format lets pass in C: a line that it cannot break, and work done by `?:`."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

MAX_COLUMNS = 100
TOKEN = re.compile(
    r"""
      //[^\n]* | /\*.*?\*/ | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
    | (?P<directive> ^[ \t]*\# (?: \\\n | "(?:\\.|[^"\\\n])*" | (?!/\*)[^\n] )* )
    | (?P<after_rc> (?<![\w.>]) rc [\s\\]* \?\s*: )
    | (?P<fallback> \?\s*: )
    | (?P<open> [(\[{] ) | (?P<close> [)\]}] ) | (?P<end> [,;] )
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)


def find_long_lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        if (columns := len(line.expandtabs())) > MAX_COLUMNS:
            yield number, f"the line has {columns} columns, and the limit is {MAX_COLUMNS}"


def find_chains(text: str, first_line: int = 1) -> Iterator[tuple[int, str]]:
    """A chain is within one expression, so `f(a ?: 1, b ?: 2)` is two defaults and no chain."""
    # For each open bracket, how many `?:` its current expression has had.
    counts = [0]
    for token in TOKEN.finditer(text):
        kind = token.lastgroup
        if kind == "open":
            counts.append(0)
        elif kind == "close":
            counts = counts[:-1] or [0]
        elif kind == "end":
            counts[-1] = 0
        elif kind:
            number = first_line + text.count("\n", 0, token.start())
            if kind == "directive":
                # No semicolon ends a macro, so it is read apart from what follows it.
                yield from find_chains(token[0].lstrip("# \t"), number)
                continue
            counts[-1] += 2 if kind == "after_rc" and not counts[-1] else 1
            if counts[-1] == 2:
                yield number, "`?:` sequences work here: write one step per statement"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    status = 0
    for path in parser.parse_args().files:
        text = path.read_text(encoding="utf-8", errors="replace")
        for number, message in sorted([*find_long_lines(text), *find_chains(text)]):
            print(f"{path}:{number}: {message}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
