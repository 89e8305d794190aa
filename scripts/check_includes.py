#!/usr/bin/env python3
"""Refuses an include under src/ or sdk/ that points up the layers, or that closes a cycle.

It also refuses a front end's direct request to a machine, and a struct name with two definitions.
"""

import argparse
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Top first. A folder's subfolders are in its row.
ROWS = {
    "programs": ("src/cli", "src/server", "sdk/bridge", "sdk/node/addon", "sdk/python/native"),
    "adapters": ("src/api",),
    "service": ("src/service",),
    "engines": ("src/script", "src/tools", "src/sandbox", "src/image"),
    "state": ("src/store", "src/blobs"),
    "protocols": (
        "src/http",
        "src/channel",
        "src/policy",
        "src/schema",
        "src/tree",
        "src/protocol",
    ),
    "base": ("src/base", "include"),
}
JAILED = ("src/worker", "src/guest", "src/gateway", "src/preload")
ROWS_FOR_JAILED = ("protocols", "base")
# These reach the state and the machines only through the service.
FRONT_ENDS = ("src/api", "src/cli", "src/server")
# Where the compiler looks for a header, as the CMake files set it.
SEARCH_PATH = ("include", "src", "sdk")
# npm makes these, and they can hold copies of others' headers.
GENERATED = {"node_modules", "dist"}

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')""", re.DOTALL
)
DIRECTIVE = re.compile(r'\s*#\s*include\s*(?:"([^"]+)"|<([^>]+)>)')

MACHINE_REQUEST = re.compile(r"\b(\w+)\(const struct machine \*")
STRUCT_DEFINITION = re.compile(r"^(?:static )?(?:const )?struct (\w+) \{", re.MULTILINE)


class Include(NamedTuple):
    source: Path
    line: int
    name: str
    # From the root. None for a header from outside the project.
    target: Path | None

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: includes {self.name}"


# For each folder, the other folders that it includes, each with the first include that does so.
Graph = dict[Path, dict[Path, Include]]


def owner(path: Path, folders: tuple[str, ...]) -> str | None:
    return next((folder for folder in folders if path.is_relative_to(folder)), None)


def row_of(path: Path) -> str | None:
    return next((row for row, folders in ROWS.items() if owner(path, folders)), None)


def is_placed(path: Path) -> bool:
    return bool(row_of(path) or owner(path, JAILED))


def api_of(path: Path) -> str | None:
    """None for a file directly in src/api, which all APIs share."""
    return path.parts[2] if path.parent.parent.is_relative_to("src/api") else None


def find_sources(root: Path) -> Iterator[Path]:
    for top in SEARCH_PATH:
        for folder, subfolders, names in os.walk(root / top):
            subfolders[:] = set(subfolders) - GENERATED
            sources = (Path(folder, name) for name in names if name.endswith((".c", ".h")))
            yield from (source.relative_to(root) for source in sources)


def resolve(root: Path, name: str, folders: tuple[Path | str, ...]) -> Path | None:
    for folder in folders:
        path = (root / folder / name).resolve()
        if path.is_file():
            return path.relative_to(root) if path.is_relative_to(root) else None
    return None


def read_code(path: Path) -> str:
    """Without its comments, and with every line where it was."""
    text = path.read_text(encoding="utf-8", errors="replace")
    return COMMENT_OR_LITERAL.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)


def read_includes(root: Path, source: Path, text: str) -> Iterator[Include]:
    for number, line in enumerate(text.split("\n"), 1):
        if found := DIRECTIVE.match(line):
            quoted, angled = found.groups()
            folders = (source.parent, *SEARCH_PATH) if quoted else SEARCH_PATH
            name = quoted or angled
            yield Include(source, number, name, resolve(root, name, folders))


def broken_rule(include: Include) -> str | None:
    source, target = include.source, include.target
    is_sql = Path(include.name).name == "sqlite3.h" or target == Path("src/store/database.h")
    if is_sql and not source.is_relative_to("src/store"):
        return "only src/store may use the database"
    if target is None or not is_placed(source):
        return None
    if not is_placed(target):
        return f"{target.parent} is in no row"

    source_jail, target_jail = owner(source, JAILED), owner(target, JAILED)
    if target_jail:
        return None if source_jail == target_jail else f"nothing may include jailed {target_jail}"
    source_row, target_row = row_of(source), row_of(target)
    if source_jail:
        is_allowed = target_row in ROWS_FOR_JAILED
        return None if is_allowed else f"jailed {source_jail} may include only protocols and base"

    rows: list[str | None] = list(ROWS)
    if rows.index(target_row) < rows.index(source_row):
        return f"points up, from {source_row} to {target_row}"
    if api_of(source) and api_of(target) not in (None, api_of(source)):
        return "one API may not include another"
    if target_row == "state" and (front_end := owner(source, FRONT_ENDS)):
        return f"{front_end} may reach the state only through the service"
    return None


def shortest_cycle(graph: Graph, start: Path) -> list[Include]:
    """The includes that lead from a folder back to it, if any do."""
    queue: deque[tuple[Path, list[Include]]] = deque([(start, [])])
    seen = {start}
    while queue:
        folder, path = queue.popleft()
        for following, include in graph.get(folder, {}).items():
            if following == start:
                return [*path, include]
            if following not in seen:
                seen.add(following)
                queue.append((following, [*path, include]))
    return []


def describe_cycles(graph: Graph) -> Iterator[str]:
    """Names every folder that is on a cycle, and no cycle twice."""
    seen = set()
    for start in sorted(graph):
        cycle = shortest_cycle(graph, start)
        if cycle and frozenset(cycle) not in seen:
            seen.add(frozenset(cycle))
            path = " -> ".join(str(include.source.parent) for include in [*cycle, cycle[0]])
            rest = "".join(f"\n    {include}" for include in cycle[1:])
            yield f"{cycle[0]}: forms the cycle {path}{rest}"


def place_of(source: Path, found: re.Match[str]) -> str:
    line = found.string.count("\n", 0, found.start()) + 1
    return f"{source}:{line}"


def find_direct_requests(codes: dict[Path, str]) -> Iterator[str]:
    """The service's headers bring the machine's client along, so no include would show these."""
    requests = {
        name
        for source, code in codes.items()
        if source.parent == Path("src/sandbox") and source.suffix == ".h"
        for name in MACHINE_REQUEST.findall(code)
    }
    for source, code in codes.items():
        if not (front_end := owner(source, FRONT_ENDS)):
            continue
        for call in re.finditer(r"\b(\w+)\(", code):
            if call[1] in requests:
                rule = f"{front_end} may reach a machine only through the service"
                yield f"{place_of(source, call)}: calls {call[1]}(): {rule}"


def find_repeated_structs(codes: dict[Path, str]) -> Iterator[str]:
    first_places: dict[str, str] = {}
    for source, code in codes.items():
        for definition in STRUCT_DEFINITION.finditer(code):
            name, place = definition[1], place_of(source, definition)
            if first_places.setdefault(name, place) != place:
                yield f"{place}: struct {name} is also defined at {first_places[name]}"


def check(root: Path) -> Iterator[str]:
    graph: Graph = {}
    unplaced = set()
    codes = {source: read_code(root / source) for source in sorted(find_sources(root))}
    yield from find_direct_requests(codes)
    yield from find_repeated_structs(codes)
    for source, code in codes.items():
        if not is_placed(source) and source.parent not in unplaced:
            unplaced.add(source.parent)
            yield f"{source}:1: {source.parent} is in no row"
        for include in read_includes(root, source, code):
            # A refused include stays out of the graph, or each would be reported again as a cycle.
            if rule := broken_rule(include):
                yield f"{include}: {rule}"
            elif include.target and include.target.parent != source.parent:
                graph.setdefault(source.parent, {}).setdefault(include.target.parent, include)
    yield from describe_cycles(graph)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parent.parent)
    root = parser.parse_args().root.resolve()
    if not (root / "src").is_dir():
        parser.error(f"{root} has no src folder")

    findings = list(check(root))
    for finding in findings:
        print(finding)
    if findings:
        print("The rows are listed at the top of scripts/check_includes.py.", file=sys.stderr)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
