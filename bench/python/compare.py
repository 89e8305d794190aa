"""cordon-sdk beside pydantic-monty, in turns in one process. Each runs its own language."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import cordon
from pydantic_monty import Monty

ROUNDS = 10
REGIONS = ["north", "south", "east", "west"]
ROWS = [
    {
        "id": n,
        "name": f"customer {n}",
        "region": REGIONS[n % 4],
        "cents": n * 37 % 10_000,
        "paid": n % 3 == 0,
    }
    for n in range(10_000)
]
FUNCTIONS: dict[str, Callable[..., Any]] = {"add": lambda a, b: a + b, "rows": lambda: ROWS}


class Workload(NamedTuple):
    title: str
    javascript: str
    python: str
    answer: int
    samples: int


WORKLOADS = [
    Workload("`return 1`, back to back", "return 1", "1", 1, 200),
    Workload(
        "200 sequential host calls",
        "let sum = 0; for (let i = 0; i < 200; i++) sum = await add(sum, i); return sum",
        "total = 0\nfor i in range(200):\n    total = add(total, i)\ntotal",
        19_900,
        10,
    ),
    Workload(
        "Host returns 10,000 rows, script sums them",
        "let sum = 0; for (const row of await rows()) sum += row.cents; return sum",
        "total = 0\nfor row in rows():\n    total += row['cents']\ntotal",
        49_995_000,
        3,
    ),
    Workload(
        "`fib(27)`",
        "const fib = (n) => (n < 2 ? n : fib(n - 1) + fib(n - 2)); return fib(27)",
        "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(27)",
        196_418,
        3,
    ),
]


def main() -> None:
    serial = itertools.count()

    def on_cordon(workload: Workload) -> object:
        result = cordon.run(f"{workload.javascript} // {next(serial)}", host_functions=FUNCTIONS)
        return result.status == "completed" and result.value

    def on_monty(workload: Workload) -> object:
        with monty.checkout() as session:
            return session.feed_run(
                f"{workload.python} # {next(serial)}", external_lookup=FUNCTIONS
            )

    engines = (on_cordon, on_monty)
    samples: dict[object, list[float]] = {}
    with Monty() as monty:
        for round_number, workload, engine in itertools.product(
            range(ROUNDS + 1), WORKLOADS, engines
        ):
            for _ in range(workload.samples):
                start = time.perf_counter()
                answer = engine(workload)
                elapsed_ms = (time.perf_counter() - start) * 1000
                if answer != workload.answer:
                    raise RuntimeError(f"{workload.title}: got {answer}")
                # Round 0 only warms both up.
                if round_number:
                    samples.setdefault((workload, engine), []).append(elapsed_ms)

    print("| Workload | Cordon, median | `pydantic-monty`, median |\n|---|---:|---:|")
    for workload in WORKLOADS:
        medians = (statistics.median(samples[workload, engine]) for engine in engines)
        print(f"| {workload.title} |", *(f"{median:.3g} |" for median in medians))


if __name__ == "__main__":
    main()
