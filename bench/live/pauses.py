"""Pauses, wakes and forks, through the command. It fails if a target is missed."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORDON = ROOT / "build/cordon"
HOME = Path(os.environ["CORDON_HOME"])
MIB = 1 << 20
GUEST_MIB = 512
ROUNDS = 9
FORKS = 10
SETTLE_SECONDS = 3
NAME = "bench-live"

HOLDER = """
import os, time
data = os.urandom(100 << 20)
print("ready")
time.sleep(1e6)
"""


def cordon(*words: str) -> str:
    result = subprocess.run([CORDON, *words], capture_output=True, text=True, check=False)
    if result.returncode or "lost its processes" in result.stderr:
        sys.exit(f"cordon {' '.join(words)}: {result.stderr}")
    return result.stdout.strip()


def ms_of(*words: str) -> float:
    start = time.monotonic()
    cordon(*words)
    return 1000 * (time.monotonic() - start)


def report(what: str, figure: float, target: float, detail: str) -> bool:
    is_met = figure <= target
    print(f"{what}: {figure:.3g} (target {target:g}{'' if is_met else ', MISSED'}); {detail}")
    return is_met


def start_holder() -> None:
    cordon("sandbox", "create", NAME, "--memory", f"{GUEST_MIB}M")
    command = cordon("sandbox", "exec", NAME, "--detach", "--", "python3", "-uc", HOLDER)
    while cordon("sandbox", "logs", NAME, command) != "ready":
        time.sleep(0.2)


def used_mib() -> float:
    """All that the guest's kernel does not count as free, with that kernel itself."""
    line = cordon("sandbox", "exec", NAME, "--", "grep", "MemFree", "/proc/meminfo")
    return GUEST_MIB - int(line.split()[1]) / 1024


def saved_files() -> list[Path]:
    return [file for file in (HOME / "memory").rglob("*") if file.is_file()]


def time_writing(mib: float) -> float:
    piece, path = os.urandom(MIB), HOME / "yardstick"
    start = time.monotonic()
    with path.open("wb", buffering=0) as file:
        for _ in range(round(mib)):
            file.write(piece)
        os.fsync(file.fileno())
    ms = 1000 * (time.monotonic() - start)
    path.unlink()
    os.sync()
    return ms


def evict_saved_files() -> None:
    for path in saved_files():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_wake() -> float:
    return ms_of("sandbox", "exec", NAME, "--", "true")


def measure_pauses() -> list[bool]:
    """Each round has a new sandbox, so that all of its data is still to be written."""
    kinds = ("used", "saved", "writing", "pause", "start", "wake", "cold wake")
    samples: dict[str, list[float]] = {kind: [] for kind in kinds}
    for _ in range(ROUNDS):
        start_holder()
        samples["used"].append(used_mib())
        samples["writing"].append(time_writing(samples["used"][-1]))
        samples["pause"].append(ms_of("sandbox", "pause", NAME))
        samples["saved"].append(sum(file.stat().st_blocks for file in saved_files()) * 512 / MIB)
        samples["start"].append(ms_of("exec", "true"))
        samples["wake"].append(time_wake())
        cordon("sandbox", "pause", NAME)
        evict_saved_files()
        samples["cold wake"].append(time_wake())
        cordon("sandbox", "rm", NAME)

    used, saved, writing, pause, start, wake, cold = map(statistics.median, samples.values())
    return [
        report(
            "A wake and `true`, over a start from a template",
            wake / start,
            1,
            f"{wake:.0f} ms against {start:.0f} ms, and {cold:.0f} ms out of the host's cache",
        ),
        report(
            "A pause, over writing its used memory",
            pause / writing,
            2,
            f"{pause:.0f} ms against {writing:.0f} ms",
        ),
        report(
            "A paused sandbox's size, over its used memory",
            saved / used,
            1,
            f"{saved:.0f} MiB against {used:.0f} MiB, of {GUEST_MIB}",
        ),
    ]


def pss_mib(pid: str) -> float:
    """Of this process and all below it."""
    folder = Path("/proc", pid)
    own = int((folder / "smaps_rollup").read_text().split("\nPss:")[1].split()[0]) / 1024
    children = " ".join(file.read_text() for file in folder.glob("task/*/children"))
    return own + sum(map(pss_mib, children.split()))


def supervisors() -> set[str]:
    disks = "|".join(disk.name for disk in (HOME / "disks").iterdir())
    found = subprocess.check_output(["pgrep", "-f", f"^cordon-supervisor ({disks})"], text=True)
    return set(found.split())


def measure_forks() -> bool:
    start_holder()
    others = supervisors()
    names = [f"{NAME}-{number}" for number in range(FORKS)]
    times = [ms_of("sandbox", "fork", NAME, name, "--live") for name in names]
    for name in names:
        cordon("sandbox", "exec", name, "--", "true")
    time.sleep(SETTLE_SECONDS)
    forks = supervisors() - others
    if len(forks) != FORKS:
        sys.exit(f"{len(forks)} machines have started, and not {FORKS}")
    mib = statistics.mean(map(pss_mib, forks))
    for name in [NAME, *names]:
        cordon("sandbox", "rm", name)
    detail = (
        f"the first fork took {times[0]:.0f} ms, and the rest {statistics.median(times[1:]):.0f}"
    )
    return report(f"MiB PSS of each of {FORKS} idle forks", mib, 20, detail)


def main() -> int:
    cordon("exec", "true")
    return 0 if all([*measure_pauses(), measure_forks()]) else 1


if __name__ == "__main__":
    sys.exit(main())
