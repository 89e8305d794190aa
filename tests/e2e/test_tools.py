"""Commands as host functions."""

import json

import pytest
from conftest import SECRET, is_alive, tag, wait_for


def test_a_command_gets_text_and_no_shell(cordon):
    cordon.write("far/tool.sh", '#!/bin/sh\nprintf \'["%s", "%s", %s]\' "$1" "${PWD##*/}" "$(cat)"')
    (cordon.folder / "far/tool.sh").chmod(0o755)
    tools = {"tools": {"t.a": {"command": ["./tool.sh", "$HOME; *"]}}}
    cordon.write("far/tools.json", json.dumps(tools))
    value = cordon.value("return await t.a('$(touch x)', 0.1)", "--tools", "far/tools.json")
    assert value == ["$HOME; *", "far", ["$(touch x)", 0.1]]


def test_a_command_gets_its_key_and_none_of_our_secrets(cordon):
    cordon.tool("t.env", 'echo "\\"$CORDON_SECRET|$CORDON_RESOLUTION|$OWN\\""')
    cordon.env |= {"CORDON_SECRET": SECRET, "CORDON_RESOLUTION": "true", "OWN": "kept"}
    cordon.env["CORDON_IDEMPOTENCY_KEY"] = "inherited"
    result = cordon.run("return await t.env()")
    assert result["value"] == "||kept"
    assert cordon.effects() == [("t.env", "[]", result["calls"][0]["idempotencyKey"])]


@pytest.mark.parametrize(
    ("script", "value"),
    [
        ("true", tag("undefined")),
        (r"printf '\357\273\277{\r\n \"é\": 1\r\n}\r\n'".replace('\\"', '"'), {"é": 1}),
        ("echo noise >&2; echo 1", 1),
        ("echo 1; sleep 2 &", 1),
        ('echo \'{"error": {"message": "data"}}\'', {"error": {"message": "data"}}),
    ],
)
def test_what_a_command_may_print(cordon, script, value):
    cordon.tool("t.a", script)
    assert cordon.value("return await t.a()") == value


@pytest.mark.parametrize(
    ("script", "message", "cause"),
    [
        ("echo hunter2 >&2; exit 3", "Host function failed.", "status 3: hunter2"),
        ("echo hunter2; exit 123", "Host function failed.", "status 123: hunter2"),
        ('echo \'{"error": {"message": "sold out"}}\'; exit 1', "sold out", "status 1"),
        ('echo \'{"error": {"message": "sold out"}}\'; exit 255', "sold out", "status 255"),
    ],
)
def test_a_failure_is_redacted_for_the_script_alone(cordon, script, message, cause):
    cordon.tool("t.a", script)
    caught = cordon.run("return await t.a().catch(e => e.message)")
    assert caught["value"] == message
    assert cause in caught["calls"][0]["error"]["cause"]
    assert cause in cordon.error("await t.a()")["cause"]
    assert cause in cordon("run", "-e", "await t.a().catch(() => {})").stderr


def test_commands_run_at_the_same_time(cordon):
    cordon.tool("t.meet", "until [ $(wc -l <effects.log) = 3 ]; do sleep 0.01; done; echo 1")
    assert cordon.value("return await Promise.all([t.meet(), t.meet(), t.meet()])") == [1, 1, 1]


@pytest.mark.parametrize(
    "source",
    [
        "return await Promise.race([t.slow(), t.fast()])",
        "return await Promise.any([t.slow(), t.fails(), t.fast()])",
    ],
)
def test_returning_early_cancels_the_rest(cordon, source):
    cordon.tool("t.slow", "trap '' TERM; sleep 600 & echo $! >pid.tmp; mv pid.tmp pid; wait")
    after_slow = "until [ -e pid ]; do sleep 0.01; done; "
    cordon.tool("t.fast", after_slow + "echo 1")
    cordon.tool("t.fails", after_slow + "exit 1")
    result = cordon.run(source)
    assert result["value"] == 1
    assert (result["calls"][0]["status"], result["calls"][0]["started"]) == ("cancelled", True)
    wait_for(lambda: not is_alive(int((cordon.folder / "pid").read_text())))


@pytest.mark.parametrize("source", ["t.a(1); return 0", "return [t.a(1)]", "[1].map(t.a)"])
def test_a_call_that_is_never_awaited_is_never_made(cordon, source):
    cordon.tool("t.a")
    error = cordon.error(source)
    assert error["code"] == "RUN_DETACHED_BRIDGE_REQUEST"
    assert "t.a" in error["message"]
    assert "(run.js:1:" in error["stack"]
    assert cordon.effects() == []


def test_a_forgotten_call_is_reported(cordon):
    cordon.tool("t.a")
    done = cordon("run", "-e", "await Promise.race([t.a(1), 0])")
    assert "cancelled t.a(1), which was never made" in done.stderr


@pytest.mark.parametrize("name", ["nope", "constructor", "a2.deeper"])
def test_an_unknown_function_is_named(cordon, name):
    cordon.tool("t.a")
    error = cordon.error(f"await t.{name}()")
    assert error["code"] == "RUN_HOST_FUNCTION_ERROR"
    assert error["message"] == f"Unknown host function: t.{name}. There are: t.a"


def test_a_synchronous_tool(cordon):
    cordon.tool("t.now", sync=True)
    assert cordon.value("return [1, 2].map(n => t.now(n) * 2)") == [2, 4]
