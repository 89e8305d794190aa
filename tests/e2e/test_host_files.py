"""The units, the AppArmor profile and the .deb's scripts. Nothing is loaded or started."""

import configparser
import os
import shutil
import subprocess

import pytest
from conftest import BUILDS, ROOT

PACKAGE = ROOT / "cmake/package"
UNITS = ("cordon.service", "cordon.socket", "cordon-cgroup.service")
APPARMOR = ROOT / ".deps/apparmor"


def settings_of(name):
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string((PACKAGE / name).read_text().replace("\\\n", " "))
    return parser


def verify(folder, damage=("", "")):
    """What systemd has to say of the units, but for the key that 252 is meant to ignore."""
    for name in UNITS:
        text = (PACKAGE / name).read_text().replace(*damage)
        text = text.replace("ExecStart=cordon ", f"ExecStart={BUILDS['release']}/cordon ")
        (folder / name).write_text(text)
    command = ["systemd-analyze", "verify", "--man=no", *(folder / name for name in UNITS)]
    done = subprocess.run(command, capture_output=True, text=True)
    lines = [line for line in done.stderr.splitlines() if "cordon" in line]
    return done.returncode, [line for line in lines if "key 'DelegateSubgroup'" not in line]


def test_systemd_accepts_the_units(tmp_path):
    assert verify(tmp_path) == (0, [])
    (complaint,) = verify(tmp_path, ("OOMPolicy=continue", "OOMPolicy=go-on"))[1]
    assert "go-on" in complaint


def test_the_service_outlives_its_guests_and_they_outlive_it():
    service = settings_of("cordon.service")["Service"]
    assert (service["OOMPolicy"], service["KillMode"]) == ("continue", "process")
    assert "memory" in service["Delegate"] and "CORDON_CGROUP=self" in service["Environment"]
    assert settings_of("cordon.socket")["Socket"]["ListenStream"] == "127.0.0.1:7070"


def test_a_reload_sends_sighup():
    command = settings_of("cordon.service")["Service"]["ExecReload"]
    with subprocess.Popen(["sleep", "600"]) as server:
        try:
            subprocess.run(command.replace("${MAINPID}", str(server.pid)), shell=True, check=True)
            assert server.wait() == -1
        finally:
            server.kill()


def stand_in(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize(
    ("facts", "written"),
    [
        ({}, "-cpu -memory -pids\n"),
        ({"MainPID": "42"}, ""),
        ({"DelegateSubgroup": "server"}, ""),
        ({"ControlGroup": ""}, ""),
    ],
)
def test_the_controllers_are_turned_off_only_where_a_start_needs_it(tmp_path, facts, written):
    command = settings_of("cordon-cgroup.service")["Service"]["ExecStart"].replace("$$", "$")
    stand_in(tmp_path, "systemctl", 'printenv "$4" || true')
    (tmp_path / "unit").mkdir()
    top, unit = (tmp_path / name / "cgroup.subtree_control" for name in (".", "unit"))
    top.touch()
    unit.touch()
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "ControlGroup": "/unit", "MainPID": "0"} | facts
    command = command.replace("/sys/fs/cgroup", str(tmp_path))
    subprocess.run(command, shell=True, check=True, env=env)
    assert (top.read_text(), unit.read_text()) == ("", written)


@pytest.mark.skipif(not APPARMOR.exists(), reason="this build has no sandboxes")
def test_apparmor_4_compiles_the_profile(tmp_path):
    libraries = APPARMOR / "usr/lib/x86_64-linux-gnu"
    parser = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    parser += [APPARMOR / "usr/sbin/apparmor_parser", "--skip-kernel-load", "--skip-cache"]
    parser += ["--config-file", os.devnull, "--base", APPARMOR / "etc/apparmor.d"]
    parser += ["--kernel-features", APPARMOR / "etc/apparmor.d/abi/4.0"]

    def parse(text, *flags):
        return subprocess.run([*parser, *flags], input=text, capture_output=True, text=True)

    profile = (PACKAGE / "cordon.apparmor").read_text()
    assert parse(profile).returncode == 0
    assert sorted(parse(profile, "--names").stdout.split()) == [
        "cordon-gateway",
        "cordon-supervisor",
    ]
    assert parse(profile.replace("userns,", "usernz,")).returncode != 0


class Host:
    """A root for the .deb's scripts, whose programs only note how they were called."""

    def __init__(self, root):
        self.root = root
        for folder in ("bin", "run/systemd/system", "etc/apparmor.d/abi"):
            (root / folder).mkdir(parents=True)
        (root / "usr/share/cordon/apparmor").mkdir(parents=True)
        shutil.copy(PACKAGE / "cordon.apparmor", root / "usr/share/cordon/apparmor/cordon")
        for name in ("systemctl", "apparmor_parser"):
            stand_in(root / "bin", name, f'echo {name} "$@"')
        for name in ("systemd-sysusers", "aa-enabled"):
            stand_in(root / "bin", name, "true")
        self.profile = root / "etc/apparmor.d/cordon"

    def run(self, script, *words):
        env = {"PATH": f"{self.root}/bin:/usr/bin:/bin", "DPKG_ROOT": str(self.root)}
        return subprocess.check_output([PACKAGE / script, *words], env=env, text=True).splitlines()


def test_only_an_upgrade_restarts_the_server_and_nothing_is_enabled(tmp_path):
    host = Host(tmp_path)
    assert host.run("postinst", "configure", "") == ["systemctl daemon-reload"]
    assert host.run("prerm", "upgrade", "2") == host.run("postrm", "upgrade", "2") == []
    assert host.run("postinst", "configure", "1") == [
        "systemctl daemon-reload",
        "systemctl try-restart cordon",
    ]
    assert host.run("prerm", "remove") == ["systemctl disable --now cordon.socket cordon.service"]
    (tmp_path / "run/systemd/system").rmdir()
    assert host.run("postinst", "configure", "1") == host.run("prerm", "remove") == []


def test_the_profile_is_installed_only_for_apparmor_4(tmp_path):
    host = Host(tmp_path)
    host.run("postinst", "configure", "")
    assert not host.profile.exists()
    (tmp_path / "etc/apparmor.d/abi/4.0").touch()
    assert f"apparmor_parser --replace {host.profile}" in host.run("postinst", "configure", "")
    assert host.profile.read_text() == (PACKAGE / "cordon.apparmor").read_text()
    assert f"apparmor_parser --remove {host.profile}" in host.run("postrm", "remove")
    assert not host.profile.exists()


def test_a_command_raises_a_low_limit_on_open_files_or_names_it(cordon):
    cordon.tool("limit", "ulimit -n")

    def run(limits):
        words = ("run", "--tools", "tools.json", "-e", "return await limit()")
        return cordon(*words, prefix=["prlimit", f"--nofile={limits}"])

    raised, named = run("64:1000"), run("100")
    assert (raised.stdout, raised.stderr) == ("1000\n", "")
    assert named.stdout == "100\n"
    assert "this command may need 256 open files, and can have only 100" in named.stderr
