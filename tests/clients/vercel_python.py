"""PyPI's vercel-sandbox, unmodified. tests/sandbox/test_server_clients.py runs this in the lab."""

import os
import subprocess
import urllib.request
from datetime import timedelta

import pytest
from vercel.sandbox import sync as vercel

STATUS = ["-s", "-o", "/dev/null", "-w", "%{http_code}", "http://api.lab.test"]


@pytest.fixture(scope="module")
def client():
    credentials = vercel.SandboxCredentials(os.environ["CORDON_KEY"], "any", "any")
    options = vercel.SandboxServiceOptions(
        base_url=os.environ["CORDON_URL"], credentials_factory=lambda: credentials
    )
    client = vercel.SyncSandboxClient.create(options=options)
    yield client
    client.close()


@pytest.fixture(scope="module")
def box(client):
    source = vercel.GitSource(url="https://open.lab.test/git")
    with client.create_sandbox(name="first", source=source, ports=[3000], env={"A": "a"}) as box:
        yield box


def sh(box, script, **options):
    return box.run_process(
        "bash", ["-c", script], capture_output=True, check=True, **options
    ).stdout.strip()


def test_commands(box):
    assert sh(box, "echo $A $B; cat git/version", env={"B": "b"}) == "a b\nnew"
    assert sh(box, "sort", input="b\na\n") == "a\nb"
    cat = box.create_process("cat", stdin=subprocess.PIPE)
    cat.stdin.write(b"ping\n")
    assert cat.stdout.readline() == "ping\n"
    cat.communicate()
    assert box.get_process(cat.id).returncode == 0
    sleeper = box.create_process("sleep", ["60"])
    sleeper.kill()
    assert sleeper.wait() == 137
    assert [process.name for process in box.query_processes()][-2:] == ["cat", "sleep"]


def test_files(box):
    content = os.urandom(300_000)
    box.fs.mkdir("made/deep")
    box.fs.write_bytes("made/é", content)
    box.fs.write_text("made/é.txt", "é")
    assert box.fs.read_bytes("made/é") == content and sh(box, "cat made/é.txt") == "é"
    with pytest.raises(vercel.SandboxPathNotFoundError):
        box.fs.read_bytes("missing")
    with pytest.raises(vercel.SandboxPathNotFoundError):
        box.fs.mkdir("no/parent", recursive=False)


def test_the_terminal(box):
    with box.open_interactive("sh", ["-c", "read a; stty size; echo $TERM; exit $a"]) as terminal:
        terminal.resize(120, 40)
        terminal.stream.write(b"5\n")
        assert b"40 120\r\nxterm-256color" in terminal.stream.read() and terminal.wait() == 5


def test_ports(box):
    box.create_process("python3", ["-um", "http.server", "3000"]).stdout.readline()
    assert urllib.request.urlopen(f"{box.routes[0].url}/git/version").read() == b"new"


def test_network_policy(box):
    assert box.run_process("curl", STATUS, capture_output=True).stdout == "000"
    rule = vercel.NetworkPolicyRule(
        match=vercel.NetworkPolicyRequestMatcher(method=["GET"]),
        response=vercel.NetworkPolicyResponse(status_code=418),
    )
    session = box.update_network_policy(vercel.NetworkPolicy.custom({"api.lab.test": [rule]}))
    (summary,) = session.network_policy.response_rules
    assert (summary.status_code, summary.match_dimensions) == (418, ("method",))
    assert box.run_process("curl", STATUS, capture_output=True).stdout == "418"


def test_lifecycle(client, box):
    assert box.extend_execution_time_limit(60).execution_time_limit == timedelta(minutes=6)
    box.update(
        tags={"k": "v"}, env={"A": "changed"}, snapshot_retention=vercel.SnapshotRetention(count=1)
    )
    box.snapshot()
    assert sh(box, "echo $A; echo kept >note") == "changed"
    kept = box.snapshot()
    assert [snapshot.id for snapshot in client.query_snapshots(name="first")] == [kept.id]
    with client.fork_sandbox(source_sandbox="first", name="fork") as fork:
        assert fork.fs.read_text("note") == "kept\n"
        assert [it.name for it in client.query_sandboxes(page_size=1)] == ["fork", "first"]
    with client.create_sandbox(source=vercel.SnapshotSource(snapshot_id=kept.id)) as restored:
        assert restored.fs.read_text("note") == "kept\n"
    kept.delete()
    assert client.get_sandbox(name="first").tags == {"k": "v"}
    assert len(list(client.query_sessions(name="first", page_size=1))) == 2


def test_drives(client):
    drive, is_new = client.get_or_create_drive(name="cache")
    assert is_new and not client.get_or_create_drive(name="cache")[1]
    with client.create_sandbox(mounts={"/data": drive}) as writer:
        writer.fs.write_text("/data/note", "kept")
        assert client.get_drive(name_or_id=drive.id).current_sandbox_name == writer.name
    with client.create_sandbox(mounts={"/data": vercel.DriveMount(drive, "snapshot")}) as reader:
        assert reader.fs.read_text("/data/note") == "kept"
    assert [each.name for each in client.query_drives()] == ["cache"]
    client.delete_drive(name="cache")
    assert list(client.query_drives()) == []


def test_what_is_not_supported_says_so(client):
    with pytest.raises(vercel.SandboxApiError, match="networkId is not supported"):
        client.create_sandbox(network_id="network_1")
