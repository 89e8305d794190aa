"""An agent's first commands in `base`. slow_standard_images.py has npm and more, in every image."""

import pytest
from habits import PIP_INSTALL, check_tools_are_found, create_box, run


@pytest.fixture(scope="module")
def base(lab, module_cordon):
    return create_box(lab, module_cordon, "base")


def test_the_tools_are_found_with_any_shell_or_none(base):
    check_tools_are_found(base)


def test_the_tools_work(base):
    script = """set -e
        echo 'int main(void) { return 7; }' >a.c; sed s/7/0/ a.c | diff -u a.c - >fix || true
        patch -s a.c fix; cc a.c; ./a.out
        echo '{"a": 42}' >a.json; zip -qm a.zip a.json; unzip -q a.zip; rg -N 42 a.json | jq .a
        sudo printenv SUDO_USER; ssh -G example | grep ^user\\ ; uv --version | cut -c-3
        wget -qO- https://private.lab.test/files/habits/npm/jsone | jq -r .name"""
    assert base.sh(script).splitlines() == ["42", "sandbox", "user sandbox", "uv ", "jsone"]


def test_pip_install_and_then_its_command(base):
    run(base, f"{PIP_INSTALL} pyone")
    assert run(base, "pyone") == "2 3.11"
