"""Which commands are said to have run out of memory."""

import json

import pytest
from speaking_mcp import PipeClient

HOG = "dd if=/dev/zero of=/dev/null count=1 ibs=100M obs=110M"
SAID = "the sandbox ran out of memory"


@pytest.fixture(scope="module")
def small(module_cordon):
    return module_cordon.create("small", "--memory", "192M")


def ending(done):
    return done.returncode, SAID in done.stderr


@pytest.mark.parametrize("script", [f"{HOG}; exit $?", f"exec timeout 600 {HOG}"])
def test_the_victim_may_be_a_child(small, script):
    assert ending(small(script)) == (137, True)


def test_a_command_that_survives_a_kill_has_its_own_ending(small):
    assert ending(small(f"{HOG}; exit 3")) == (3, False)
    # The agent takes a command to have survived after five seconds.
    assert ending(small(f"{HOG}; sleep 7; kill -9 $$")) == (137, False)


@pytest.mark.parametrize("script", ["kill -9 $$", "sh -c 'kill -9 $$'; exit $?"])
def test_a_plain_kill_is_not_blamed_on_another_commands_memory(small, script):
    bystander = small.start(f"read; {script}")
    assert ending(small(f"{HOG}; true")) == (0, False)
    errors = bystander.communicate(b"\n")[1].decode()
    assert (bystander.returncode, SAID in errors) == (137, False)


def test_a_detached_command_says_so_too(small):
    hog = small.sh(f"exec {HOG}", "--detach")
    killed = small.sh("kill -9 $$", "--detach")
    endings = [small.cordon("sandbox", "logs", "small", each, "--follow") for each in (hog, killed)]
    assert list(map(ending, endings)) == [(137, True), (137, False)]
    rows = json.loads(small.do("ps", "--json"))["commands"][-2:]
    shown = [(row["state"], row["exitCode"], row.get("outOfMemory")) for row in rows]
    assert shown == [("exited", 137, True), ("exited", 137, None)]
    assert ["out-of-memory" in line for line in small.do("ps").split("\n")[-2:]] == [True, False]


def test_an_mcp_client_is_told(cordon):
    client = PipeClient(cordon)
    hog = HOG.replace("100M", "300M").replace("110M", "310M")
    said = client.text("exec", True, command=f"{hog}; exit $?")
    assert said.startswith("exit code 137 (killed: out of memory)\n")
    assert client.text("exec", True, command="kill -9 $$") == "exit code 137\n"
    client.process.communicate()
