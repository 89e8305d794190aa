"""Usage, suspension, removal, the audit log, traces and reloads, where there are real sandboxes."""

import gzip
import http.server
import io
import os
import select
import signal
import subprocess
import tarfile
import threading

import pytest
from conftest import ROOT, wait_for
from served import ServedLab
from tracing import PARENT, TRACE, TRACED, spans_in
from upgrading import query

HOUR_MS, GIB = 3600_000, 1 << 30
API = {"allow": ["api.lab.test"]}


def test_usage_is_what_the_sessions_used_through_a_crash_of_the_server(server):
    server.limit({"api.lab.test": []}, tenant="billed")
    sandbox = server.create("billed", networkPolicy=API)
    sandbox.sh("curl -s http://api.lab.test")
    running = server.usage("billed")
    assert running["sessions"] == 1 and running["activeCpuMs"] > 0 and running["egressBytes"] > 0
    assert running["snapshotGibHours"] == 0

    server.kill()
    server.start()
    sandbox.sh("curl -s http://api.lab.test")
    assert server.get("/v1/usage?from=2020", tenant="billed")["usage"][0]["sessions"] == 1
    sandbox.post("/snapshot")
    session = server.get(sandbox.session, tenant="billed")["session"]
    used = server.usage("billed")
    assert used["activeCpuMs"] == session["activeCpuDurationMs"]
    transfer = {"ingress": used["ingressBytes"], "egress": used["egressBytes"]}
    assert transfer == session["networkTransfer"] and used["egressBytes"] > running["egressBytes"]
    hours = (session["stoppedAt"] - session["startedAt"]) / HOUR_MS
    assert used["memoryGibHours"] == pytest.approx(hours * session["memory"] / 1024, abs=1e-9)
    wait_for(lambda: server.usage("billed")["snapshotGibHours"] > used["snapshotGibHours"])

    server.ok("DELETE", f"{sandbox.path}?deleteOrphanSnapshots=true", tenant="billed")
    final = server.usage("billed")
    assert server.usage("billed") == final and final["activeCpuMs"] == used["activeCpuMs"]


def test_suspension_stops_its_sandboxes_and_removal_deletes_their_files(server):
    server.limit({"api.lab.test": [{"approval": True}]}, tenant="leaving")
    staying, leaving = (
        server.create(),
        server.create("leaving", name="own", networkPolicy=API, persistent=False),
    )
    leaving.sh("echo kept >file")
    leaving.start("curl -s 'http://api.lab.test/pay?token=abc'")
    (held,) = wait_for(lambda: server.get("/v1/approvals", tenant="leaving")["approvals"])
    (row,) = (it for it in server.cordon.listing("sandbox", "ls") if it["tenant"] == "leaving")

    server.cli("tenant", "suspend", "leaving")
    states = {it["tenant"]: it["state"] for it in server.cordon.listing("sandbox", "ls")}
    assert states == {"acme": "running", "leaving": "stopped"}
    assert "is suspended" in server.cordon("sandbox", "exec", row["name"], "true").stderr
    (entry,) = (it for it in server.audit("leaving") if it["subject"] == held["id"])
    assert entry["action"] == "approval.withdrawn"
    assert entry["detail"] == "GET http://api.lab.test/pay from own"

    server.cli("tenant", "resume", "leaving")
    assert server.get("/v1/tenant", tenant="leaving")["usage"]["snapshotBytes"] == 0
    leaving.resume()
    assert leaving.sh("cat file") == "kept"
    leaving.post("/snapshot")

    server.cli("tenant", "suspend", "leaving")
    server.cli("tenant", "rm", "leaving")
    assert [it["tenant"] for it in server.cordon.listing("sandbox", "ls")] == ["acme"]
    assert len(server.cordon.files("disks")) == 1 and server.cordon.files("snapshots") == []
    assert not list((server.cordon.home / "logs").glob(row["name"] + "*"))
    assert server.usage("leaving")["sessions"] == 2 and staying.sh("echo on") == "on"


@pytest.mark.parametrize("tenant", ["spared", "charged"])
def test_a_start_that_fails_changes_neither_the_files_nor_their_charge(server, tenant):
    def stored_bytes():
        return server.get("/v1/tenant", tenant=tenant)["usage"]["snapshotBytes"]

    sandbox = server.create(tenant, persistent=tenant == "charged")
    sandbox.sh("echo kept >file")
    if tenant == "charged":
        sandbox.post("/stop")
        server.ok("PATCH", sandbox.path, {"persistent": False}, tenant=tenant)
    else:
        server.cli("tenant", "suspend", tenant)
        server.cli("tenant", "resume", tenant)

    (disk,) = server.cordon.files("disks")
    with disk.open("r+b", buffering=0) as file:
        superblock = os.pread(file.fileno(), 1024, 1024)
        os.pwrite(file.fileno(), bytes(1024), 1024)
        resume = f"{sandbox.path}?resume=true"
        assert "does not boot" in server.refusal("GET", resume, tenant=tenant)
        active = "SELECT 1 FROM sandboxes WHERE is_active"
        wait_for(lambda: not query(server.cordon.home, active))
        os.pwrite(file.fileno(), superblock, 1024)
    assert (stored_bytes() >= disk.stat().st_blocks * 512) == (tenant == "charged")

    sandbox.resume()
    assert sandbox.sh("cat file") == "kept"
    sandbox.post("/stop")
    assert not disk.exists()


def test_a_fetch_is_audited_and_billed_even_if_it_fails(server):
    server.limit({"api.lab.test": []}, tenant="fetches")
    source = {"type": "tarball", "url": "https://ann:secret@api.lab.test/no.tar?token=abc"}
    refusal = server.refusal("POST", "/v3/sandboxes", {"source": source}, tenant="fetches")
    assert "could not be fetched" in refusal
    entry = server.audit("fetches")[-1]
    assert (entry["action"], entry["detail"]) == ("sandbox.fetch", "https://api.lab.test/no.tar")
    used = server.usage("fetches")
    assert used["sessions"] == 1
    assert min(used["activeCpuMs"], used["memoryGibHours"], used["ingressBytes"]) > 0


def test_a_stopped_sandbox_is_charged_for_its_network_log_until_that_is_pruned(server):
    def stored_bytes():
        return server.get("/v1/tenant", tenant="logs")["usage"]["snapshotBytes"]

    sandbox = server.create("logs", persistent=True)
    sandbox.sh("curl -s http://api.lab.test")
    sandbox.post("/stop")
    (disk,), logs = server.cordon.files("disks"), server.cordon.files("logs")
    (row,) = server.cordon.listing("sandbox", "ls")
    logs = [path for path in logs if path.name.startswith(row["name"])]
    log_bytes, charged = sum(path.stat().st_size for path in logs), stored_bytes()
    assert log_bytes > 0 and charged == disk.stat().st_blocks * 512 + log_bytes

    server.cli("tenant", "set", "logs", "--keep-logs", "1ms")
    server.stop()
    server.start()
    wait_for(lambda: stored_bytes() < charged)
    assert stored_bytes() >= disk.stat().st_blocks * 512


def test_a_guest_cannot_fill_the_audit_log_with_requests_that_it_withdraws(server):
    server.limit({"api.lab.test": [{"approval": True}]}, tenant="floods")
    sandbox = server.create("floods", networkPolicy=API)
    ask = "curl -s -o /dev/null -w '%{http_code}\\n' -m 1 http://api.lab.test/"
    # Up to eight at once, until the gateway answers without waiting for a person.
    sandbox.sh(f"until (for i in $(seq 8); do {ask} & done; wait) | grep -qv 000; do :; done")
    wait_for(lambda: not server.get("/v1/approvals", tenant="floods")["approvals"])
    sandbox.sh(f"for i in $(seq 20); do {ask}; done")
    actions = [entry["action"] for entry in server.audit("floods")]
    assert 32 <= actions.count("approval.withdrawn") < 32 + 16


def test_the_audit_log_has_commands_and_paths_and_no_secrets(server):
    sandbox = server.create("audited", env={"DB_PASSWORD": "swordfish"})
    command = {"command": "echo", "args": ["a b", "swordfish", "hunter22"]}
    sandbox.post("/cmd", command | {"env": {"API_TOKEN": "hunter22"}, "sudo": True, "cwd": "/etc"})
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in ("one.txt", "folder/two.txt"):
            tar.addfile(tarfile.TarInfo(name))
    server.ok(
        "POST",
        sandbox.session + "/fs/write",
        gzip.compress(archive.getvalue()),
        headers={"x-cwd": "/tmp"},
        tenant="audited",
    )
    sandbox.post("/fs/mkdir", {"path": "made", "cwd": "/tmp"})
    server.request("POST", sandbox.session + "/fs/read", {"path": "/tmp/one.txt"}, tenant="audited")
    assert [(it["action"], it["detail"]) for it in server.audit("audited")[-5:]] == [
        ("command.start", "echo 'a b' [masked] [masked]\nas root\nin /etc"),
        ("files.write", "/tmp"),
        ("files.unpack", "/tmp/one.txt\n/tmp/folder/two.txt"),
        ("files.write", "/tmp/made"),
        ("files.read", "/tmp/one.txt"),
    ]


def test_a_command_that_runs_out_of_memory_says_so(server):
    sandbox = server.create(resources={"memory": 192})
    hog = sandbox.start("dd if=/dev/zero of=/dev/null count=1 ibs=100M obs=110M")
    ended = server.get(f"{hog}?wait=true")["command"]
    assert (ended["exitCode"], ended["outOfMemory"]) == (137, True)
    assert sandbox.output(hog) == "cordon: killed, because the sandbox ran out of memory"
    killed = sandbox.start("kill -9 $$")
    assert "outOfMemory" not in server.get(f"{killed}?wait=true")["command"]
    assert sandbox.output(killed) == ""


def test_a_tenants_old_log_lines_are_deleted_and_no_others(server):
    def entries(sandbox):
        return server.get(f"{sandbox.path}/network-log", tenant=sandbox.tenant)["entries"]

    server.cli("tenant", "set", "forgetful", "--keep-logs", "1ms")
    sandboxes = [server.create(tenant) for tenant in ("acme", "forgetful")]
    for sandbox in sandboxes:
        sandbox.sh("curl -s http://api.lab.test")
    server.stop()
    server.start()
    wait_for(lambda: not entries(sandboxes[1]))
    assert entries(sandboxes[0])[0]["verdict"] == "deny"


@pytest.mark.parametrize(
    ("credentials", "words"),
    [
        ({"username": "x-access-token", "password": "wrong"}, "has refused the username or"),
        ({}, "asks for a username and a password"),
    ],
)
def test_a_wrong_git_password_is_called_that(server, lab, credentials, words):
    source = {"type": "git", "url": "https://private.lab.test/git"} | credentials
    assert words in server.refusal("POST", "/v3/sandboxes", {"source": source})


def test_a_reload_reads_a_policys_values_again_and_drops_no_connection(server, lab):
    secret = server.cordon.folder / "secret"
    secret.write_text("first-value")
    inject = {"transform": [{"headers": {"authorization": {"file": str(secret)}}}]}
    server.limit({"api.lab.test": [inject]}, tenant="reloaded")
    sandbox = server.create("reloaded", networkPolicy=API)
    client = (
        "import http.client, os, time\n"
        "wire = http.client.HTTPSConnection('api.lab.test'); wire.connect(); wire.auto_open = 0\n"
        "wire.request('GET', '/'); wire.getresponse().read()\n"
        "while not os.path.exists('go'): time.sleep(0.05)\n"
        "wire.request('GET', '/'); print(wire.getresponse().status)"
    )
    started = sandbox.post("/cmd", {"command": "python3", "args": ["-c", client]})["command"]
    wait_for(lambda: lab.seen("request"))
    secret.write_text("second-value")
    server.reload()
    sandbox.sh("touch go")
    assert sandbox.output(f"{sandbox.session}/cmd/{started['id']}") == "200"
    assert lab.headers_seen("authorization") == ["first-value", "second-value"]


def test_a_wait_for_a_command_lasts_through_a_stop_and_goes_on_after_a_restart(lab, release):
    (release.folder / "tools.json").write_text('{"tools": {"slow": {"command": ["cat", "fifo"]}}}')
    subprocess.run(["mkfifo", release.folder / "fifo"], check=True)
    with ServedLab(lab, release, "--tools", "tools.json", "--grace", "5m") as server:
        sandbox = server.create(name="waited")
        words = [ROOT / ".deps/node22/bin/node", ROOT / "tests/clients/vercel_wait.mjs"]
        how = server.inside(*words, NAME="waited")
        with subprocess.Popen(how["args"], env=how["env"], stdout=subprocess.PIPE) as client:
            # The client says that it has come through a proxy, so that this takes only 50 s.
            wait_for(lambda: server.log(status=307))
            wait_for(lambda: server.metric("streams") == 1)
            server.run("await slow()", wait=False, limits={"timeoutMs": 300000})
            server.process.send_signal(signal.SIGTERM)
            # Longer than the client goes on trying.
            assert not select.select([client.stdout], [], [], 3)[0]

            # The client is held still, so that a slow machine does not use up its tries.
            client.send_signal(signal.SIGSTOP)
            (release.folder / "fifo").write_text("1")
            assert server.process.wait(60) == 0
            server.start()
            client.send_signal(signal.SIGCONT)
            wait_for(lambda: server.metric("streams") == 1)
            sandbox.sh("touch go")
            assert client.stdout.read() == b"7\n"


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(lab):
    """On the lab's own loopback."""
    with http.server.HTTPServer(("127.0.0.1", 0), Collector, bind_and_activate=False) as server:
        server.socket.close()
        server.socket, server.bodies = lab.socket(), []
        server.socket.bind(server.server_address)
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_commands_span_lasts_until_its_end_even_if_nobody_waits(lab, release, collector):
    port = collector.socket.getsockname()[1]
    release.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{port}"
    with ServedLab(lab, release) as server:
        sandbox = server.create(name="traced")
        script = "until [ -e go ]; do sleep 0.05; done; exit 3 # private"
        body = {"command": "/bin/sh", "args": ["-c", script]}
        server.ok("POST", sandbox.session + "/cmd", body, headers=TRACED)
        sandbox.sh("touch go")
        wait_for(lambda: len(spans_in(collector.bodies)) == 2)

    waited, detached = sorted(spans_in(collector.bodies), key=lambda span: span.name)
    assert (detached.name, detached.trace, detached.parent) == ("command sh", TRACE, PARENT)
    assert detached.start < waited.start < detached.end
    assert (detached.attributes["process.exit.code"], detached.error) == (3, "it failed")
    assert detached.attributes["cordon.sandbox.name"] == "traced"
    assert (waited.name, waited.parent, waited.error) == ("command bash", "", None)
    assert b"private" not in b"".join(collector.bodies)
