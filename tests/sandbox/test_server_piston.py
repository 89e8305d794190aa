"""One-call execution, on real guests."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import MIB, ROOT, children, read_proc, vmm_of, wait_for
from test_images import root_tarball

SERVER_FLAGS = ("--pool", "1")
EXECUTE, RUNTIMES = "/api/v2/execute", "/api/v2/runtimes"
CUT = r"\n\[… (\d+) of (\d+) bytes are cut here …\]\n"
CLIENT = """
import piston from "piston-client";
const { CORDON_URL, CORDON_KEY } = process.env;
const client = piston({ server: CORDON_URL.replace("//", `//${CORDON_KEY}@`) });
const source = "console.log(process.version, process.argv.slice(2))";
console.log(JSON.stringify([
  await client.runtimes(),
  await client.execute("javascript", source, { runTimeout: 120000 }),
  await piston({ server: CORDON_URL }).execute("bash", "true"),
]));
"""
# It makes a program of shell scripts, and so stands in for an image that takes minutes to build.
COMPILER = """#!/bin/sh
[ "$1" = -dumpfullversion ] && echo 99.1 && exit
shift 5; echo "$@"; cat "$@" >/tmp/a.out; chmod +x /tmp/a.out; sh -n /tmp/a.out
"""


def job(source, language="bash", **more):
    files = [{"content": source}] if isinstance(source, str) else source
    return {"language": language, "version": "*", "files": files, **more}


def execute(server, *words, **more):
    return server.ok("POST", EXECUTE, job(*words, **more))


def outcome(stage):
    return stage["status"], stage["code"], stage["signal"], stage["message"]


def versions(server):
    return {it["language"]: it["version"] for it in server.get(RUNTIMES)}


def test_the_published_client_and_the_example(server, tmp_path):
    (tmp_path / "node_modules").symlink_to(ROOT / ".deps/clients/node_modules")
    (tmp_path / "client.mjs").write_text(CLIENT)
    shutil.copy(ROOT / "examples/piston/execute.mjs", tmp_path)

    def node(name):
        done = subprocess.run(**server.inside(ROOT / ".deps/node/bin/node", tmp_path / name))
        assert done.returncode == 0, done.stderr
        return done.stdout

    runtimes, result, keyless = json.loads(node("client.mjs"))
    assert [it["language"] for it in runtimes[:3]] == ["python", "javascript", "bash"]
    assert result["run"]["stdout"] == f"v{runtimes[1]['version']} [ '1', '2', '3' ]\n"
    assert outcome(result["run"]) == (None, 0, None, None) and "compile" not in result
    assert keyless["error"]["code"] == "unauthorized"
    wait_for(lambda: server.metric("warm_machines"))
    before = server.metric("warm_starts_total")
    assert node("execute.mjs") == "mean: 5.0\n"
    assert server.metric("warm_starts_total") == before + 1
    entries = server.get("/v1/audit", role="admin")["entries"]
    subjects = [it["subject"] for it in entries if it["action"] == "code.execute"]
    assert subjects[-2:] == ["javascript", "python"]
    assert "this server has bash" in server.refusal("POST", EXECUTE, job("", version="<1"))


def test_files_arguments_and_input_stay_data(server):
    script = r"""limit=$(echo /sys/fs/cgroup/*/run/../memory.max)
        printf '%s|' "$@" "$(<'a b/$(c)')" "$(<a\ b/d)" $UID $(<$limit)
        cat /dev/stdin >/dev/stderr; printf '\xff'
        { echo max >$limit || sudo true; } 2>/dev/null || exit 3"""
    files = [
        {"name": "/a b/./$(c)", "content": "6869", "encoding": "hex"},
        {"name": "-c", "content": script},
        {"name": "a b/d", "content": "Pz8/Pg==", "encoding": "base64"},
    ]
    stdin = "é\0" * 50000
    run = execute(server, files, "sh", args=["", "$(id) *", "-x"], stdin=stdin)["run"]
    assert run["stdout"] == f"|$(id) *|-x|hi|???>|1000|{400 * MIB}|\ufffd"
    assert run["stderr"] == f"{stdin}\n" and run["output"].startswith("|$(id)")
    assert outcome(run) == ("RE", 3, None, "Exited with error status 3")


def test_a_program_cannot_plant_a_command_that_root_then_runs(server):
    script = "IFS=:; for folder in $PATH; do [ ! -w $folder ] || echo $folder; done"
    assert execute(server, script)["run"]["output"] == ""
    assert server.cordon.ok("exec", "bash", "-c", script).split() == [
        "/usr/local/sbin",
        "/usr/local/bin",
    ]


def test_limits(server):
    hog = "printf -v a %40000000s; printf %262144s; kill -SEGV $$"
    jobs = [
        job("echo so far; sleep 600", run_timeout=1500),
        job("(while :; do :; done) & wait", run_cpu_time=300),
        job(hog, run_memory_limit=8 * MIB),
        job("yes"),
        job("yes >&2"),
        job(hog.replace("40000000", "9000000"), run_cpu_time=30000),
        job("kill -9 $$"),
    ]
    with ThreadPoolExecutor(2) as pool:
        runs = [it["run"] for it in pool.map(lambda it: server.ok("POST", EXECUTE, it), jobs)]
    assert [outcome(run) for run in runs] == [
        ("TO", None, "SIGKILL", "Time limit exceeded (wall clock)"),
        ("TO", None, "SIGKILL", "Time limit exceeded"),
        ("SG", None, "SIGKILL", "Memory limit exceeded"),
        ("OL", None, "SIGKILL", "stdout length exceeded"),
        ("EL", None, "SIGKILL", "stderr length exceeded"),
        ("SG", None, "SIGSEGV", "Caught fatal signal 11"),
        ("SG", None, "SIGKILL", "Caught fatal signal 9"),
    ]
    assert runs[2]["memory"] <= 8 * MIB < runs[5]["memory"]
    assert runs[0]["stdout"] == "so far\n" and runs[5]["output"] == " " * 256 * 1024
    for flood in (runs[3]["stdout"], runs[4]["stderr"]):
        assert len(re.sub(CUT, "", flood)) == 256 * 1024


def test_long_output_keeps_its_start_and_its_end(server):
    run = execute(server, "echo start >&2; yes | head -c 5M >&2; echo error >&2; exit 3")["run"]
    assert outcome(run) == ("EL", 3, None, "stderr length exceeded")
    for text in (run["stderr"], run["output"]):
        start, missing, total, end = re.split(CUT, text)
        assert start.startswith("start\ny\n") and end.endswith("y\nerror\n")
        assert len(start) + int(missing) + len(end) == int(total) == 5 * MIB + 12


def test_a_program_that_is_killed_has_passed_on_what_it_printed(server):
    python = "import os; print('so far', end=''); os.kill(os.getpid(), 9)"
    assert execute(server, python, "python")["run"]["stdout"] == "so far"
    node = "console.log('x'.repeat(3e6), 'so far'); process.kill(process.pid, 9)"
    assert execute(server, node, "js", run_timeout=120000)["run"]["stdout"].endswith("x so far\n")


@contextlib.contextmanager
def sleeper(server):
    """Yields the connection and the disk of a job, once the disk shows that its program runs."""
    body = json.dumps(job("echo begun; yes | head -c 8M >a; sync; sleep 600", run_timeout=300000))
    head = f"POST {EXECUTE} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {server.key()}\r\n"
    versions(server)
    with server.connect() as wire:
        wire.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        yield wire, wait_for(lambda: next(filter(is_written, server.cordon.files("disks")), None))


def is_written(disk):
    return disk.stat().st_blocks * 512 > 8 * MIB


def supervisors_of(server, disk):
    name = disk.stem.encode()
    return [pid for pid in server.cordon.supervisors() if name in read_proc(pid, "cmdline")]


def test_a_job_counts_as_a_sandbox_until_its_client_hangs_up(server):
    server.cli("tenant", "set", "acme", "--sandboxes", "1")
    with sleeper(server) as (_, disk):
        usage = server.get("/v1/tenant")["usage"]
        assert (usage["sandboxes"], usage["memoryBytes"]) == (1, 512 * MIB)
        assert server.refusal("POST", EXECUTE, job("")).startswith("429 quota_exceeded")
        assert server.refusal("POST", "/v3/sandboxes", {}).startswith("429 quota_exceeded")
    wait_for(lambda: server.get("/v1/tenant")["usage"]["sandboxes"] == 0)
    assert not disk.exists() and supervisors_of(server, disk) == []
    assert server.metric("executions_under_way") == 0
    server.cli("tenant", "set", "acme", "--sandboxes", "8")


def test_a_machine_that_dies(server):
    with sleeper(server) as (wire, disk), http.client.HTTPResponse(wire) as response:
        (supervisor,) = supervisors_of(server, disk)
        assert len(children(supervisor)) == 1, "it has a VMM, and no gateway"
        os.kill(vmm_of(supervisor), signal.SIGKILL)
        response.begin()
        run = json.load(response)["run"]
    assert outcome(run)[:3] == ("XX", None, None)
    assert (run["stdout"], run["cpu_time"], run["memory"]) == ("begun\n", None, None)


def toolchain():
    """The host's own programs for what a stage needs, and the stand-in for a compiler."""
    names = ("cat", "chmod", "chown", "cut", "mkdir", "setpriv", "stdbuf")
    programs = [*map(shutil.which, names), "/usr/libexec/coreutils/libstdbuf.so"]
    needs = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", *programs], text=True))
    files = [(path[1:], Path(path).read_bytes()) for path in {*programs, *needs}]
    files.append(("bin/gcc", COMPILER.encode()))
    return root_tarball(*((name, content, {"mode": 0o755}) for name, content in files))


def test_compiled_languages_follow_the_full_image(server, cache):
    full, aside = cache / "v1/names/full", cache / "v1/names/aside"
    with contextlib.ExitStack() as undo:
        if full.is_symlink():
            undo.callback(full.rename(aside).rename, full)
        assert list(versions(server)) == ["python", "javascript", "bash"]
        assert "cordon image build full" in server.refusal("POST", EXECUTE, job("", "c"))

        server.cordon.ok("image", "import", "tools", "-", stdin=toolchain())
        undo.callback(server.cli, "image", "rm", "full")
        full.with_name("tools").rename(full)
        assert versions(server)["c"] == "99.1.0"
        assert "the image full lacks it" in server.refusal("POST", EXECUTE, job("", "go"))
        files = [
            {"content": "#!/bin/sh\n"},
            {"name": "@list.c", "content": 'cat a.h - "$1"'},
            {"name": "a.h", "content": "header "},
        ]
        result = execute(server, files, "gcc", stdin="input", args=["file0.code.c"])
        assert result["compile"]["stdout"] == "file0.code.c ./@list.c\n"
        assert result["run"]["stdout"] == "header input\n#!/bin/sh\n"
        # cut prints through C's stdio, and then waits on a terminal that stays silent.
        files = [{"content": "#!/bin/sh\nexec cut -c1- - /dev/ptmx"}]
        run = execute(server, files, "c", stdin="so far", run_timeout=5000)["run"]
        assert (run["status"], run["stdout"]) == ("TO", "so far\n")
        result = execute(server, [{"name": "main", "content": "echo ran; ("}], "c")
        assert result["run"] == result["compile"] and result["run"]["stdout"] == "main.c\n"
        assert result["run"]["status"] == "RE"

        full.unlink()
        full.symlink_to(full.with_name("base").readlink())
        assert versions(server)["c"].startswith("12.")


def test_go_and_c(server):
    if "go" not in versions(server):
        pytest.skip("it needs a CORDON_TEST_CACHE that has the image full")
    c = "#include <math.h>\nint main(int count, char **words) { return cbrt(count + 7); }"
    assert execute(server, c, "c")["run"]["code"] == 2
    assert "error" in execute(server, "int main(", "c")["compile"]["stderr"]
    go = 'package main\nimport "fmt"\nfunc main() { fmt.Println(answer) }'
    files = [{"content": go}, {"name": "b.go", "content": "package main\nconst answer = 42"}]
    assert execute(server, files, "go")["run"]["stdout"] == "42\n"


def test_a_crash_leaves_nothing(server):
    with sleeper(server):
        server.kill()
        wait_for(lambda: not server.cordon.leftovers())
    server.flags += ("--pool", "0")
    server.start()
    assert server.get("/v1/tenant")["usage"]["sandboxes"] == 0
