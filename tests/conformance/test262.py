"""Pass rates on a checkout of tc39/test262: test262.py CHECKOUT [-v] [FOLDER...]"""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CORDON = Path(__file__).resolve().parents[2] / "build/cordon"
SERVICES = (
    "Collator DateTimeFormat ListFormat NumberFormat PluralRules RelativeTimeFormat Segmenter"
)
FOLDERS = [
    *(f"intl402/{name}" for name in f"{SERVICES} Array BigInt Date Number String".split()),
    *(
        f"built-ins/{name}"
        for name in ("Iterator", "Set", "Array/fromAsync", "Uint8Array", "RegExp/named-groups")
    ),
]

# A script has no second realm and no eval, and these are not in ES2025 or not offered.
LEFT_OUT = re.compile(
    r"features:[^\]]*?\b(cross-realm|Temporal|Intl\.(Locale|DisplayNames|DurationFormat|Era-monthcode)"
    r"|explicit-resource-management|canonical-tz)|\beval\(|\bFunction\(|\$262\.(?!detach)"
)
PRELUDE = """
const $262 = { detachArrayBuffer: (buffer) => void buffer.transfer() };
const { promise: $done, resolve: $pass, reject: $fail } = Promise.withResolvers();
globalThis.$DONE = (error) => error ? $fail(error) : $pass();
"""


def listed(key, text):
    found = re.search(rf"^{key}:\s*(?:\[(.*?)\]|((?:\n\s+- .*?$)+))", text, re.M | re.S)
    return re.findall(r"[\w./][\w./-]*", found[1] or found[2] or "") if found else []


def check(root, path):
    """None if it is left out, an empty text if it passes, and else its error."""
    text = path.read_text()
    if LEFT_OUT.search(text):
        return None
    flags = listed("flags", text)
    names = ["assert.js", "sta.js", *listed("includes", text)]
    source = "\n".join(
        [
            "'use strict';" if "onlyStrict" in flags else "",
            PRELUDE,
            *((root / "harness" / name).read_text() for name in names),
            text,
            "await $done" if "async" in flags else "",
        ]
    )
    words = ["run", "-", "--json", "--no-store", "--language", "js", "--limit", "maxSourceBytes=8M"]
    done = subprocess.run(
        [CORDON, *words],
        input=source.encode(),
        stdout=subprocess.PIPE,
        env={"CORDON_SECRET": "x" * 32},
    )
    error = json.loads(done.stdout).get("error", {})
    expected = re.search(r"^negative:.*?type: (\w+)", text, re.M | re.S)
    if expected:
        return "" if error.get("name") == expected[1] else f"no {expected[1]}"
    return (error and f"{error['code']}: {error['message']}") or ""


if __name__ == "__main__":
    root, *folders = (word for word in sys.argv[1:] if word != "-v")
    for folder in folders or FOLDERS:
        paths = sorted(Path(root, "test", folder).rglob("*.js"))
        with ThreadPoolExecutor(2) as pool:
            errors = list(pool.map(lambda path: check(Path(root), path), paths))
        left_out = errors.count(None)
        print(f"{folder}: {errors.count('')} of {len(paths) - left_out}, with {left_out} left out")
        for path, error in zip(paths, errors, strict=True):
            if error and "-v" in sys.argv:
                print(f"  {path.relative_to(Path(root, 'test', folder))}: {error[:170]!r}")
