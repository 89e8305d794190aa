"""The long form of test_kills.py, which `make soak` runs. It keeps the folder of a failed batch."""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from front_ends import FRONT_ENDS
from kills import kill_at_random, table

# Of the kills. A front end that is slow to start gets fewer.
SHARES = {
    "cli": 24,
    "c": 20,
    "node": 8,
    "python": 5,
    "asyncio": 4,
    "code-mode": 3,
    "server": 16,
    "mcp": 20,
}
# A batch has one store, which all its kills hit.
BATCH_KILLS = 100


def divide(count, weights):
    """Into whole numbers that add up to it."""
    weight_left = sum(weights.values())
    for key, weight in weights.items():
        part = round(count * weight / weight_left)
        count, weight_left = count - part, weight_left - weight
        yield key, part


def plan_batches(kill_count):
    """Every front end and kind has its first batch before any has its second."""
    batches = []
    for name, share in divide(kill_count, SHARES):
        for kind, count in divide(share, dict.fromkeys(FRONT_ENDS[name].kinds, 1)):
            for done in range(0, count, BATCH_KILLS):
                batches.append((done, name, kind, min(BATCH_KILLS, count - done)))
    return sorted(batches)


def run_batch(seed, done, name, kind, count):
    """Gives the front end's name, and its figures, or None if it has failed."""
    folder = Path(tempfile.mkdtemp(prefix=f"cordon-soak-{name}-{kind}-"))
    try:
        figures = kill_at_random(name, kind, folder, f"{seed}.{done}", count)
    except Exception:
        print(f"{name} with {kind} has failed in {folder}:\n{traceback.format_exc()}", flush=True)
        return name, None
    shutil.rmtree(folder)
    return name, figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", required=True)
    parser.add_argument("--kills", type=int, required=True)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()

    started, figures, failures = time.monotonic(), defaultdict(Counter), 0
    with ProcessPoolExecutor(options.workers) as pool:
        jobs = [pool.submit(run_batch, options.seed, *it) for it in plan_batches(options.kills)]
        for job in as_completed(jobs):
            name, found = job.result()
            failures += found is None
            figures[name].update(found)
            kills = sum(it["kills"] for it in figures.values())
            seconds = time.monotonic() - started
            print(f"{kills} kills in {seconds:.0f} s", file=sys.stderr)

    print(table(dict(sorted(figures.items()))))
    print(f"Seed {options.seed}: {failures} of {len(jobs)} batches failed, and are not counted.")
    missed = [name for name, found in figures.items() if not found["mid-call"]]
    if missed:
        print(f"No kill came during a call of {', '.join(missed)}, so more are needed.")
    return 1 if failures or missed else 0


if __name__ == "__main__":
    sys.exit(main())
