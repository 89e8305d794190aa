"""A worker, as the kernel describes it."""

import os
from pathlib import Path

import pytest
from conftest import BUILDS, children, is_alive, wait_for


@pytest.fixture
def busy(release):
    """The host, zygote and worker of an endless run, whose host has a secret and a spare file."""
    with open(__file__) as spare:
        process = release.start(
            "run",
            "-e",
            "console.log('busy'); for (;;);",
            env={"API_TOKEN": "hunter2"},
            pass_fds=[spare.fileno()],
        )
    assert process.stderr.readline() == "busy\n"
    (zygote,) = children(process.pid)
    yield process, zygote, children(zygote)[0]
    process.kill()
    process.communicate()


def test_its_filter_privileges_and_limits(busy):
    proc = Path(f"/proc/{busy[2]}")
    status = dict(
        line.split(":\t") for line in (proc / "status").read_text().splitlines() if ":\t" in line
    )
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert int(status["CapEff"], 16) == int(status["CapPrm"], 16) == 0
    limits = {
        line[:26].strip(): line[26:].split() for line in (proc / "limits").read_text().splitlines()
    }
    assert limits["Max core file size"][:2] == ["0", "0"]
    assert 64 << 20 < int(limits["Max address space"][1]) < 160 << 20


def test_it_has_one_socket_and_no_environment(busy):
    proc = Path(f"/proc/{busy[2]}")
    if os.geteuid() != 0:
        # Not dumpable, so hidden even from its own user.
        with pytest.raises(PermissionError):
            (proc / "environ").read_bytes()
        return
    assert (proc / "environ").read_bytes() == b""
    assert [fd.readlink().name[:7] for fd in (proc / "fd").iterdir()] == ["socket:"]


def test_it_dies_with_its_host(busy):
    process, zygote, _ = busy
    family = [zygote, *children(zygote)]
    assert all(map(is_alive, family))
    process.kill()
    wait_for(lambda: not any(map(is_alive, family)))


@pytest.mark.parametrize(
    ("call", "first_argument", "cause"),
    [
        ("prctl", "22", "seccomp"),
        ("prctl", "38", "PR_SET_NO_NEW_PRIVS"),
        ("prctl", "4", "core dumps"),
        ("prctl", "1", "PR_SET_PDEATHSIG"),
        ("prlimit64", "nonzero", "prlimit"),
        ("capset", "any", "capset"),
        ("close_range", "any", "close_range"),
        ("pidfd_open", "any", "pidfd_open"),
    ],
)
def test_without_a_whole_jail_nothing_runs(release, call, first_argument, cause):
    def run_without(*missing):
        prefix = [BUILDS["release"] / "without-syscall", *missing]
        return release("run", "-e", "console.log('ran'); return 1", prefix=prefix)

    assert run_without("acct", "any").stdout == "1\n"
    done = run_without(call, first_argument)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert "ran\n" not in done.stderr


def test_a_low_hard_limit_gives_a_smaller_stack(release):
    source = "let n = 0; try { (function f() { n++; f() })() } catch {} return n"
    done = release("run", "-e", source, prefix=["sh", "-c", 'ulimit -s 8192; exec "$@"', "sh"])
    assert 2000 < int(done.stdout) < 5000
