"""The runs that release 0.1.0 stored go on as they would have in that release."""

import json
import subprocess

import pytest
from conftest import ROOT, SECRET
from serving import Server

FIXTURES = ROOT / "tests/formats/store-5"
ACCESS = json.loads((FIXTURES / "access.json").read_text())
TOOLS = ("--tools", str(FIXTURES / "tools.json"))


@pytest.fixture
def upgraded(cordon):
    unpack = ["tar", "-xf", FIXTURES / "home.tar.xz", "--no-same-owner"]
    subprocess.run(unpack, cwd=cordon.folder, check=True)
    cordon.env |= {"CORDON_SECRET": SECRET, "CORDON_ACCEL": "tcg"}
    return cordon


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("plain", [["before"], [7]]),
        # The script had already seen this id as a rounded number.
        ("bigId", [["number"], "1234567890123456800"]),
        ("sealed", [["number"], "1234567890123456800"]),
        # It had ignored a rejection, and has a timer that would make a call after a minute.
        ("looseEnds", [3]),
    ],
)
def test_a_paused_run_resumes(upgraded, name, value):
    result = upgraded.json("resume", ACCESS["tokens"][name], "--approve", "all", *TOOLS)
    assert (result["status"], result.get("value")) == ("completed", value)
    assert all(call.get("replayed") for call in result["calls"][:-1])


def test_a_tenants_run_resumes_after_its_decided_approval(upgraded):
    with Server(upgraded, *TOOLS) as server:
        server.keys = {(role, "acme"): key for role, key in ACCESS["keys"].items()}
        assert server.get("/v1/tenant")["quotas"]["runs"] == 3
        approvals = server.get("/v1/approvals?state=all")["approvals"]
        (decided,) = (each for each in approvals if each["state"] == "approved")
        assert (decided["arguments"], decided["note"]) == (["first"], "checked")
        (waiting,) = server.get("/v1/approvals")["approvals"]
        server.decide(waiting, role="admin")
        assert server.finish({"id": waiting["runId"]})["value"] == [["first"], ["second"]]
