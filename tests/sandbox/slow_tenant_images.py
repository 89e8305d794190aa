"""Tenants' pulls, imports and builds. Their registry is in the lab, with TLS and a login."""

import contextlib
import gzip
import json
import os
import shutil
import signal
import sqlite3
import tarfile
from pathlib import Path

import pytest
from containers import LOGIN, Registry, busybox, make_layout, run, tarball
from served import ServedLab
from upgrading import query
from waiting import wait_for

pytestmark = pytest.mark.deadline(1800)

CEILING = {"*.lab.test:*": []}


@pytest.fixture(scope="module")
def served_registries(lab, tmp_path_factory):
    """One without a login and one with. Each is filled on loopback, and served again in the lab."""
    started = []
    for port, needs_login in ((5443, False), (5444, True)):
        filler = Registry(tmp_path_factory.mktemp("registry"), needs_login)
        filler.push("app:1", [busybox(("version", b"1"))], "--config.workingdir=/srv")
        started += [filler, filler.serve_in(lab, port)]
    yield started[1::2]
    for registry in started:
        registry.close()


@pytest.fixture
def registries(served_registries):
    return [registry.host for registry in served_registries]


@pytest.fixture
def server(cordon, lab, builder):
    lab.forget()
    cordon.home.mkdir(mode=0o700)
    shutil.copy(lab.folder / "authority.pem", cordon.home / "upstream-ca.pem")
    # A job starts in another folder.
    cordon.prefix += ["env", "CORDON_HOME=home"]
    with ServedLab(lab, cordon) as server:
        server.limit(CEILING)
        yield server
        server.clear()
        for tenant, image in query(cordon.home, "SELECT tenant, id FROM images"):
            server.ok("DELETE", f"/v1/images/{image}", tenant=tenant)


def finish(server, job, **whose):
    path = f"/v1/images/{job['id']}"
    wait_for(lambda: server.get(path, **whose)["status"] != "running", seconds=1500)
    return server.get(path, **whose) | {"log": server.get(f"{path}/log", **whose)["text"]}


def upload(server, kind, body, **settings):
    headers = {"Cordon-Image": json.dumps(settings)}
    return server.ok("POST", f"/v1/image-{kind}s", body, headers=headers)


def pull(server, reference, tenant="acme", **settings):
    job = server.ok("POST", "/v1/images", {"reference": reference} | settings, tenant=tenant)
    return finish(server, job, tenant=tenant)


def sh(sandbox, script):
    return sandbox.sh(script, command="sh")


def jobs():
    lines = (Path(f"/proc/{pid}/cmdline") for pid in os.listdir("/proc") if pid.isdigit())
    found = {}
    for line in lines:
        try:
            words = line.read_bytes().split(b"\0")
        except OSError:
            continue
        if words[1:2] == [b"image-job"]:
            found[words[3].decode()] = int(line.parent.name)
    return found


def test_a_sandbox_pulls_its_image_for_its_tenant_alone(server, registries):
    reference = f"{registries[0]}/app:1"
    server.cli("tenant", "set", "acme", "--sandboxes", "1")
    sandbox = server.create(image=reference)
    assert sh(sandbox, "cat /version; pwd") == "1/srv"
    assert sandbox.answer["session"]["cwd"] == "/srv"
    (image,) = server.get("/v1/images")["images"]
    assert (image["name"], image["status"], image["kept"]) == (reference, "ready", False)
    assert server.get("/v1/tenant")["usage"]["snapshotBytes"] >= image["storedBytes"] > 0
    assert "429 quota_exceeded" in server.refusal("POST", "/v1/images", {"reference": reference})
    assert server.cordon.listing("image", "ls") and reference not in server.cli("image", "ls")

    server.limit({"api.lab.test": []}, tenant="other")
    assert server.get("/v1/images", tenant="other")["images"] == []
    for method in ("GET", "DELETE"):
        assert "404" in server.refusal(method, f"/v1/images/{image['id']}", tenant="other")
    refusal = server.refusal("POST", "/v3/sandboxes", {"image": reference}, tenant="other")
    assert "400 source_failed" in refusal and "ceiling allows it" in refusal

    server.cli("tenant", "set", "acme", "--sandboxes", "2")
    again = pull(server, reference)
    assert (again["digest"], again["kept"]) == (image["digest"], True)
    assert "unpacking" not in again["log"]
    server.ok("DELETE", f"/v1/images/{again['id']}")
    assert server.get("/v1/images")["images"] == []
    assert [file.name for file in server.cordon.files("images")] == [image["digest"]]
    actions = [entry["action"] for entry in server.audit()]
    assert actions.count("image.pull") == 2 and "image.delete" in actions


def test_a_removed_image_counts_once_until_nothing_needs_it(server, registries):
    def counted():
        return query(server.cordon.home, "SELECT total(stored_bytes) FROM images")[0][0]

    reference = f"{registries[0]}/app:1"
    sandbox = server.create(image=reference)
    image = pull(server, reference)
    assert counted() == image["storedBytes"]
    server.ok("DELETE", f"/v1/images/{image['id']}")
    assert "404" in server.refusal("GET", f"/v1/images/{image['id']}")
    assert server.get("/v1/tenant")["usage"]["snapshotBytes"] == image["storedBytes"]

    session = sandbox.answer["session"]["id"]
    snapshot = server.ok("POST", f"/v2/sandboxes/sessions/{session}/snapshot", {})["snapshot"]
    server.ok("DELETE", f"/v2/sandboxes/{sandbox.answer['sandbox']['name']}")
    assert counted() == image["storedBytes"]
    server.ok("DELETE", f"/v2/sandboxes/snapshots/{snapshot['id']}")
    assert counted() == 0 and server.cordon.files("images") == []


def test_an_image_that_only_a_sandbox_asked_for_is_collected(server, registries):
    def images_after(days):
        change = f"UPDATE images SET used_ms = created_ms - {days} * 86400000"
        with contextlib.closing(sqlite3.connect(server.cordon.home / "cordon.db")) as database:
            database.executescript(change)
        server.cli("sandbox", "ls")
        return server.get("/v1/images")["images"]

    server.create(image=f"{registries[0]}/app:1")
    assert images_after(31) and images_after(0)
    server.clear()
    assert images_after(29)
    assert not images_after(31) and server.cordon.files("images") == []


def test_a_reference_cannot_reach_a_private_address(server, registries):
    """The registry is at 10.77.0.1, which only the operator's ceiling opens."""
    reference = f"{registries[0]}/app:1"
    server.cli("tenant", "set", "acme", "--no-policy")
    for name in (reference, reference.replace("registry.lab.test", "10.77.0.1")):
        assert pull(server, name)["status"] == "failed"
    # The server's own port, which is the guest's own loopback from where the pull runs.
    assert pull(server, f"127.0.0.1:{server.port}/app")["status"] == "failed"
    assert server.log(path="/v2/") == []
    server.limit(CEILING)
    assert pull(server, reference)["status"] == "ready"


def test_a_login_and_a_restart_of_the_server(server, registries):
    reference = f"{registries[1]}/app:1"
    assert "logins" in pull(server, reference)["error"]

    login = dict(zip(("username", "password"), LOGIN.split(":"), strict=True))
    order = {"reference": reference, "logins": {registries[1]: login}}
    job = server.ok("POST", "/v1/images", order)
    server.kill()
    server.start()
    assert finish(server, job)["status"] == "ready"
    stored = b"".join(path.read_bytes() for path in server.cordon.home.glob("cordon.db*"))
    assert job["id"].encode() in stored and login["password"].encode() not in stored
    assert sh(server.create(image=reference), "cat /version") == "1"


def test_a_job_ends_when_it_may_not_go_on(server, registries):
    order = {"reference": f"{registries[0]}/app:1"}

    def start():
        job = server.ok("POST", "/v1/images", order)
        assert job["id"] in jobs()
        return job

    job = start()
    assert server.ok("POST", "/v1/images", order)["id"] == job["id"]
    server.ok("DELETE", f"/v1/images/{job['id']}")
    assert job["id"] not in jobs()

    job = start()
    server.limit({"api.lab.test": []})
    assert "ceiling has changed" in finish(server, job)["error"]
    server.limit(CEILING)

    job = start()
    server.cli("tenant", "suspend", "acme")
    wait_for(lambda: job["id"] not in jobs())
    server.cli("tenant", "resume", "acme")
    assert "suspended" in finish(server, job)["error"]

    job = start()
    os.kill(jobs()[job["id"]], signal.SIGKILL)
    assert "cut off" in finish(server, job)["error"]
    wait_for(lambda: not server.cordon.supervisors())


def builds_folder(server):
    return Path(server.cordon.env["CORDON_CACHE"]) / "v1/builds"


def caches(server):
    return {file for file in builds_folder(server).iterdir() if len(file.name) == 64}


def push_two_layers(registry, name, version):
    """Returns its reference in the lab, and its layers."""
    layers = [busybox(("name", name.encode())), tarball(("version", version))]
    direct = registry.filler.push(name, layers)
    return f"{registry.host}/{name}", registry.filler.layers(direct)


def test_a_failed_pull_keeps_its_layers_for_its_tenant(server, served_registries):
    registry = served_registries[0]
    reference, (first, second) = push_two_layers(registry, "failed:1", b"3")
    server.limit(CEILING, tenant="other")
    before = caches(server)
    with registry.filler.without(second):
        assert pull(server, reference)["status"] == "failed"
    with registry.filler.without(first):
        assert pull(server, reference)["status"] == "ready"
        assert caches(server) == before
        assert pull(server, reference, tenant="other")["status"] == "failed"
    assert sh(server.create(image=reference), "cat /version") == "3"


def test_a_killed_pull_keeps_its_layers(server, served_registries):
    registry = served_registries[0]
    reference, layers = push_two_layers(registry, "killed:1", b"4")
    job = server.ok("POST", "/v1/images", {"reference": reference})
    wait_for((builds_folder(server) / job["id"] / "files/index.json").exists, seconds=600)
    os.kill(jobs()[job["id"]], signal.SIGKILL)
    assert "cut off" in finish(server, job)["error"]
    wait_for(lambda: not server.cordon.supervisors())
    with registry.filler.without(*layers):
        assert pull(server, reference)["status"] == "ready"
    assert sh(server.create(image=reference), "cat /version") == "4"


def test_a_cache_has_only_the_room_that_the_quota_leaves(server, served_registries):
    registry = served_registries[0]
    reference, (_, second) = push_two_layers(registry, "trimmed:1", b"5")
    before = caches(server)
    with registry.filler.without(second):
        assert pull(server, reference)["status"] == "failed"
    (cache,) = caches(server) - before
    assert server.get("/v1/tenant")["usage"]["snapshotBytes"] == 0

    server.cli("sandbox", "ls")
    assert cache.exists()
    server.cli("tenant", "set", "acme", "--snapshot-bytes", cache.stat().st_blocks * 512 - 1)
    server.cli("sandbox", "ls")
    assert not cache.exists()


def test_a_cache_from_a_larger_quota_is_not_built_on(server, registries):
    def build(step):
        dockerfile = f"FROM {registries[0]}/app:1\nRUN echo first\nRUN {step}\n"
        context = tarball(("Dockerfile", dockerfile.encode()))
        return finish(server, upload(server, "build", context, name="a"))["log"]

    build("echo one")
    assert "Using cache" in build("echo two")
    server.cli("tenant", "set", "acme", "--snapshot-bytes", "1G")
    log = build("echo three")
    assert "\nthree\n" in log and "Using cache" not in log


@pytest.mark.parametrize("ending", ["cancel", "kill"])
def test_a_job_that_is_ended_early_is_billed(server, registries, lab, ending):
    step = "wget -q http://api.lab.test/started; while :; do :; done"
    context = tarball(("Dockerfile", f"FROM {registries[0]}/app:1\nRUN {step}\n".encode()))
    job = upload(server, "build", context, name="spins", networkPolicy={"allow": ["api.lab.test"]})
    wait_for(lambda: lab.seen("request"), seconds=600)
    at_start = server.usage()["activeCpuMs"]
    if ending == "cancel":
        server.ok("DELETE", f"/v1/images/{job['id']}")
    else:
        wait_for(lambda: server.usage()["activeCpuMs"] > at_start + 5000, seconds=120)
        os.kill(jobs()[job["id"]], signal.SIGKILL)
    usage = server.usage()
    assert usage["activeCpuMs"] > at_start
    assert usage["ingressBytes"] > len(gzip.compress(busybox())) / 2


def test_an_import_counts_against_the_quota_and_is_backed_up(server, tmp_path):
    layout = make_layout(tmp_path / "layout", [busybox(("version", b"2"))])
    saved = tmp_path / "saved.tar"
    run("skopeo", "--insecure-policy", "copy", f"oci:{layout}", f"docker-archive:{saved}:a:1")
    archive = saved.read_bytes()

    server.cli("tenant", "set", "acme", "--snapshot-bytes", len(archive) + 100_000)
    assert "may have" in finish(server, upload(server, "import", archive, name="mine"))["error"]
    wait_for(lambda: not server.cordon.files("images"))

    server.cli("tenant", "set", "acme", "--snapshot-bytes", "1G")
    assert "docker save" in finish(server, upload(server, "import", busybox(), name="no"))["error"]
    image = finish(server, upload(server, "import", archive, name="mine"))
    assert sh(server.create(image="mine"), "cat /version") == "2"
    assert "400 unsupported" in server.refusal(
        "POST", "/v3/sandboxes", {"image": "mine"}, tenant="other"
    )
    server.clear()

    server.cli("backup", tmp_path / "backup")
    assert image["digest"].encode() in run("tar", "--list", "--file", tmp_path / "backup")
    server.cli("check")
    server.cli("tenant", "suspend", "acme")
    server.cli("tenant", "rm", "acme")
    assert server.cordon.files("images") == []


def test_a_build(server, registries, lab):
    dockerfile = (
        f"FROM {registries[0]}/app:1\nARG WORD\nCOPY . .\n"
        "RUN echo $WORD >word; wget -q http://api.lab.test/built; ! wget -q http://no.lab.test/\n"
    )
    files = [("docker/file", dockerfile.encode()), (".dockerignore", b"*.env\n"), ("a.env", b"")]
    settings = {"name": "team/built:1", "file": "docker/file", "args": {"WORD": "given"}}
    settings["networkPolicy"] = {"allow": ["api.lab.test"]}
    built = finish(server, upload(server, "build", gzip.compress(tarball(*files)), **settings))
    assert built["status"] == "ready" and "STEP 4/4" in built["log"], built
    assert [request["target"] for request in lab.seen("request")] == ["/built"]
    sandbox = server.create(image="team/built:1")
    assert sh(sandbox, "cat word; test -e a.env || echo ignored").split() == ["given", "ignored"]

    log = server.get(f"/v1/images/{built['id']}/log?after={len(built['log'].encode()) - 5}")
    assert log["text"] == built["log"][-5:]
    again = finish(server, upload(server, "build", tarball(*files), **settings))
    assert (again["digest"], "STEP" in again["log"]) == (built["digest"], False)
    assert len(server.get("/v1/images")["images"]) == 1
    assert server.usage()["activeCpuMs"] > 1000


def test_a_failed_job_names_what_was_blocked(server, registries):
    dockerfile = f"FROM {registries[0]}/app:1\nRUN wget -q http://no.lab.test/\n"
    context = tarball(("Dockerfile", dockerfile.encode()))
    job = upload(server, "build", context, name="a", networkPolicy={"allow": ["api.lab.test"]})
    assert "has blocked no.lab.test" in finish(server, job)["log"]
    server.limit({"api.lab.test": []})
    log = pull(server, f"{registries[0]}/app:1")["log"]
    assert "the tenant's ceiling has blocked registry.lab.test" in log

    def logged_jobs():
        server.cli("sandbox", "ls")
        return {file.name.split(".")[0] for file in server.cordon.files("logs")}

    before = logged_jobs()
    server.ok("DELETE", f"/v1/images/{job['id']}")
    assert len(before) == 2 and logged_jobs() == before - {job["id"]}
    server.cli("tenant", "suspend", "acme")
    server.cli("tenant", "rm", "acme")
    assert server.cordon.files("logs") == []


def test_a_steps_held_request_is_its_tenants(server, registries, lab):
    dockerfile = f"FROM {registries[0]}/app:1\nRUN wget -q http://api.lab.test/held\n"
    policy = {"allow": {"api.lab.test": [{"approval": True}]}}
    context = tarball(("Dockerfile", dockerfile.encode()))
    job = upload(server, "build", context, name="held", networkPolicy=policy)
    (approval,) = wait_for(lambda: server.get("/v1/approvals")["approvals"], seconds=600)
    assert job["id"] in json.dumps(approval) and lab.seen("request") == []
    server.decide(approval)
    assert finish(server, job)["status"] == "ready"


def test_an_archive_that_outgrows_the_quota_is_cut_off(server):
    entry = tarfile.TarInfo("zeros")
    entry.size = 3 << 30
    bomb = gzip.compress(entry.tobuf()) + gzip.compress(bytes(1 << 20)) * (3 << 10)
    server.cli("tenant", "set", "acme", "--snapshot-bytes", "8M")
    error = finish(server, upload(server, "import", bomb, name="bomb"))["error"]
    assert "larger than they may be" in error


def test_a_build_reads_nothing_of_the_host(server):
    (server.cordon.folder / "private").write_text("FROM host's-secret\n")
    target = {"type": b"2", "linkname": str(server.cordon.folder / "private")}
    for files, message in [
        ([("Dockerfile", target)], "link"),
        ([("Dockerfile", b"FROM scratch\n"), (".dockerignore", target)], "link"),
        ([("Dockerfile", f"FROM oci:{server.cordon.folder}\n".encode())], "not an image reference"),
        ([("other", b"")], "./Dockerfile"),
    ]:
        error = finish(server, upload(server, "build", tarball(*files), name="a"))["error"]
        assert message in error and "host's-secret" not in error
