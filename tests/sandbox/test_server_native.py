"""Cordon's own API for sandboxes, where the packages' suites do not reach."""

import base64
import json

import jsonschema
import pytest
from conftest import wait_for
from serving import OPENAPI

SANDBOXES = "/v1/native/sandboxes"
EVENT = {"$ref": "#/components/schemas/SandboxEvent", "components": OPENAPI["components"]}


@pytest.fixture
def path(server):
    server.ok("POST", SANDBOXES, {"name": "own"})
    return f"{SANDBOXES}/own"


def next_event(response):
    while not (line := response.readline().strip()):
        assert not response.isclosed()
    jsonschema.validate(event := json.loads(line), EVENT)
    return event


def test_waits_hold_no_thread_outlast_a_pause_and_end_with_their_key(server, path):
    command = server.ok("POST", f"{path}/commands", {"command": ["cat"], "stdin": True})["id"]
    key = server.ok("POST", "/v1/keys", {"role": "agent"}, role="admin")
    tails = (f"commands/{command}/output", "changes?path=.", "held-requests?follow=true")
    waits = [server.open("GET", f"{path}/{tail}", key=key["secret"]) for tail in tails]
    assert next_event(waits[1]) == {"event": "ready"}
    assert server.metric("streams") == 3

    server.ok("POST", f"{path}/pause")
    assert server.refusal("GET", f"{path}/commands", role="approver").startswith("410")
    server.open("GET", f"{path}/{tails[0]}", role="approver").close()
    server.open("GET", f"{path}/{tails[0]}?wake=false").close()
    assert server.get(path)["status"] == "paused"
    assert server.ok("POST", f"{path}/commands/{command}/input", b"said") == [{"event": "end"}]
    assert base64.b64decode(next_event(waits[0])["data"]) == b"said"
    with server.open("GET", f"{path}/{tails[0]}?stdoutOffset=3") as late:
        assert base64.b64decode(next_event(late)["data"]) == b"d"
    too_much = server.refusal("POST", f"{path}/commands/{command}/input", bytes(128 * 1024 + 1))
    assert too_much.startswith("413")

    server.ok("DELETE", f"/v1/keys/{key['id']}", role="admin")
    wait_for(lambda: server.metric("streams") == 0)
    for wait in waits:
        wait.close()
    actions = {entry["action"] for entry in server.audit()}
    assert {"command.start", "files.watch", "sandbox.pause"} <= actions


def test_a_tenants_policy_reaches_nothing_of_the_hosts(server, path):
    for value in ({"file": "ceiling.json"}, {"env": "TOKEN"}, {"command": ["id"]}, "literal"):
        policy = {"allow": {"api.lab.test": [{"transform": [{"headers": {"x-key": value}}]}]}}
        status = server.request("PATCH", path, {"policy": policy}).status
        assert status == (200 if value == "literal" else 400), value


def test_one_without_a_name_goes_once_it_has_stopped_but_not_at_a_pause(server):
    path = f"{SANDBOXES}/{server.ok('POST', SANDBOXES)['name']}"
    server.ok("POST", f"{path}/pause")
    server.ok("POST", f"{path}/fork", {"name": "lasting"})
    server.ok("POST", f"{SANDBOXES}/lasting/stop")
    assert server.ok("POST", f"{path}/resume")["status"] == "running"
    assert server.refusal("POST", f"{path}/stop").startswith("400")
    assert server.ok("POST", f"{path}/stop", role="approver")["status"] == "stopped"
    wait_for(lambda: server.stored_sandboxes() == [("acme", "lasting")])
    assert server.ok("POST", f"{SANDBOXES}/lasting/resume")["status"] == "running"
