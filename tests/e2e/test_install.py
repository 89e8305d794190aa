"""What `make install` and the .deb give works away from the checkout."""

import os
import re
import subprocess
import textwrap

import pytest
from conftest import BUILDS, ROOT, Cordon
from serving import Server

USER_GUIDES = (
    "sandboxes",
    "live-sandboxes",
    "volumes",
    "images",
    "dockerfiles",
    "approvals",
    "mcp",
)
OPERATOR_GUIDES = ("server", "monitoring", "usage", "offboarding", "backup")
GUIDES = (*USER_GUIDES, *OPERATOR_GUIDES)
REFERENCES = ("reference/cli", "reference/network", *(f"guides/{name}" for name in GUIDES))


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module", params=["install", "deb"])
def prefix(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "install":
        output_of("make", "-C", ROOT, "install", f"DESTDIR={folder}", "PREFIX=/usr")
    else:
        output_of("cpack", "-B", folder, cwd=BUILDS["release"])
        (package,) = folder.glob("cordon_*.deb")
        depends = output_of("dpkg-deb", "--field", package, "Depends")
        assert "libssl3" in depends and "sqlite" not in depends
        assert "bubblewrap (>= 0.9), " in output_of("dpkg-deb", "--field", package, "Recommends")
        output_of("dpkg-deb", "--extract", package, folder)
    return folder / "usr"


def test_the_program(prefix):
    source = "const n: number = 6; return n * 7"
    assert output_of(prefix / "bin/cordon", "run", "-e", source, cwd="/", env={}) == "42\n"
    for program in ("bin/cordon", "lib/libcordon.so", "libexec/cordon/cordon-worker"):
        assert str(ROOT).encode() not in (prefix / program).read_bytes()


def test_the_service(prefix, tmp_path):
    unit = (prefix / "lib/systemd/system/cordon.service").read_text()
    assert "\nExecStart=cordon serve " in unit and "\nKillMode=process\n" in unit
    for name in ("cordon.socket", "cordon-cgroup.service"):
        assert (prefix / "lib/systemd/system" / name).is_file()
    assert (prefix / "lib/sysusers.d/cordon.conf").read_text().startswith("u cordon ")
    cordon = Cordon(prefix / "bin", tmp_path)
    with Server(cordon, "--pool", "0") as server:
        assert server.run("return 6 * 7")["value"] == 42
        assert "Inbox" in server.request("GET", "/").text


def test_the_example_in_the_header(prefix, tmp_path):
    comment = re.findall(r"^ \*(?: {5}(.*))?$", (prefix / "include/cordon.h").read_text(), re.M)
    handler, _, body = textwrap.dedent("\n".join(comment)).partition("\n}\n")
    includes = "#include <cordon.h>\n#include <err.h>\n#include <stdio.h>\n"
    (tmp_path / "app.c").write_text(f"{includes}{handler}}}\nint main(void) {{{body}}}\n")

    env = os.environ | {
        "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
    }
    flags = output_of("pkg-config", "--cflags", "--libs", "cordon", env=env).split()
    output_of("cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "app.c", *flags, cwd=tmp_path)
    assert '"value":"hello"' in output_of(tmp_path / "a.out", cwd="/", env=env)


def test_the_library_exports_exactly_its_header(prefix):
    header = (prefix / "include/cordon.h").read_text()
    declared = set(re.findall(r"^(?!typedef)\w[\w *]*?\b(cordon_\w+)\(", header, re.M))
    symbols = output_of("nm", "-D", "--defined-only", "-j", prefix / "lib/libcordon.so")
    assert set(symbols.split()) == declared


def test_the_manual_has_every_flag(prefix):
    page = prefix / "share/man/man1/cordon.1"
    manual = output_of("man", "--local-file", page, env=os.environ | {"MANWIDTH": "200"})
    pages = (prefix / f"share/doc/cordon/docs/{name}.md" for name in REFERENCES)
    reference = "".join(page.read_text() for page in pages)

    def check(*command):
        """Returns the commands at and below this one."""
        entries = re.findall(r"^  (\S+)", output_of(prefix / "bin/cordon", *command, "-h"), re.M)
        assert [entry for entry in entries if entry not in manual or entry not in reference] == []
        return [command, *(c for e in entries if e[0] != "-" for c in check(*command, e))]

    assert {("run",), ("exec",), ("sandbox", "cp"), ("image", "build")} < set(check())
