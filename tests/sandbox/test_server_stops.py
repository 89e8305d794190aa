"""The snapshot that a tenant's sandbox takes when it stops, and what a fork starts from."""

from conftest import MIB, wait_for


def snapshots_of(server, box):
    listed = server.get(f"/v2/sandboxes/snapshots?name={box.name}", tenant=box.tenant)
    return [snapshot["id"] for snapshot in listed["snapshots"]]


def stop_again(box):
    box.resume()
    return box.post("/stop")["snapshot"]["id"]


def test_a_stop_takes_a_snapshot_that_can_be_used(server):
    box = server.create()
    box.sh("echo first >file")
    stopped = box.post("/stop")
    snapshot = stopped["snapshot"]
    assert stopped["sandbox"]["currentSnapshotId"] == snapshot["id"]
    assert snapshot["creationMethod"] == "automatic"
    assert box.post("/stop")["snapshot"] == snapshot

    box.resume()
    box.sh("echo second >file")
    copy = server.create(source={"type": "snapshot", "snapshotId": snapshot["id"]})
    assert copy.sh("cat file") == "first"

    # The last three stay, and so does the one that has been used.
    box.post("/stop")
    later = [stop_again(box) for _ in range(3)]
    assert snapshots_of(server, box) == [*reversed(later), snapshot["id"]]


def test_a_stop_displaces_no_snapshot_that_was_asked_for(server):
    box = server.create(keepLastSnapshots={"count": 1})
    asked = box.post("/snapshot")["snapshot"]["id"]
    assert snapshots_of(server, box) == [asked]
    stop_again(box)
    latest = stop_again(box)
    assert snapshots_of(server, box) == [latest, asked]


def test_no_snapshot_for_a_sandbox_that_is_not_persistent(server):
    box = server.create(persistent=False)
    stopped = box.post("/stop")
    assert "snapshot" not in stopped and "currentSnapshotId" not in stopped["sandbox"]


def test_those_snapshots_take_only_the_room_that_the_quota_has_left(server):
    def charged():
        return server.get("/v1/tenant", tenant="tight")["usage"]["snapshotBytes"]

    box = server.create("tight")
    box.sh("head -c 20M /dev/urandom >file")
    size = box.post("/stop")["snapshot"]["sizeBytes"]
    assert 20 * MIB < charged() < 1.5 * size

    server.cli("tenant", "set", "tight", "--snapshot-bytes", f"{int(2.6 * size) >> 20}M")
    latest = stop_again(box)
    assert snapshots_of(server, box) == [latest] and len(server.cordon.files("snapshots")) == 1

    server.cli("tenant", "set", "tight", "--snapshot-bytes", f"{int(1.6 * size) >> 20}M")
    box.resume()
    assert "currentSnapshotId" not in box.post("/stop")["sandbox"]
    assert server.cordon.files("snapshots") == []
    box.resume()
    assert box.sh("wc -c <file") == str(20 * MIB)


def test_a_timeout_takes_one_too(server):
    box = server.create(timeout=1000)
    wait_for(lambda: "currentSnapshotId" in box.get()["sandbox"])


def test_what_a_fork_starts_from(server):
    def forked(box):
        fork = box.fork()
        files = fork.sh("ls")
        server.ok("DELETE", fork.path)
        return files.split()

    box = server.create()
    box.sh("touch saved")
    assert forked(box) == []

    snapshot = box.post("/stop")["snapshot"]["id"]
    child = box.fork()
    assert forked(child) == ["saved"]

    box.resume()
    box.sh("touch unsaved")
    assert forked(box) == ["saved"]

    server.ok("DELETE", f"/v2/sandboxes/snapshots/{snapshot}")
    assert forked(box) == ["saved", "unsaved"]
