"""Make the data of a worker's ICU: icu_data.py OWN-LIBICUDATA LATER-LIBICUDATA MAJOR-VERSION OUT

An ICU's time zones and currencies are as old as its release, so they come from a later one. Most of
its locales' data cannot: its layout and its inheritance change with the code. What Intl does not
use is left out.
"""

import re
import struct
import sys
from pathlib import Path

FROM_LATER = re.compile(
    # The four that ICU publishes for each version of the tz database, and the names they refer to.
    r"(metaZones|timezoneTypes|windowsZones|zoneinfo64|zone/.*)\.res"
    # Each currency's digits, each country's clock and calendar, and the periods of the day.
    r"|(curr/supplementalData|supplementalData|dayPeriods)\.res"
    # ICU 72 alone takes "@" for a letter.
    r"|brkitr/word\.brk"
)
FROM_OWN = re.compile(r"(brkitr|coll|curr|rbnf|region|unit)/.*|\w+\.(res|nrm)|u\w+\.icu")

FORMAT_OFFSET = 12
BUNDLE_LENGTH_OFFSET = 16


def pad(data: bytes) -> bytes:
    return data + bytes(-len(data) % 16)


def read_package(library: bytes) -> tuple[bytes, dict[str, bytes]]:
    """Its header and its items."""
    start = library.index(b"CmnD") - FORMAT_OFFSET
    (header_size,) = struct.unpack_from("=H", library, start)
    body = library[start + header_size :]
    (count,) = struct.unpack_from("=I", body)
    entries = list(struct.iter_unpack("=II", body[4 : 4 + 8 * count]))

    # The table has no end for its last item. That is a locale's bundle, which knows its length.
    last = entries[-1][1]
    last += struct.unpack_from("=H", body, last)[0]
    last += 4 * struct.unpack_from("=I", body, last + BUNDLE_LENGTH_OFFSET)[0]
    ends = [*(first for _, first in entries[1:]), last]
    items = {
        body[name : body.index(0, name)].decode().partition("/")[2]: body[first:end]
        for (name, first), end in zip(entries, ends, strict=True)
    }
    return library[start : start + header_size], items


def write_package(header: bytes, items: dict[str, bytes]) -> bytes:
    table = struct.pack("=I", len(items))
    names = [name.encode() + b"\0" for name in items]
    name_at = 4 + 8 * len(items)
    data_at = len(pad(bytes(name_at) + b"".join(names)))
    for name, data in zip(names, items.values(), strict=True):
        table += struct.pack("=II", name_at, data_at)
        name_at += len(name)
        data_at += len(pad(data))
    return header + pad(table + b"".join(names)) + b"".join(map(pad, items.values()))


if __name__ == "__main__":
    own_library, later_library, major, out = sys.argv[1:]
    header, own = read_package(Path(own_library).read_bytes())
    _, later = read_package(Path(later_library).read_bytes())
    chosen = {name: own[name] for name in own if FROM_OWN.fullmatch(name)}
    chosen |= {name: later[name] for name in later if FROM_LATER.fullmatch(name)}
    prefix = f"icudt{major}{sys.byteorder[0]}/"
    items = {prefix + name: chosen[name] for name in sorted(chosen)}
    Path(out).write_bytes(write_package(header, items))
