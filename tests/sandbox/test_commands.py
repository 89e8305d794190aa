"""Commands in a guest: what they are given, and their streams, signals and ends."""

import os
import random
import re
import signal
import subprocess
import time

import pytest
from conftest import MIB, wait_for


def test_arguments_arrive_as_they_are(box):
    words = ["", "two words", "$HOME `id`", "line\nbreak", "é✓", "--help", "x" * 100_000]
    done = box.cordon("sandbox", "exec", "box", "printf", "%s\\0", *words)
    assert done.stdout.decode().split("\0") == [*words, ""]


def test_the_defaults(box):
    script = "id -u; id -un; pwd; echo $HOME; sudo -n id -u; hostname; echo >/dev/stdout out"
    expected = ["1000", "sandbox", "/workspace", "/home/sandbox", "0", "sandbox", "out"]
    assert box.sh(script).split() == expected


def test_only_the_named_variables_cross(box):
    flags = ("--env", "GIVEN=a=b c", "--env", "PASSED", "--env", "LANG=C")
    host = {"PASSED": "from the host", "SECRET": "kept"}
    lines = box.cordon.ok("sandbox", "exec", "box", *flags, "env", env=host).splitlines()
    seen = dict(line.split("=", 1) for line in lines)
    usual = {"LANG", "PATH", "HOME", "USER", "LOGNAME", "SHELL", "PYTHONUNBUFFERED"}
    assert set(seen) == {"GIVEN", "PASSED"} | usual
    assert (seen["GIVEN"], seen["PASSED"], seen["LANG"]) == ("a=b c", "from the host", "C")


@pytest.mark.parametrize(
    ("user", "ids"), [("root", "0 0"), ("nobody", "65534 65534"), ("42042:7", "42042 7")]
)
def test_another_user_and_folder(box, user, ids):
    script = "echo $(id -u) $(id -g) $PWD"
    assert box.sh(script, "--user", user, "--workdir", "/usr/lib") == f"{ids} /usr/lib"


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["no-such-program"], 127, "cannot run no-such-program: No such file"),
        (["--detach", "no-such-program"], 127, "cannot run no-such-program"),
        (["/etc/passwd"], 126, "Permission denied"),
        (["--user", "nemo", "true"], 125, "has no user nemo"),
        (["--workdir", "/nowhere", "true"], 125, "cannot enter /nowhere"),
        (["--env", "UNSET", "true"], 125, "UNSET"),
        (["--timeout", "soon", "true"], 125, "not a time"),
        ([], 125, "usage: cordon sandbox exec"),
        (["true", *["x" * 100_000] * 11], 125, "exceed 1048576 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_command_that_cannot_start(box, words, code, message):
    assert message in box.cordon.refusal("sandbox", "exec", "box", *words, code=code)


@pytest.mark.parametrize(
    ("script", "code"), [("exit 7", 7), ("exit 255", 255), ("kill -9 $$", 137)]
)
def test_exit_codes(box, script, code):
    done = box(script)
    assert (done.returncode, done.stdout, done.stderr) == (code, b"", "")


def test_streams_carry_any_bytes_and_stay_apart(box):
    data = random.Random(1).randbytes(6 * MIB)
    with box.cordon.start(*box.words("tee copy; head -c 300000 copy >&2; rm copy")) as process:
        stdout, stderr = process.communicate(data)
    assert (process.returncode, stdout == data, stderr == data[:300000]) == (0, True, True)


def test_a_slow_reader_holds_the_command_back_and_misses_nothing(box):
    with box.start("head -c 30M /dev/zero; touch finished") as process:
        written = "grep wchar /proc/$(pgrep -x head)/io"
        wait_for(lambda: box(written).returncode == 0)
        wait_for(lambda: box.sh(written) == box.sh(f"sleep 0.5; {written}"))
        assert int(box.sh(written).split()[1]) < 8 * MIB
        assert len(process.stdout.read()) == 30 * MIB
    assert box.sh("rm -v finished")


def test_a_command_that_does_not_read_holds_its_input_back(box):
    with box.start("until [ -e go ]; do sleep 0.1; done; rm go; wc -c") as process:
        os.set_blocking(process.stdin.fileno(), False)
        sent = stalls = 0
        while stalls < 20 and sent < 20 * MIB:
            count = process.stdin.write(bytes(65536)) or 0
            sent, stalls = sent + count, 0 if count else stalls + 1
            time.sleep(0 if count else 0.05)
        assert sent < 8 * MIB
        box.sh("touch go")
        assert int(process.communicate()[0]) == sent


def test_input_that_nobody_reads_is_no_error(box):
    assert box.sh("head -c 2", stdin=b"y\n" * (4 * MIB)) == "y"


def test_commands_run_at_the_same_time(box):
    script = "touch /tmp/at-$$; until [ $(ls /tmp/at-* | wc -l) = 5 ]; do sleep 0.2; done; echo met"
    processes = [box.cordon.start(*box.words(script)) for _ in range(5)]
    assert [process.communicate()[0] for process in processes] == [b"met\n"] * 5


def test_a_command_ends_without_what_it_left_running(box):
    script = "(until [ -e later ]; do sleep 0.1; done; echo unseen; mv later survived) & echo seen"
    assert box.sh(script) == "seen"
    box.sh("touch later")
    wait_for(lambda: box("rm survived").returncode == 0)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_signals_are_passed_on(box, name):
    with box.start(f"trap 'echo got; exit 3' {name}; echo; while :; do sleep 0.1; done") as process:
        process.stdout.readline()
        process.send_signal(getattr(signal, f"SIG{name}"))
        assert (process.stdout.read(), process.wait()) == (b"got\n", 3)


ESCAPERS = "setsid sleep 7001 & (sudo nohup sleep 7002 &); trap '' TERM; "


def count_escapers(box):
    return int(box("pgrep -cf '^sleep 700[123]'").stdout)


def test_a_timeout_kills_the_whole_tree_and_nothing_else(box):
    bystander = box.sh("sleep 600", "--detach")
    with box.start(ESCAPERS + "sleep 7003", "--timeout", "6s") as process:
        wait_for(lambda: count_escapers(box) == 3)
        assert b"timed out" in process.communicate()[1] and process.returncode == 124
    wait_for(lambda: count_escapers(box) == 0)
    states = {row["id"]: row["state"] for row in box.cordon.listing("sandbox", "ps", "box")}
    assert states[int(bystander)] == "running" and "timed-out" in states.values()
    assert box.sh("echo in time", "--timeout", "1m") == "in time"


def test_a_command_goes_with_a_killed_cli(box):
    with box.start(ESCAPERS + "sleep 7003", stdin=os.open("/dev/zero", os.O_RDONLY)) as process:
        wait_for(lambda: count_escapers(box) == 3)
        process.kill()
    wait_for(lambda: count_escapers(box) == 0)


def test_a_command_goes_with_its_reader(box):
    with box.start("yes") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
    wait_for(lambda: box("pgrep -x yes").returncode == 1)


def test_output_that_cannot_be_written_is_a_failure(box):
    with open("/dev/full", "wb") as full:
        done = box("echo lost", stdout=full)
    assert done.returncode == 125 and "No space left" in done.stderr


def test_a_detached_command_is_replayed_followed_and_signalled(box):
    script = "trap 'echo bye; exit 4' USR2; echo out; echo err >&2; while :; do sleep 0.1; done"
    command = box.sh(script, "--detach")
    logs = ("sandbox", "logs", "box", command)
    wait_for(lambda: box.cordon(*logs).stderr == "err\n")
    with box.cordon.start(*logs, "--follow", bufsize=0) as follower:
        assert follower.stdout.readline() == b"out\n"
        box.do("kill", command, "--signal", "usr2")
        assert (follower.communicate()[0], follower.returncode) == (b"bye\n", 4)
    assert box.cordon.ok(*logs) == "out\nbye"
    assert box.cordon(*logs, "--follow").returncode == 4
    (row,) = [r for r in box.cordon.listing("sandbox", "ps", "box") if r["id"] == int(command)]
    assert (row["state"], row["exitCode"], row["command"]) == ("exited", 4, f"bash -c {script}")
    assert "no command 99999" in box.cordon.refusal("sandbox", "kill", "box", "99999")
    assert "not a signal" in box.cordon.refusal(
        "sandbox", "kill", "box", command, "--signal", "NICELY", code=2
    )


def split_at_cut(output):
    """The start, how many bytes are said to be missing, and the end."""
    notice = rb"cordon: the output is cut here: (\d+) bytes were not kept\n"
    start, missing, end = re.split(notice, output)
    return start, int(missing), end


def test_a_replay_has_the_start_and_the_end_and_says_what_is_cut(box):
    command = box.sh("seq 1000000", "--detach")
    whole = subprocess.run(["seq", "1000000"], capture_output=True, check=True).stdout
    box.cordon.ok("sandbox", "logs", "box", command, "--follow")
    with box.cordon.start("sandbox", "logs", "box", command, stderr=subprocess.STDOUT) as replay:
        start, missing, end = split_at_cut(replay.stdout.read())
    assert whole.startswith(start) and whole.endswith(end)
    assert MIB < len(start) <= 2 * MIB and MIB < len(end) <= 4 * MIB - len(start)
    assert len(start) + missing + len(end) == len(whole)


def test_a_follower_that_falls_behind_still_gets_the_end(box):
    flood = "echo; until rm go 2>&-; do sleep 0.05; done; head -c 14M /dev/zero; echo the end"
    command = box.sh(flood, "--detach")
    follow = ("sandbox", "logs", "box", command, "--follow")
    with box.cordon.start(*follow, stderr=subprocess.STDOUT, bufsize=0) as slow:
        assert slow.stdout.read(1) == b"\n"
        box.sh("touch go")
        box.cordon.ok(*follow)
        start, missing, end = split_at_cut(slow.stdout.read())
    assert end.endswith(b"\0the end\n")
    assert len(start) + missing + len(end) == 14 * MIB + len("the end\n")


@pytest.mark.parametrize(
    ("program", "count"),
    [
        ("""python3 -c 'print(end="x" * 5); open("printed", "w"); open("/dev/ptmx").read()'""", 5),
        (
            """node -e 'process.stdout.write("x".repeat(5e5));"""
            """ fs.writeFileSync("printed", ""); for (;;);'""",
            500000,
        ),
    ],
    ids=["python", "node"],
)
def test_a_program_that_is_killed_has_passed_on_what_it_printed(box, program, count):
    command = box.sh(program, "--detach")
    box.sh("until rm printed 2>&-; do sleep 0.05; done")
    box.do("kill", command, "--signal", "KILL")
    done = box.cordon("sandbox", "logs", "box", command, "--follow")
    assert (done.returncode, len(done.stdout)) == (137, count)


def test_the_limit_on_running_commands(release):
    box = release.create("many")
    ids = [release.ok("sandbox", "exec", "many", "--detach", "sleep", "600") for _ in range(64)]
    assert "64 commands" in release.refusal("sandbox", "exec", "many", "true", code=125)
    box.do("kill", ids[0])
    wait_for(lambda: box("true").returncode == 0)
