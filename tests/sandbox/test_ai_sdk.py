"""executeCode() of @cordon/sdk/ai, with the real `ai` package and its mock model."""

import json
import shutil
import subprocess

import pytest
from conftest import RELEASE, ROOT


@pytest.fixture
def node(release, tmp_path):
    """Runs Node in a copy of the package, which finds `ai` above it."""
    package = tmp_path / "package"
    shutil.copytree(ROOT / "sdk/node", package, ignore=shutil.ignore_patterns("native"))
    shutil.copytree(ROOT / "examples/ai-sdk", package, dirs_exist_ok=True)
    (tmp_path / "node_modules").symlink_to(ROOT / ".deps/clients/node_modules")
    install = ["cmake", "--install", RELEASE, "--component", "node", "--prefix", package]
    subprocess.run(install, check=True, capture_output=True)

    def run(*words, **env):
        command = [ROOT / ".deps/node22/bin/node", *words]
        env |= release.env | {"CORDON_PROGRAM": str(release.program)}
        printed = subprocess.check_output(command, cwd=package, env=env, timeout=300)
        assert release.leftovers() == []
        return printed

    return run


def test_the_example_which_has_no_network(node):
    code = "import os; print(2**100, os.system('getent ahostsv4 api.lab.test') >> 8)"
    call = json.dumps({"language": "python", "code": code})
    printed = node("--import", "./test/ai/provider.js", "execute-code.mjs", MODEL=call)
    assert json.loads(printed) == {"exitCode": 0, "stdout": f"{2**100} 2\n", "stderr": ""}


def test_languages_limits_and_an_allowed_name(node):
    assert node("test/ai/guest.js") == b"done\n"
