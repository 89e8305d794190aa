"""Builds every standard image from the real mirrors, and tries an agent's habits in each."""

import os
import re

import pytest
from conftest import SANITIZED, Cordon
from habits import INDEX, NPM_INSTALL, PIP_INSTALL, check_tools_are_found, create_box, run

pytestmark = pytest.mark.deadline(1800)
# Its Node and its Python.
IMAGES = {
    "base": (18, "3.11"),
    "full": (18, "3.11"),
    "node22": (22, "3.11"),
    "node24": (24, "3.11"),
    "node26": (26, "3.11"),
    "python3.13": (18, "3.13"),
    "python3.14": (18, "3.14"),
    "universal": (24, "3.14"),
}
ROOT_USER = ("--user", "root")
PASSED_ON = ("CORDON_CONDA_MIRROR", "SSL_CERT_FILE", "no_proxy")


def outside_lab(folder, cache):
    cordon = Cordon(SANITIZED / "cordon", folder, cache)
    cordon.env |= {name: os.environ[name] for name in PASSED_ON if name in os.environ}
    return cordon


def use_twice_at_once(cordon, name):
    had_it = name in {row["name"] for row in cordon.listing("image", "ls")}
    users = [cordon.start("exec", "--image", name, "echo", "ran") for _ in range(2)]
    outputs = [user.communicate() for user in users]
    assert [stdout for stdout, _ in outputs] == [b"ran\n"] * 2, outputs
    if not had_it:
        assert sum(b"waiting for another" in stderr for _, stderr in outputs) == 1
        assert [stderr.count(b"storing the image") for _, stderr in outputs] == [1, 1]


@pytest.fixture(scope="module", params=IMAGES)
def box(request, lab, cache, tmp_path_factory):
    cordon = outside_lab(tmp_path_factory.mktemp("test"), cache)
    use_twice_at_once(cordon, request.param)
    box = create_box(lab, cordon, request.param)
    box.node, box.python = IMAGES[request.param]
    yield box
    cordon.tidy()


def test_versions(box):
    check_tools_are_found(box)
    assert run(box, "node -v").startswith(f"v{box.node}.")
    assert run(box, "npx -c node${IFS}-v").startswith(f"v{box.node}.")
    for python in ("python", "python3", f"python{box.python}"):
        assert run(box, f"{python} -V").startswith(f"Python {box.python}.")
    assert run(box, "pip -V").endswith(f"(python {box.python})")
    assert run(box, "sudo printenv SUDO_USER") == "sandbox"
    modules = "bz2,ctypes,curses,decimal,lzma,readline,sqlite3,ssl,uuid,zlib,zoneinfo"
    assert box.sh(f"python -c 'import {modules}; print(zoneinfo.ZoneInfo(\"UTC\"))'") == "UTC"


def test_pip_as_the_user_as_root_and_over_what_root_installed(box):
    run(box, f"{PIP_INSTALL} pyone")
    run(box, f"sudo {PIP_INSTALL} pytwo==1")
    assert run(box, "pyone", *ROOT_USER) == f"2 {box.python}"
    assert box.sh("bash -lc pytwo") == f"1 {box.python}"
    run(box, f"{PIP_INSTALL} --upgrade pytwo")
    assert run(box, "pytwo") == f"2 {box.python}"


def test_pip_for_one_user_and_with_no_variables(box):
    box.sh(f"env -i bash -c '{PIP_INSTALL} --user pythree'")
    assert run(box, "pythree") == box.sh("bash -lc pythree") == f"2 {box.python}"


def test_pip_builds_an_extension_in_a_venv(box):
    script = f"python -m venv env && . env/bin/activate && {PIP_INSTALL} fast"
    shown = box.sh(f"{script} && python -c 'import fast; print(fast.__doc__, fast.__file__)'")
    assert re.fullmatch(rf"{box.python}\.\d+ /workspace/env/.*\.so", shown)


def test_uv(box):
    run(box, f"uv pip install --system --index-url {INDEX} pyfour")
    run(box, f"uv tool install --index-url {INDEX} pyfive")
    assert run(box, "pyfour") == run(box, "pyfive") == f"2 {box.python}"
    script = f"uv venv -q && uv pip install -q --index-url {INDEX} pysix && .venv/bin/pysix"
    assert box.sh(f"{script} && ! which pysix") == f"2 {box.python}"


def test_npm_as_the_user_as_root_and_over_what_root_installed(box):
    run(box, f"{NPM_INSTALL} jsone")
    run(box, f"sudo {NPM_INSTALL} jstwo@1")
    assert run(box, "jsone", *ROOT_USER) == f"2 {box.node}"
    assert box.sh("bash -lc jstwo") == f"1 {box.node}"
    run(box, f"{NPM_INSTALL} jstwo@2")
    assert run(box, "jstwo") == f"2 {box.node}"


def test_npm_builds_an_addon_without_nodejs_org(box):
    run(box, f"{NPM_INSTALL} addon")
    assert run(box, "addon") == str(box.node)


def test_without_conda_forge_base_still_builds(cordon):
    env = {"CORDON_CACHE": str(cordon.folder / "cache"), "CORDON_CONDA_MIRROR": "file:///missing"}
    done = cordon("exec", "sh", "-c", "which uv || jq -n 42", env=env)
    assert done.stdout == b"42\n" and "image base will lack uv: cannot download" in done.stderr
    assert cordon("exec", "true", env=env).stderr == ""
    assert "base lacks uv" in cordon("doctor", env=env).stdout.decode()
