"""Counts on the JSON-Schema-Test-Suite: json_schema.py FOLDER [GLOB], such as 'optional/*.json'"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

CHECK = Path(__file__).resolve().parents[2] / "build/schema-check"
DIALECTS = {
    "draft4": "http://json-schema.org/draft-04/schema#",
    "draft6": "http://json-schema.org/draft-06/schema#",
    "draft7": "http://json-schema.org/draft-07/schema#",
    "draft2019-09": "https://json-schema.org/draft/2019-09/schema",
    "draft2020-12": "https://json-schema.org/draft/2020-12/schema",
}
PATTERN = sys.argv[2] if len(sys.argv) > 2 else "*.json"

for draft, dialect in DIALECTS.items():
    counts, reasons = Counter(), Counter()
    for path in sorted(Path(sys.argv[1], "tests", draft).glob(PATTERN)):
        for group in json.loads(path.read_text()):
            schema, tests = group["schema"], group["tests"]
            if isinstance(schema, dict):
                schema = {"$schema": dialect, **schema}
            words = [json.dumps(value) for value in [schema, *(test["data"] for test in tests)]]
            done = subprocess.run([CHECK, *words], capture_output=True, text=True, check=False)
            if done.returncode == 1:
                counts["refused"] += len(tests)
                reasons[path.stem] += len(tests)
                continue
            for test, line in zip(tests, done.stdout.splitlines(), strict=True):
                is_right = (line == "valid") == test["valid"]
                counts["passed" if is_right else "wrong"] += 1
                if not is_right:
                    print(f"  {path.stem}: {group['description']}: {test['description']}: {line}")
    print(f"{draft}: {counts['passed']} passed, {counts['wrong']} wrong,", end=" ")
    print(f"{counts['refused']} refused at compile: {dict(reasons)}")
