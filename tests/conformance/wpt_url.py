"""Pass rates on the web-platform-tests' URL data: wpt_url.py FOLDER, such as wpt/url/resources"""

import json
import subprocess
import sys
from pathlib import Path

CORDON = Path(__file__).resolve().parents[2] / "build/cordon"

HELPERS = """
const PARTS = "href origin protocol username password host hostname port pathname search hash";
const has = (url, wanted) => PARTS.split(" ").every((p) => !(p in wanted) || url[p] === wanted[p]);
const tally = (cases, passes) => {
  const real = cases.filter((one) => typeof one === "object");
  return [real.length, real.filter((one) => !passes(one))];
};
"""
HOSTS = """return tally(input.filter((one) => one.input !== ""), (one) =>
  (URL.parse(`https://${one.input}/x`)?.host ?? null) === one.output)"""
CHECKS = {
    "urltestdata.json": """return tally(input, (one) => {
      const url = URL.parse(one.input, one.base ?? undefined);
      return one.failure ? !url : url && has(url, one) &&
        (one.searchParams ?? `${url.searchParams}`) === `${url.searchParams}`;
    })""",
    "setters_tests.json": """delete input.comment;
      const cases = Object.entries(input)
        .flatMap(([part, list]) => list.map((c) => ({ part, ...c })));
      return tally(cases, (one) =>
        has(Object.assign(new URL(one.href), { [one.part]: one.new_value }), one.expected))""",
    "toascii.json": HOSTS,
    "IdnaTestV2.json": HOSTS,
}

for name, check in CHECKS.items():
    words = ["run", "-e", HELPERS + check, "--input", f"@{Path(sys.argv[1], name)}"]
    count, failures = json.loads(subprocess.check_output([CORDON, *words]))
    print(f"{name}: {count - len(failures)} of {count}")
    for failure in failures[:5]:
        print(" ", json.dumps(failure)[:200])
