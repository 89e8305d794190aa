"""Container images and Dockerfiles, through the command. It fails if a target is missed."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from containers import Registry, run, tarball  # type: ignore[import-not-found]

ROOT = Path(__file__).resolve().parents[2]
CORDON = ROOT / "build/cordon"
MIB = 1 << 20
STARTS = 21

DOCKERFILE = """\
FROM {base} AS first
COPY . /source
RUN cat /source/* | sha256sum >/sum
FROM {base}
COPY --from=first /sum /sum
"""


def seconds_of(*words: object) -> float:
    start = time.monotonic()
    run(CORDON, *words)
    return time.monotonic() - start


def report(what: str, figure: float, target: float, detail: str) -> bool:
    is_met = figure <= target
    print(f"{what}: {figure:.3g} (target {target:g}{'' if is_met else ', MISSED'}); {detail}")
    return is_met


def measure_start(debian: str) -> bool:
    times: dict[str, list[float]] = {"base": [], debian: []}
    for _ in range(1 + STARTS):
        for image, seconds in times.items():
            seconds.append(seconds_of("exec", "--image", image, "true"))
    base, converted = (1000 * statistics.median(seconds[1:]) for seconds in times.values())
    detail = f"{converted:.0f} ms against {base:.0f} ms"
    return report("A converted image's start over base's", converted / base, 1.1, detail)


def resident_bytes(pid: str) -> int:
    """Of this process and all that it has started, but not of the VMM, which is the guest's."""
    folder = Path("/proc", pid)
    try:
        if (folder / "cmdline").read_bytes().startswith(b"cordon-vmm"):
            return 0
        own = int((folder / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        lists = [file.read_text() for file in folder.glob("task/*/children")]
    except OSError:
        return 0
    return own + sum(map(resident_bytes, " ".join(lists).split()))


def measure_memory(registry: Registry) -> bool:
    noise = random.Random(1)
    layers = (
        tarball(*((f"data/{layer}/{file}", noise.randbytes(MIB // 4)) for file in range(1024)))
        for layer in range(4)
    )
    reference = registry.push("large", layers)
    peak, start = 0, time.monotonic()
    words = [str(CORDON), "image", "pull", reference]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as pull:
        while pull.poll() is None:
            peak = max(peak, resident_bytes(str(pull.pid)))
            time.sleep(0.02)
    if pull.returncode:
        sys.exit("the pull failed")
    detail = f"it took {time.monotonic() - start:.0f} s"
    run(CORDON, "image", "rm", reference)
    return report("MiB on the host while 1 GiB is converted", peak / MIB, 200, detail)


def measure_rebuild(folder: Path, debian: str) -> bool:
    folder.mkdir()
    (folder / "Dockerfile").write_text(DOCKERFILE.format(base=debian))
    for number in range(200):
        (folder / f"{number}.txt").write_bytes(random.randbytes(20_000))
    run(CORDON, "exec", "--image", "cordon-builder", "true")
    first, again = (seconds_of("image", "build", "--tag", "bench", folder) for _ in range(2))
    run(CORDON, "image", "rm", "bench")
    detail = f"{again:.2f} s against {first:.0f} s"
    return report("An unchanged rebuild over the first build", again / first, 0.05, detail)


def main(folder: Path) -> int:
    registry = Registry(folder)
    try:
        mirror = run(ROOT / "scripts/debian_mirror.sh").decode().strip()
        root = run("mmdebstrap", "--variant=essential", "bookworm", "-", mirror)
        debian = registry.push("debian", [root])
        results = [
            measure_start(debian),
            measure_memory(registry),
            measure_rebuild(folder / "app", debian),
        ]
        run(CORDON, "image", "rm", debian)
    finally:
        registry.close()
        shutil.rmtree(Path(os.environ["CORDON_CACHE"], "v1/builds"))
    return 0 if all(results) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
