"""The commands of a tenant's sandbox, once its session has stopped."""

import os
import re

from conftest import MIB, wait_for


def logs_of(server, tenant="acme"):
    return list((server.cordon.home / "commands" / tenant).glob("*"))


def test_commands_can_be_read_after_a_stop(server):
    box = server.create()
    ended = box.start("echo out; echo error >&2; exit 3")
    long = box.start("echo start; yes | head -c 6M; echo end")
    cut = box.start("echo serving; touch ready; sleep 600")
    for command in (ended, long):
        server.get(f"{command}?wait=true")
    box.sh("until [ -e ready ]; do sleep 0.1; done")
    before = [server.get(f"{ended}/logs"), server.get(ended), box.output(long)]
    session = box.session
    box.post("/stop")
    box.resume()

    assert [server.get(f"{ended}/logs"), server.get(ended), box.output(long)] == before
    assert re.search(r"\d+ bytes of output are missing", before[2])
    assert server.get(f"{ended}?wait=true")["command"]["exitCode"] == 3
    assert box.output(cut) == "serving" and server.get(cut)["command"]["exitCode"] is None
    assert len(server.get(f"{session}/cmd")["commands"]) == 4
    assert server.refusal("GET", f"{cut}?wait=true").startswith("410")
    assert server.refusal("POST", f"{cut}/kill").startswith("410")
    assert server.refusal("GET", f"{session}/cmd/cmd_9/logs").startswith("404")
    assert server.refusal("GET", f"{ended}/logs", tenant="other").startswith("404")

    (log,) = logs_of(server)
    os.truncate(log, MIB)
    assert server.get(ended) == before[1]
    assert server.refusal("GET", f"{long}/logs").startswith("404")

    box.sh("true")
    server.ok("DELETE", f"{box.path}?deleteOrphanSnapshots=true")
    assert server.refusal("GET", f"{ended}/logs").startswith("410")
    assert logs_of(server) == logs_of(server, ".new") == []


def test_commands_can_be_read_after_a_timeout(server):
    box = server.create(timeout=5000)
    last = box.post("/cmd", {"command": "sh", "args": ["-c", "echo a; sleep 600"], "wait": True})
    assert last[-1]["stream"] == "error"
    assert box.output(f"{box.session}/cmd/{last[0]['command']['id']}") == "a"


def test_a_tenants_logs_are_limited_and_go_with_the_tenant(server):
    folder = server.cordon.home / "commands/leaving"
    folder.mkdir(parents=True)
    for name, size, age in [("recent", 200, 60), ("excess", 100, 120)]:
        (folder / name).touch()
        os.truncate(folder / name, size * MIB)
        os.utime(folder / name, (folder.stat().st_mtime - age,) * 2)

    box = server.create("leaving")
    box.sh("true")
    box.post("/stop")
    assert sorted(log.name[:4] for log in logs_of(server, "leaving")) == ["rece", "sbx_"]
    server.cli("tenant", "suspend", "leaving")
    server.cli("tenant", "rm", "leaving")
    assert not folder.exists()


def test_logs_expire_after_a_day(server):
    folder = server.cordon.home / "commands/idle"
    folder.mkdir(parents=True)
    for name, hours in [("young", 23), ("old", 25)]:
        (folder / name).touch()
        os.utime(folder / name, (folder.stat().st_mtime - hours * 3600,) * 2)
    server.stop()
    server.start()
    wait_for(lambda: logs_of(server, "idle") == [folder / "young"])
