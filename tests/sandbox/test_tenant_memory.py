"""Pauses and volumes on a server: quotas, the line between tenants, and ports."""

import os
import shutil
import signal

import pytest
from conftest import only_on_qemu, wait_for
from served import ServedLab, ServedSandbox
from test_pause import processes_of
from upgrading import query

SANDBOXES = "/v1/native/sandboxes"
SERVER_FLAGS = ("--ports-url", "http://ports.test:7071", "--ports-listen", "127.0.0.1:7071")
WINDOW = "grep -c dax /proc/mounts; test -e /dev/pmem0 && echo has a window"


class Box:
    """Commands go through Vercel's API, whose sessions end at each pause."""

    def __init__(self, server, name, tenant="acme", **settings):
        self.server, self.name, self.tenant = server, name, tenant
        self.path = f"{SANDBOXES}/{name}"
        server.ok("POST", SANDBOXES, {"name": name, **settings}, tenant=tenant)

    def do(self, action):
        return self.server.ok("POST", f"{self.path}/{action}", tenant=self.tenant)

    def get(self):
        return self.server.get(self.path, tenant=self.tenant)

    def session(self):
        answer = self.server.get(f"/v2/sandboxes/{self.name}?resume=true", tenant=self.tenant)
        return ServedSandbox(self.server, answer, self.tenant)

    def sh(self, script):
        return self.session().sh(script)

    def serve(self):
        self.session().start("echo hello >page; python3 -m http.server 8000")
        wait_for(lambda: self.sh("curl -s localhost:8000/page") == "hello")

    def memory_image(self):
        sql = f"SELECT disk FROM sandboxes WHERE name = '{self.name}' AND tenant = '{self.tenant}'"
        ((disk,),) = query(self.server.cordon.home, sql)
        return self.server.cordon.home / "memory" / disk


@pytest.fixture
def set_quota(server):
    yield lambda size: server.cli("tenant", "set", "acme", "--snapshot-bytes", size)
    server.cli("tenant", "set", "acme", "--snapshot-bytes", "50G")


def test_memory_counts_against_the_quota(server, set_quota):
    box = Box(server, "large")
    box.sh("echo kept >file; echo held >/dev/shm/note")
    set_quota("40M")
    assert "does not fit the tenant's quota" in server.refusal("POST", f"{box.path}/pause")
    assert box.get()["status"] == "running" and not box.memory_image().exists()

    set_quota("1G")
    box.do("pause")
    set_quota("40M")
    assert "quota" in server.refusal("POST", SANDBOXES, {"name": "more"})
    set_quota("1G")
    assert box.sh("cat /dev/shm/note") == "held"

    # Nobody could be asked at its timeout, so its memory goes and its files stay.
    set_quota("40M")
    server.ok("PATCH", box.path, {"autoPause": True, "idleMs": 1000})
    box.do("stop")
    box.do("resume")
    wait_for(lambda: box.get()["status"] == "paused" and not box.memory_image().exists())
    server.ok("PATCH", box.path, {"idleMs": 600_000})
    assert "quota" in box.do("resume")["memoryLoss"]
    assert box.sh("cat file") == "kept"


def test_volumes_are_a_tenants_own_and_count_against_its_quota(server, set_quota):
    set_quota("128M")
    assert "may store" in server.refusal("POST", "/v1/volumes", {"name": "v", "sizeBytes": 1 << 30})
    assert server.ok("POST", "/v1/volumes", {"name": "v"})["sizeBytes"] == 128 << 20
    theirs = {"name": "thief", "volumes": {"/data": "v"}}
    assert "no volume" in server.refusal("POST", SANDBOXES, theirs, tenant="other")
    assert server.refusal("DELETE", "/v1/volumes/v", tenant="other").startswith("404")

    box = Box(server, "writer", volumes={"/data": "v"})
    server.ok("POST", "/v1/volumes", {"name": "w"})
    for settings in ({"volumes": {"/data": "w"}}, {"diskBytes": (8 << 30) + (1 << 20)}):
        assert "larger than the tenant's quota" in server.refusal("POST", SANDBOXES, settings)
    Box(server, "reader", volumes={"/data": {"name": "w", "readOnly": True}}).do("stop")
    box.sh("head -c 50M /dev/urandom >/data/file")
    box.do("stop")
    set_quota("45M")
    assert "quota" in server.refusal("POST", SANDBOXES, {"name": "more"})
    server.ok("DELETE", "/v1/volumes/v")
    Box(server, "more", diskBytes=(8 << 30) + (45 << 20))


def test_no_machine_is_given_another_tenants_memory(server):
    ours, theirs = Box(server, "ours"), Box(server, "theirs", tenant="other")
    theirs.sh("echo secret >/dev/shm/note")
    for box in (ours, theirs):
        box.do("pause")
    shutil.rmtree(ours.memory_image())
    shutil.copytree(theirs.memory_image(), ours.memory_image())
    assert "another tenant" in ours.do("resume")["memoryLoss"]
    assert ours.sh("ls /dev/shm") == ""
    assert theirs.sh("cat /dev/shm/note") == "secret"


def test_a_visit_wakes_it_though_it_has_no_process(server):
    box = Box(server, "web", ports=[8000])
    box.serve()
    (route,) = box.session().answer["routes"]
    host = route["url"].removeprefix("http://")
    box.do("pause")
    wait_for(lambda: list(processes_of(server.cordon)) == [server.process.pid])

    def visit(host):
        return server.request("GET", "/page", key=False, port=7071, headers={"Host": host})

    assert visit(host.replace("8000-", "8001-")).status == 404
    assert box.get()["status"] == "paused"
    assert visit(host).text == "hello\n"
    for method, tail, body in (
        ("POST", "/extend", {"durationMs": 1}),
        ("PATCH", "", {"ports": []}),
    ):
        box.do("pause")
        assert server.ok(method, box.path + tail, body)["status"] == "running"
    server.ok("PATCH", box.path, {"ports": [8000]})
    box.do("stop")
    assert visit(host).status >= 400 and box.get()["status"] == "stopped"


@only_on_qemu
def test_tenants_share_no_page_of_an_image_unless_the_operator_says_so(server, lab, cordon):
    assert Box(server, "apart").sh(WINDOW) == "0"
    with ServedLab(lab, cordon, "--share-images") as sharing:
        assert Box(sharing, "together").sh(WINDOW).endswith("has a window")
        sharing.clear()


def test_a_server_that_starts_listens_again_for_a_paused_sandbox(lab, cordon):
    with ServedLab(lab, cordon) as server:
        box = Box(server, "web", ports=[8000])
        box.serve()
        (route,) = box.session().answer["routes"]
        box.do("pause")

        # As a restart of the host would.
        server.stop()
        for pid in processes_of(cordon):
            os.kill(pid, signal.SIGKILL)
        server.start()
        wait_for(lambda: len(processes_of(cordon)) == 2)
        port = int(route["url"].rpartition(":")[2])
        assert server.request("GET", "/page", key=False, port=port).text == "hello\n"
        server.clear()
