"""A process with data in its memory, for the tests of pauses and forks."""

from conftest import read_proc, vmm_of, wait_for

# For each line on a pipe it answers with its checksum, after changing its data if told to.
KEEPER = """
import hashlib, os, sys
data = bytearray(os.urandom(int(sys.argv[1]) << 20))
os.mkfifo("/tmp/ask"); os.mkfifo("/tmp/answer"); print("ready")
for turn in range(1, 1 << 30):
    if open("/tmp/ask").read().strip() == "change":
        at = turn * 300_000 % (len(data) - 70_000)
        data[at : at + 70_000] = piece = os.urandom(70_000)
        with open("file", "ab") as file: file.write(piece[:3000])
    sums = [hashlib.md5(each).hexdigest() for each in (data, open("file", "rb").read())]
    with open("/tmp/answer", "w") as answer: print(*sums, file=answer)
"""
ASK = "echo {} >/tmp/ask; read -r line </tmp/answer; echo $line"
LOST = "has its files, but has lost its processes and memory"


def start_keeper(box, mib=4):
    """Returns its command's id."""
    command = box.do("exec", "--detach", "python3", "-c", KEEPER, mib)
    wait_for(lambda: box.do("logs", command) == "ready")
    box.sh(ASK.format("change"))
    return command


def sums(box):
    return box.sh(ASK.format("look"))


def change(box):
    return box.sh(ASK.format("change"))


def check_pause_cycles(cordon, count):
    box = cordon.create("cycles")
    start_keeper(box, mib=2)
    expected = sums(box)
    for _ in range(count):
        box.do("pause")
        found, changed = box.sh(f"{ASK.format('look')}; {ASK.format('change')}").split("\n")
        assert found == expected != changed
        expected = changed
    box.do("stop")
    assert box.sh("md5sum <file")[:32] == expected[-32:]


def has_keeper(box):
    return box("pgrep -x python3").returncode == 0


def stored_mib(*paths):
    """Each file counts once, however many names it has."""
    found = (each for path in paths for each in (path, *path.rglob("*")))
    blocks = {info.st_ino: info.st_blocks for info in (each.lstat() for each in found)}
    return sum(blocks.values()) / 2048


def private_mib(supervisor):
    lines = read_proc(vmm_of(supervisor), "status").decode().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024
